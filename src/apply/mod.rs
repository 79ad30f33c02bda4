//! Applies a batch to a target: one algorithm for every database.
//!
//! `job` routes, binds and checks each record. `fold` turns a stretch of them into a `plan` of
//! set-wise writes, and enters in the `books` what the policy makes of each error. `isolate` tries
//! plans and splits those that are refused. `bad_batch` decides what the faults mean for the rest,
//! and `park` writes the exceptions to the ledger.

mod bad_batch;
mod bind;
mod books;
mod check;
mod edit;
mod fold;
mod identity;
mod isolate;
mod job;
mod names;
mod park;
mod plan;
mod preview;
mod report;
mod route;
mod settings;
mod stack;
mod transaction;

use std::sync::Arc;

pub use job::Scene;
pub use preview::{Preview, preview};
pub use report::{Incident, Outcome, Report};
pub use settings::{ApplySettings, FollowUp, Rulebook, TableRules, TableSettings};

use crate::format::Decoder;
use crate::ledger::{KnownRoute, Ledger};
use crate::model::{Class, Entry, Failure, Table};
use crate::target::{Result, Target};
use books::Books;
use isolate::Isolator;
use job::{Job, Work};
use route::Router;
use stack::Stack;
use transaction::Transaction;

/// A refused bulk costs much more than a look, so one surprise makes a table wary for this many batches.
const WARY_BATCHES: u8 = 16;

pub struct Applier {
    rulebook: Arc<Rulebook>,
    ledger: Ledger,
    /// For the records of parked changes.
    decoder: Box<dyn Decoder>,
    /// `None` when the catalog must be read again.
    router: Option<Router>,
}

impl Applier {
    pub fn new(rulebook: Arc<Rulebook>, ledger: Ledger) -> Self {
        Self { decoder: rulebook.format.decoder(), rulebook, ledger, router: None }
    }

    /// Applies the entries, or the first of them, in a transaction that it leaves open for the caller to commit.
    /// After a failure, or if that commit does not happen, the applier must not be used again.
    pub async fn apply(
        &mut self,
        target: &mut dyn Target,
        entries: &[Entry],
        scene: &Scene<'_>,
    ) -> Result<Report> {
        loop {
            let is_fresh = self.router.is_none();
            let mut router = match self.router.take() {
                Some(router) => router,
                None => Router::load(self.rulebook.clone(), Some(&self.ledger), target).await?,
            };
            match self.apply_with(&mut router, is_fresh, target, entries, scene).await? {
                Some(report) => {
                    self.router = Some(router);
                    return Ok(report);
                }
                None if is_fresh => return Err(Failure::Stale),
                None => target.rollback().await?,
            }
        }
    }

    /// `None` if the catalog may have changed, which could be the cause of any error, or of a value rounded unseen.
    async fn apply_with(
        &mut self,
        router: &mut Router,
        is_fresh: bool,
        target: &mut dyn Target,
        entries: &[Entry],
        scene: &Scene<'_>,
    ) -> Result<Option<Report>> {
        let items = job::prepare(router, target, entries, scene).await?;
        let stack = Stack::load(&self.ledger, target, router, &mut *self.decoder, &items).await?;
        let job = Job {
            items,
            scene,
            rulebook: &self.rulebook,
            routes: &router.routes,
            destinations: &router.destinations,
        };
        let transaction = Transaction::begin(target, job.destinations).await?;
        let mut isolator = Isolator::new(&job, transaction, Books::open(&job, stack)?);
        let verdict = bad_batch::settle(&mut isolator).await?;
        let Isolator { books, surprised, .. } = isolator;

        let (report, routes) = report::compile(&job, &books, verdict);
        let (touched, tables) = touched(&job);
        let blames_table = report.errors.iter().any(|error| error.fault.class == Class::Table);
        if (blames_table && !is_fresh) || (!tables.is_empty() && !target.are_current(&tables).await?) {
            return Ok(None);
        }
        park::save(&job, &books.stack, &self.ledger, target).await?;
        drop(books);
        drop(job);
        self.save_routes(router, routes, target).await?;
        for ((destination, surprised), touched) in router.destinations.iter_mut().zip(surprised).zip(touched)
        {
            destination.wariness =
                if surprised { WARY_BATCHES } else { destination.wariness.saturating_sub(touched.into()) };
        }
        Ok(Some(report))
    }

    async fn save_routes(
        &self,
        router: &mut Router,
        mut routes: Vec<KnownRoute>,
        target: &mut dyn Target,
    ) -> Result<()> {
        let is_same = |a: &KnownRoute, b: &KnownRoute| a.partition == b.partition && a.source == b.source;
        routes.retain(|route| {
            route.change_mark != 0
                || !router.known.iter().any(|k| is_same(k, route) && k.table == route.table)
        });
        self.ledger.save_routes(target, &routes).await?;
        router.known.retain(|known| !routes.iter().any(|route| is_same(known, route)));
        router.known.extend(routes);
        Ok(())
    }
}

/// Which destinations the batch had work for, and their tables.
fn touched<'a>(job: &Job<'a>) -> (Vec<bool>, Vec<&'a Table>) {
    let mut touched = vec![false; job.destinations.len()];
    for item in job.items.iter().filter(|item| !matches!(item.work, Work::Settled(_))) {
        touched[job.routes[item.route].destination] = true;
    }
    let existing = job
        .destinations
        .iter()
        .zip(&touched)
        .filter(|(destination, touched)| **touched && destination.exists());
    let tables = existing.map(|(destination, _)| &destination.table).collect();
    (touched, tables)
}
