//! What the bad records of a batch mean for its sound ones. One pass finds every fault; where the
//! policy then rejects or holds back more, that pass is undone and a second one knows from the start.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;

use super::books::{Books, Mark, Ruling};
use super::isolate::Isolator;
use super::job::{Job, Purpose, Work};
use super::route::NOWHERE;
use super::{Outcome, twins};
use crate::model::{Class, Fault, Step, Waiver};
use crate::policy::{Action, BadBatch, Policy};
use crate::target::Result;

#[derive(Default)]
pub struct Verdict {
    /// Why nothing of the batch is applied, and its faults.
    pub cancelled: Option<(String, Vec<Ruling>)>,
    /// By destination, the faults for which it awaits release.
    pub unreleased: BTreeMap<usize, Vec<Ruling>>,
}

pub async fn settle(isolator: &mut Isolator<'_, '_>) -> Result<Verdict> {
    let (job, start) = (isolator.job, isolator.books.mark());
    let mut verdict = Verdict::default();
    loop {
        match job.purpose {
            Purpose::Read => settle_bulks(isolator).await?,
            _ => isolator.settle(job.items.len(), true).await?,
        }
        if let Some((delete, fault)) = twins::torn(job, &isolator.books, &isolator.findings) {
            isolator.findings.of_twin.insert(delete, fault);
            isolator.start_over(start).await?;
            continue;
        }
        // The batch that a parked change came in is long gone.
        if job.purpose != Purpose::Read {
            return Ok(verdict);
        }
        let books = &isolator.books;
        let mut unreleased = BTreeMap::<_, Vec<_>>::new();
        for ruling in
            logged(job, books, start, BadBatch::AwaitRelease).filter(|ruling| !is_released(job, ruling.item))
        {
            unreleased.entry(job.route(ruling.item).destination).or_default().push(ruling.clone());
        }
        // A record that belongs to no table has none to hold back.
        unreleased.remove(&NOWHERE);
        if let Some(reason) = reason_to_cancel(job, books, start).or_else(|| aggregation(isolator)) {
            let faults = books
                .rulings
                .iter()
                .filter(|ruling| ruling.decision.action >= Action::Log || !ruling.fault.class.is_conflict());
            verdict = Verdict { cancelled: Some((reason, faults.cloned().collect())), ..Verdict::default() };
        } else if unreleased.is_empty() {
            return Ok(verdict);
        }
        isolator.start_over(start).await?;
        if verdict.cancelled.is_some() {
            return Ok(verdict);
        }
        for destination in unreleased.keys() {
            let waits =
                |item: &usize| job.route(*item).destination == *destination && !is_released(job, *item);
            isolator.books.hold_from((0..job.items.len()).find(waits).expect("its fault is one"));
        }
        verdict.unreleased.extend(unreleased);
    }
}

async fn settle_bulks(isolator: &mut Isolator<'_, '_>) -> Result<()> {
    let job = isolator.job;
    let policies = || job.routes.iter().map(|route| route.policy());
    let may_end_early = policies().all(Policy::may_commit_part);
    let rejects_bulks = policies().any(|policy| policy.on_bad_batch == BadBatch::RejectBulk);
    let size = job.rulebook.apply.bulk_size.map_or(usize::MAX, |size| size.0 as usize);
    while isolator.books.next() < job.items.len() {
        let start = isolator.books.next();
        let mut end = job.items.len().min(start.saturating_add(size));
        // A truncate cannot become an exception, so it is a bulk by itself.
        if let Some(truncate) =
            (start..end).find(|item| rejects_bulks && matches!(job.items[*item].work, Work::Truncate))
        {
            end = truncate.max(start + 1);
        }
        match rejects_bulks {
            true => settle_as_one(isolator, start..end).await?,
            false => isolator.settle(end, may_end_early).await?,
        }
        if isolator.books.next() < end || isolator.books.is_stopped() {
            break;
        }
    }
    Ok(())
}

