//! What came of a batch, for the pipeline to commit and announce.

use crate::apply::{Item, Store};
use crate::model::Operation;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::bad_batch::Verdict;
use super::books::{Books, Ruling};
use super::job::Job;
use super::trace;
use crate::ledger::{Behind, KnownRoute, ParkedState};
use crate::model::{
    Counts, Failure, Fault, Finding, Halt, Hold, HoldKind, Partition, Record, Waiver, named_enum,
};
use crate::policy::Action;

named_enum! {
    Outcome {
        Applied = "applied",
        Filtered = "filtered",
        Ignored = "ignored",
        Parked = "parked",
        /// It is parked until what it needs has landed.
        Waiting = "waiting",
        /// It stays in the source until its table catches up.
        Deferred = "deferred",
        /// It is not this batch's: it has had its outcome, or its table is further behind.
        Passed = "passed",
    }
}

#[derive(Default)]
pub struct Report {
    /// How many entries, from the first, have their outcome.
    pub settled: usize,
    /// By table; the empty name stands for none.
    pub outcomes: BTreeMap<(String, Option<Operation>, Outcome), u64>,
    pub counts: BTreeMap<String, Counts>,
    pub errors: Vec<Incident>,
    /// For each partition and source table, its first record that was deferred.
    pub deferred: Vec<(Partition, Behind)>,
    pub holds: BTreeMap<String, Hold>,
    pub stop: Option<Halt>,
    /// The ids of the parked changes that have been tried.
    pub tried: Vec<String>,
    /// Row images for the trace topic, as JSON.
    pub traces: Vec<Vec<u8>>,
    /// What a dry run would have had to do to the tables first.
    pub alterations: Vec<String>,
}

/// An error whose action takes effect with this batch.
pub struct Incident {
    pub id: String,
    pub record: Record,
    pub table: String,
    pub fault: Box<Fault>,
    pub action: Action,
    /// It was an exception already, and has had its dead letter.
    pub is_known: bool,
    /// The threshold that this very error has reached.
    pub escalation: Option<String>,
}

impl Report {
    /// Each record that a position is about to pass must have exactly one outcome.
    pub fn reconcile(&self) -> Result<(), Failure> {
        let (settled, outcomes) = (self.settled, self.outcomes.values().sum::<u64>());
        let mismatch = || {
            Failure::Unknown(format!(
                "a batch does not reconcile: {settled} records have {outcomes} outcomes"
            ))
        };
        (settled as u64 == outcomes).then_some(()).ok_or_else(mismatch)
    }
}

/// Also returns the routes that the batch has taken, with a new mark where a follow-up is due.
pub fn compile(job: &Job, books: &Books, verdict: Verdict) -> (Report, Vec<KnownRoute>) {
    let mut report = Report { settled: books.next(), ..Report::default() };
    let routes = tally(job, books, &mut report);
    report.tried = (0..books.next())
        .map_while(|item| job.parked(item))
        .map(|parked| parked.summary.id.clone())
        .collect();
    report.traces = trace::messages(job, books);
    for ruling in &books.rulings {
        let (table, decision) = (&job.destination(ruling.item).label, ruling.decision);
        let counted = report.counts.entry(table.clone()).or_default();
        *counted += decision.counted;
        let mut total = job.scene.counts.get(table).copied().unwrap_or_default();
        total += *counted;
        let count = if ruling.fault.class.is_conflict() { total.conflicts } else { total.data };
        let threshold = decision.threshold.map(|(setting, limit)| format!("`{setting}: {limit}` is reached"));
        let is_first =
            decision.action > Action::Log || decision.threshold.is_some_and(|(_, limit)| limit == count);
        report
            .errors
            .push(Incident { escalation: threshold.clone().filter(|_| is_first), ..incident(job, ruling) });
        let halt = || {
            let why = threshold.unwrap_or_else(|| {
                format!("the action for `{}` is `{}`", ruling.fault.class, decision.action)
            });
            let reason = format!("the record at {}: {} ({why})", job.origin(ruling.item), ruling.fault);
            Halt::new(reason, vec![finding(job, ruling)])
        };
        match decision.action {
            Action::Stop => report.stop = Some(halt()),
            Action::Suspend => {
                _ = report
                    .holds
                    .insert(table.clone(), Hold { kind: HoldKind::Suspended, halt: halt(), batch: vec![] })
            }
            _ => {}
        }
    }
    report.counts.retain(|_, counts| !counts.is_zero());
    for (destination, faults) in verdict.unreleased {
        let table = &job.destinations[destination].label;
        report.holds.insert(table.clone(), unreleased(job, table, &faults));
    }
    if let Some((reason, faults)) = verdict.cancelled {
        report.stop = Some(Halt::new(reason, faults.iter().map(|ruling| finding(job, ruling)).collect()));
        report.errors =
            faults.iter().map(|ruling| Incident { action: Action::Stop, ..incident(job, ruling) }).collect();
    }
    (report, routes)
}

