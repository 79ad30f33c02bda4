//! Applies a batch to a target: one algorithm for every database, and for records both fresh and parked.
//!
//! `prepare` routes each record and makes it an `edit`. `fold` turns a stretch of those into a `plan`
//! of set-wise writes, and enters in the `books` what the policy makes of each error. `isolate` tries
//! plans and splits those that are refused, which `screen` spares it where it can. `bad_batch` decides
//! what the faults mean for the rest, and `park` writes the exceptions to the ledger.

mod ahead;
mod bad_batch;
mod bind;
mod books;
mod check;
mod edit;
mod extend;
mod fold;
mod geometry;
mod identity;
mod isolate;
mod job;
mod links;
mod names;
mod park;
mod plan;
mod prefit;
mod prepare;
mod preview;
mod report;
mod revive;
mod route;
mod screen;
mod settings;
mod stack;
mod store;
mod strangers;
mod trace;
mod transaction;
mod twins;
mod wariness;

use std::sync::Arc;

pub use books::MOST_WAITING;
pub use job::{Expiry, Purpose, Reading, Scene};
pub use prefit::{Prefit, Prefitter, Recipes};
pub use prepare::EVERY_NEED;
pub use preview::{Preview, preview};
pub use report::{Incident, Outcome, Report};
pub use settings::{ApplySettings, FollowUp, Framing, Rulebook, TableRules, TableSettings};
pub use store::Store;
pub use trace::StepImage;

use crate::apply::strangers::Strangers;
use crate::format::Decoder;
use crate::ledger::{KnownRoute, Ledger, Parked, Sieve, Writer};
use crate::model::limits::TABLES;
use crate::model::{Class, Entry, Failure, Table};
use crate::target::{Result, Target};
use books::Books;
use isolate::Isolator;
use job::{Item, Job, Work};
use prepare::Preparer;
use route::Router;
use stack::Stack;
use transaction::Transaction;

/// Each row is as wide as all the fields that its collection has shown. Where documents have ever new
/// ones, that bounds how many go into a batch, and the fields are forgotten now and then.
const MOST_CELLS: usize = 2_000_000;
const MOST_FIELDS: usize = 2000;
/// Each may add a column or widen one.
const MOST_ROUNDS: usize = 200;

enum Round {
    Done(Box<Report>),
    /// The catalog may have changed, which could be the cause of any error, or of a value rounded unseen.
    Doubtful,
    Altered,
    /// A collection has more fields, which this many entries have shown.
    Learnt(usize),
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// With what the reader has made of each entry.
    Read(&'a [Entry], &'a [Option<Prefit>]),
    /// Each with all the pending changes of its key that come after it.
    Parked(&'a [Parked], Purpose),
}

impl Input<'_> {
    fn first(self, most: usize) -> Self {
        match self {
            Self::Read(entries, prefits) => Self::Read(&entries[..most.min(entries.len())], prefits),
            Self::Parked(changes, purpose) => Self::Parked(&changes[..most.min(changes.len())], purpose),
        }
    }
}

/// The tables whose changes a table's may be waiting for.
#[derive(Default)]
pub struct Relatives {
    pub ancestors: Vec<String>,
    pub children: Vec<String>,
}

/// A parked change under today's topology and catalog.
pub struct Retraced {
    /// Its row as each step before its failure leaves it.
    pub steps: Vec<StepImage>,
    /// Those of its table.
    pub columns: Vec<String>,
    /// Itself, under the table and key that it has now.
    pub indexed: Parked,
}

pub struct Applier {
    rulebook: Arc<Rulebook>,
    ledger: Ledger,
    writer: Writer,
    sieve: Sieve,
    strangers: Strangers,
    /// For the records of parked changes.
    decoder: Decoder,
    /// `None` when the catalog must be read again.
    router: Option<Router>,
    pub recipes: Recipes,
    /// Only a dry run does without.
    pub has_ledger: bool,
}

