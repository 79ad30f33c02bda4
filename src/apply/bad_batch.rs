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
use crate::apply::Item;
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
            _ if job.rulebook.rejects_transactions() => settle_transactions(isolator).await?,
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
        for ruling in logged_under(job, books, start, BadBatch::AwaitRelease)
            .filter(|ruling| !is_released(job, ruling.item))
        {
            unreleased.entry(job.route(ruling.item).destination).or_default().push(ruling.clone());
        }
        // A record that belongs to no table has none to hold back.
        unreleased.remove(&NOWHERE);
        if let Some(reason) = reason_to_cancel(job, books, start)
            .or_else(|| aggregation(isolator))
            .or_else(|| torn_transaction(job, books, start))
        {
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
    let may_end_early = job.rulebook.framing.is_none() && policies().all(Policy::may_commit_part);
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
            true => {
                settle_as_one(isolator, start..end, "bulk", |item| {
                    job.route(item).policy().on_bad_batch == BadBatch::RejectBulk
                })
                .await?
            }
            false => isolator.settle(end, may_end_early).await?,
        }
        if isolator.books.next() < end || isolator.books.is_stopped() {
            break;
        }
    }
    Ok(())
}

/// Many source transactions are tried together, and one with a record that is logged is then rejected by itself.
async fn settle_transactions(isolator: &mut Isolator<'_, '_>) -> Result<()> {
    let (job, mut stride) = (isolator.job, usize::MAX);
    let seated =
        Vec::from_iter((0..job.items.len()).filter_map(|item| Some((item, &job.items[item].seat()?.id))));
    let whole =
        Vec::from_iter(seated.chunk_by(|a, b| a.1 == b.1).map(|run| run[0].0..run[run.len() - 1].0 + 1));
    let around = |item: usize| {
        whole.get(whole.partition_point(|range| range.end <= item)).filter(|range| range.contains(&item))
    };
    while isolator.books.next() < job.items.len() && !isolator.books.is_stopped() {
        let (start, mark) = (isolator.books.next(), isolator.books.mark());
        let last = start.saturating_add(stride).min(job.items.len() - 1);
        isolator.transaction.begin_attempt().await?;
        isolator.settle(around(last).map_or(last + 1, |range| range.end), false).await?;
        let Some(spoilt) = logged(&isolator.books, mark).find_map(|ruling| around(ruling.item)).cloned()
        else {
            isolator.transaction.keep_attempt().await?;
            stride = stride.saturating_mul(2).max(1);
            continue;
        };
        isolator.books.undo(mark);
        isolator.findings.refused.retain(|item, _| *item < spoilt.end);
        isolator.transaction.undo_attempt().await?;
        isolator.settle(spoilt.start, false).await?;
        stride = (spoilt.start - start) / 2;
        settle_as_one(isolator, spoilt, "source transaction", |item| job.items[item].seat().is_some())
            .await?;
    }
    Ok(())
}

/// If one of the records that belong together is logged, so are the sound ones.
async fn settle_as_one(
    isolator: &mut Isolator<'_, '_>,
    items: Range<usize>,
    whole: &str,
    belongs: impl Fn(usize) -> bool,
) -> Result<()> {
    let (job, mark) = (isolator.job, isolator.books.mark());
    isolator.transaction.begin_attempt().await?;
    isolator.settle(items.end, false).await?;
    let books = &isolator.books;
    let Some(culprit) = logged(books, mark).find(|ruling| belongs(ruling.item)) else {
        return isolator.transaction.keep_attempt().await;
    };
    let message = format!("its {whole} was rejected because of the record at {}", job.origin(culprit.item));
    let collateral = Box::new(Fault::new(Class::Collateral, Step::Write, "collateral", message));
    let faults = books.rulings[mark.rulings..]
        .iter()
        .filter(|ruling| !ruling.decision.action.resolves())
        .map(|ruling| (ruling.item, &ruling.fault));
    let sound = (items.start..books.next()).filter(|item| books.outcomes[*item] == Outcome::Applied);
    let verdicts = faults.chain(sound.map(|item| (item, &collateral)));
    let verdicts = verdicts.filter(|(item, _)| belongs(*item) && job.items[*item].edit().is_some());
    isolator.findings.refused = verdicts.map(|(item, fault)| (item, fault.clone())).collect();
    isolator.books.undo(mark);
    isolator.transaction.undo_attempt().await?;
    isolator.settle(items.end, false).await
}

/// Why `reject_all` cannot be obeyed: a source transaction with a bad record is not all in this batch.
fn torn_transaction(job: &Job, books: &Books, start: Mark) -> Option<String> {
    if !job.rulebook.rejects_transactions() {
        return None;
    }
    let id = |item: &Item| item.seat().map(|seat| seat.id.clone());
    let first = job.items.iter().find_map(id).filter(|_| job.scene.continues);
    let last = job
        .items
        .iter()
        .rev()
        .find_map(id)
        .filter(|_| job.items.last().is_some_and(|item| item.entry.is_amid_transaction));
    let mut rejected = logged(books, start).filter_map(|ruling| id(&job.items[ruling.item]));
    rejected.any(|id| [&first, &last].contains(&&Some(id))).then(|| {
        "a source transaction has a bad record, and is too large to be rejected as a whole; put the cause right, or raise `apply.batch_bytes`".into()
    })
}

fn reason_to_cancel(job: &Job, books: &Books, start: Mark) -> Option<String> {
    let is_counted = |ruling: &&Ruling| {
        matches!(ruling.fault.class, Class::Truncation | Class::NotNull | Class::Data | Class::Undecodable)
            && !books.is_skipped(ruling.item)
    };
    let errors = books.rulings.iter().filter(is_counted).count() as u64;
    match (
        job.rulebook.task_policy().max_per_batch,
        logged_under(job, books, start, BadBatch::Cancel).count(),
    ) {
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

/// The errors since `mark` that are logged, and that no person has waived.
fn logged<'b>(books: &'b Books, mark: Mark) -> impl Iterator<Item = &'b Ruling> {
    books.rulings[mark.rulings..]
        .iter()
        .filter(|ruling| ruling.decision.action == Action::Log && !books.is_skipped(ruling.item))
}

fn logged_under<'b>(
    job: &'b Job,
    books: &'b Books,
    mark: Mark,
    setting: BadBatch,
) -> impl Iterator<Item = &'b Ruling> {
    logged(books, mark).filter(move |ruling| job.route(ruling.item).policy().on_bad_batch == setting)
}

fn is_released(job: &Job, item: usize) -> bool {
    let (origin, label) = (job.origin(item), &job.destination(item).label);
    job.scene.standing.iter().flat_map(|standing| &standing.waivers).any(|waiver| {
        matches!(waiver, Waiver::Release { table, partition, end }
            if table == label && *partition == origin.partition && origin.offset < *end)
    })
}