fn tally(job: &Job, books: &Books, report: &mut Report) -> Vec<KnownRoute> {
    let mut tallies = HashMap::<(usize, i32), ([u64; Outcome::ALL.len()], usize)>::default();
    let mut by_operation = HashMap::<_, u64>::default();
    let kind = |item: &Item| {
        (
            item.route,
            item.entry.record.origin.partition.index,
            item.entry.change().map(|change| change.operation),
        )
    };
    let mut next = 0;
    while let Some(outcome) = books.outcomes.get(next) {
        let (index, item) = (next, &job.items[next]);
        let ((route, partition, operation), record) = (kind(item), &item.entry.record);
        let rest = job.items[index..].iter().zip(&books.outcomes[index..]);
        let alike = rest
            .take_while(|(other, its)| *its == outcome && kind(other) == (route, partition, operation))
            .count();
        next += alike;
        let (tally, last) = tallies.entry((route, partition)).or_default();
        tally[*outcome as usize] += alike as u64;
        *last = index;
        *by_operation.entry((job.routes[route].destination, operation, *outcome)).or_default() +=
            alike as u64;
        if *outcome == Outcome::Deferred && tally[*outcome as usize] == alike as u64 && item.parked.is_none()
        {
            let (source, table) = ((*job.route(index).source).clone(), job.destination(index).label.clone());
            let is_early = books
                .fell_behind
                .iter()
                .any(|early| job.route(*early).destination == job.route(index).destination);
            let behind = Behind {
                row: record.origin.row,
                timestamp: record.timestamp,
                is_early,
                ..Behind::new(source, table, record.origin.offset)
            };
            report.deferred.push((record.origin.partition.clone(), behind));
        }
    }
    report.outcomes.extend(by_operation.into_iter().map(|((destination, operation, outcome), count)| {
        ((job.destinations[destination].label.clone(), operation, outcome), count)
    }));
    let mut routes = Vec::new();
    for (tally, last) in tallies.into_values() {
        let (route, table) = (job.route(last), &job.destination(last).label);
        if route.fault.is_none()
            && !route.topic.is_empty()
            && tally[..=Outcome::Waiting as usize].iter().any(|count| *count > 0)
        {
            let is_due = route.rules.settings.follow_up.is_some() && tally[Outcome::Applied as usize] > 0;
            let (partition, source) = (job.origin(last).partition.clone(), (*route.source).clone());
            let change_mark = if is_due { fastrand::i64(1..1 << 40) } else { 0 };
            routes.push(KnownRoute {
                partition,
                source,
                table: table.clone(),
                has_key: job.destination(last).has_key() && route.rules.settings.store != Store::Changelog,
                change_mark,
            });
        }
    }
    routes
}

fn unreleased(job: &Job, table: &str, faults: &[Ruling]) -> Hold {
    let items = (0..job.items.len()).filter(|item| job.destination(*item).label == table);
    let ends: BTreeMap<_, _> =
        items.map(|item| (&job.origin(item).partition, job.origin(item).offset + 1)).collect();
    let release = |(partition, end): (&Partition, i64)| Waiver::Release {
        table: table.into(),
        partition: partition.clone(),
        end,
    };
    let reason = format!("a batch has bad records ({}), and `on_bad_batch` is `await_release`", faults.len());
    let halt = Halt::new(reason, faults.iter().map(|ruling| finding(job, ruling)).collect());
    Hold { kind: HoldKind::Unreleased, halt, batch: ends.into_iter().map(release).collect() }
}

fn incident(job: &Job, ruling: &Ruling) -> Incident {
    Incident {
        id: job.exception_id(ruling.item),
        is_known: job.parked(ruling.item).is_some_and(|parked| parked.summary.state == ParkedState::Open),
        record: job.items[ruling.item].entry.record.clone(),
        table: job.destination(ruling.item).label.clone(),
        fault: ruling.fault.clone(),
        action: ruling.decision.action,
        escalation: None,
    }
}

fn finding(job: &Job, Ruling { item, fault, .. }: &Ruling) -> Finding {
    Finding {
        origin: job.origin(*item).clone(),
        table: Some(job.destination(*item).label.clone()).filter(|label| !label.is_empty()),
        class: fault.class,
        column: fault.column.clone(),
        message: fault.message.clone(),
    }
}