/// If a record of the bulk is logged, so are its sound ones.
async fn settle_as_one(isolator: &mut Isolator<'_, '_>, bulk: Range<usize>) -> Result<()> {
    let (job, mark) = (isolator.job, isolator.books.mark());
    isolator.transaction.begin_attempt().await?;
    isolator.settle(bulk.end, false).await?;
    let books = &isolator.books;
    let Some(culprit) = logged(job, books, mark, BadBatch::RejectBulk).next() else {
        return isolator.transaction.keep_attempt().await;
    };
    let message = format!("its bulk was rejected because of the record at {}", job.origin(culprit.item));
    let collateral = Box::new(Fault::new(Class::Collateral, Step::Write, "collateral", message));
    let follows_bulk = |item: usize| {
        job.route(item).policy().on_bad_batch == BadBatch::RejectBulk
            && matches!(job.items[item].work, Work::Edit(_))
    };
    let faults = books.rulings[mark.rulings..].iter().map(|ruling| (ruling.item, &ruling.fault));
    let sound = (bulk.start..books.next()).filter(|item| books.outcomes[*item] == Outcome::Applied);
    let verdicts =
        faults.chain(sound.map(|item| (item, &collateral))).filter(|(item, _)| follows_bulk(*item));
    isolator.findings.refused = verdicts.map(|(item, fault)| (item, fault.clone())).collect();
    isolator.books.undo(mark);
    isolator.transaction.undo_attempt().await?;
    isolator.settle(bulk.end, false).await
}

fn reason_to_cancel(job: &Job, books: &Books, start: Mark) -> Option<String> {
    let is_counted = |ruling: &&Ruling| {
        matches!(ruling.fault.class, Class::Truncation | Class::NotNull | Class::Data | Class::Undecodable)
            && !books.is_skipped(ruling.item)
    };
    let errors = books.rulings.iter().filter(is_counted).count() as u64;
    match (job.rulebook.task_policy().max_per_batch, logged(job, books, start, BadBatch::Cancel).count()) {
        (Some(most), _) if errors > most => {
            Some(format!("a batch has {errors} errors, and `max_per_batch` is {most}"))
        }
        (_, 0) => None,
        (_, bad) => Some(format!("a batch has bad records ({bad}), and `on_bad_batch` is `cancel`")),
    }
}

/// Why `no_aggregation` cancels the batch.
fn aggregation(Isolator { job, books, transaction, .. }: &Isolator) -> Option<String> {
    if job.routes.iter().all(|route| !route.policy().no_aggregation) {
        return None;
    }
    let uneven: HashSet<_> = transaction.journal.iter().flat_map(|plan| &plan.uneven).collect();
    let is_uneven = |item: &usize| {
        let route = job.route(*item);
        route.policy().no_aggregation
            && route.destination != NOWHERE
            && (books.outcomes[*item] == Outcome::Filtered || uneven.contains(&route.destination))
    };
    let table = &job.destination((0..books.next()).find(is_uneven)?).label;
    Some(format!(
        "a batch would write fewer or more rows to `{table}` than it has records for it, and `no_aggregation` is set"
    ))
}

/// The errors since `mark` that are logged under this setting, and that no person has waived.
fn logged<'b>(
    job: &'b Job,
    books: &'b Books,
    mark: Mark,
    setting: BadBatch,
) -> impl Iterator<Item = &'b Ruling> {
    books.rulings[mark.rulings..].iter().filter(move |ruling| {
        ruling.decision.action == Action::Log
            && job.route(ruling.item).policy().on_bad_batch == setting
            && !books.is_skipped(ruling.item)
    })
}

fn is_released(job: &Job, item: usize) -> bool {
    let (origin, label) = (job.origin(item), &job.destination(item).label);
    job.scene.standing.iter().flat_map(|standing| &standing.waivers).any(|waiver| {
        matches!(waiver, Waiver::Release { table, partition, end }
            if table == label && *partition == origin.partition && origin.offset < *end)
    })
}