impl Applier {
    pub fn new(rulebook: Arc<Rulebook>, ledger: Ledger) -> Self {
        Self {
            decoder: rulebook.decoding.decoder(),
            rulebook,
            ledger,
            writer: Writer::new(),
            sieve: Sieve::default(),
            strangers: Strangers::default(),
            router: None,
            recipes: Recipes::default(),
            has_ledger: true,
        }
    }

    /// Applies the input, or a first part of it, in a transaction that it leaves open for the caller to commit.
    /// If that commit does not happen, the caller must call `forget`.
    pub async fn apply(
        &mut self,
        target: &mut dyn Target,
        mut input: Input<'_>,
        scene: &Scene<'_>,
    ) -> Result<Report> {
        if scene.held.len() > TABLES {
            return Err(route::too_many_tables());
        }
        let mut is_fresh = false;
        self.router.take_if(|router| router.most_fields() > MOST_FIELDS);
        for _ in 0..MOST_ROUNDS {
            is_fresh |= self.router.is_none();
            let mut router = self.take_router(target).await?;
            input = input.first((MOST_CELLS / router.most_fields()).max(1));
            match self.apply_with(&mut router, is_fresh, target, &input, scene).await? {
                Round::Done(report) => {
                    self.recipes.publish(self.router.insert(router));
                    return Ok(*report);
                }
                Round::Doubtful if is_fresh => break,
                Round::Doubtful => transaction::undo_all(target, scene).await?,
                Round::Altered => {}
                Round::Learnt(entries) => (self.router, input) = (Some(router), input.first(entries)),
            }
        }
        Err(Failure::Stale)
    }

    pub fn forget(&mut self) {
        self.router = None;
    }

    /// Of a table that has been applied to.
    pub fn relatives(&self, table: &str) -> Relatives {
        let found = self
            .router
            .iter()
            .flat_map(|router| &router.destinations)
            .find(|destination| destination.label == table);
        let relatives = found.map(|destination| Relatives {
            ancestors: destination.ancestors.iter().map(ToString::to_string).collect(),
            children: destination.children.iter().map(|link| link.other.name.to_string()).collect(),
        });
        relatives.unwrap_or_default()
    }

    pub async fn retrace(&mut self, target: &mut dyn Target, parked: &Parked) -> Result<Retraced> {
        let (mut router, entry, scene) =
            (self.take_router(target).await?, self.entry(parked)?, Scene::default());
        let item = loop {
            let (preparer, changes) = (Preparer::new(&mut router, target), [(parked, &entry)].into_iter());
            let item = preparer.parked(changes, &mut self.decoder, Purpose::Replay, &scene).await?.remove(0);
            if !router.learn_fields() {
                break item;
            }
        };
        let destination = &router.destinations[router.routes[item.route].destination];
        let columns = destination.table.columns.iter().map(|column| column.name.clone()).collect();
        let steps = trace::images(entry.change(), item.edit(), destination, Some(parked.summary.step));
        let mut indexed = parked.clone();
        item.edit().inspect(|edit| park::index(&mut indexed, edit, destination));
        self.router = Some(router);
        Ok(Retraced { steps, columns, indexed })
    }

    async fn take_router(&mut self, target: &mut dyn Target) -> Result<Router> {
        match self.router.take() {
            Some(router) => Ok(router),
            None => {
                Router::load(self.rulebook.clone(), self.has_ledger.then_some(&self.ledger), target).await
            }
        }
    }

    fn entry(&mut self, parked: &Parked) -> Result<Entry> {
        let record = parked.record().corrected();
        let content = match parked.summary.class {
            Class::Undecodable => self.decoder.decode_only_row(&record)?,
            _ => self.decoder.decode(&record)?,
        };
        Ok(Entry::new(parked.record().clone(), content))
    }

    async fn apply_with(
        &mut self,
        router: &mut Router,
        is_fresh: bool,
        target: &mut dyn Target,
        input: &Input<'_>,
        scene: &Scene<'_>,
    ) -> Result<Round> {
        let entries: Vec<_>;
        let preparer = Preparer::new(router, target);
        let (mut items, purpose): (Vec<Item>, _) = match input {
            Input::Read(entries, prefits) => {
                (preparer.read(entries, prefits, scene.reading.expect("it is read")).await?, Purpose::Read)
            }
            Input::Parked(changes, purpose) => {
                entries = changes.iter().map(|parked| self.entry(parked)).collect::<Result<_>>()?;
                (
                    preparer.parked(changes.iter().zip(&entries), &mut self.decoder, *purpose, scene).await?,
                    *purpose,
                )
            }
        };
        if purpose == Purpose::Read {
            self.strangers.find(router, &mut items);
        }
        // The keys of parked changes would all get through.
        let sieve = match self.has_ledger && purpose == Purpose::Read {
            true => self.sieve.refreshed(&self.ledger, target).await?,
            false => None,
        };
        let is_sieve_current = sieve.is_some();
        let (stack, guarded) = match self.has_ledger {
            true => (
                Stack::load(&self.ledger, sieve, target, router, &mut self.decoder, &items).await?,
                links::guarded(&self.ledger, target, router, &items).await?,
            ),
            false => (Stack::new(router), Vec::new()),
        };
        if router.learn_fields() {
            return Ok(Round::Learnt(items.len()));
        } else if self.rulebook.extends && scene.continues && extend::is_due(router, &items) {
            // DDL cannot be part of the open transaction, so the source transaction begins again after it.
            target.rollback().await?;
            let refused =
                Failure::Unknown("`schema: extend` cannot alter a table as its records need".into());
            return Err(if extend::extend(router, target, &mut items).await? {
                Failure::Stale
            } else {
                refused
            });
        } else if self.rulebook.extends
            && !scene.is_dry_run
            && extend::extend(router, target, &mut items).await?
        {
            return Ok(Round::Altered);
        }
        let alterations = if self.rulebook.extends && scene.is_dry_run {
            extend::foresee(router, &mut items)
        } else {
            Vec::new()
        };
        let job = Job {
            hides_order: router.hides_order(),
            guarded,
            items,
            purpose,
            scene,
            rulebook: &self.rulebook,
            routes: &router.routes,
            destinations: &router.destinations,
        };
        let transaction = Transaction::begin(target, &job).await?;
        let mut isolator = Isolator::new(&job, transaction, Books::open(&job, stack));
        let verdict = bad_batch::settle(&mut isolator).await?;
        let Isolator { books, surprised, .. } = { isolator };

        let (report, routes) = report::compile(&job, &books, verdict);
        let (touched, tables) = touched(&job);
        let blames_table = report.errors.iter().any(|error| error.fault.class == Class::Table);
        if (blames_table && !is_fresh) || (!tables.is_empty() && !target.are_current(&tables).await?) {
            return Ok(Round::Doubtful);
        }
        report.reconcile()?;
        if scene.is_dry_run {
            return Ok(Round::Done(Report { alterations, ..report }.into()));
        }
        park::save(
            &job,
            &books,
            &self.ledger,
            &self.writer,
            is_sieve_current.then_some(&mut self.sieve),
            target,
        )
        .await?;
        let pending = { books }.stack.pending;
        drop(job);
        self.save_routes(router, routes, target).await?;
        for (index, destination) in router.destinations.iter_mut().enumerate() {
            destination.wariness.after_batch(surprised[index], touched[index]);
            destination.pending = pending[index];
        }
        Ok(Round::Done(report.into()))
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
                || !router
                    .known
                    .iter()
                    .any(|k| is_same(k, route) && (&k.table, k.has_key) == (&route.table, route.has_key))
        });
        self.ledger.save_routes(target, &routes).await?;
        router.known.retain(|known| !routes.iter().any(|route| is_same(known, route)));
        router.known.extend(routes);
        Ok(())
    }
}

/// Which destinations the batch had work for, and the tables that this has read or written.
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
    let tables = existing
        .flat_map(|(own, _)| {
            own.parents.iter().chain(&own.children).map(|link| &*link.other).chain([&own.table])
        })
        .collect();
    (touched, tables)
}
