//! The batch's transaction, with attempts that can be undone on any target.

use super::job::Job;
use super::links;
use super::plan::{Plan, Statement};
use super::route::Destination;
use crate::apply::Scene;
use crate::model::{Class, Failure, Fault, Need, Step};
use crate::target::{Query, Result, Target, Undone, Write};

/// The code of a write that has changed another number of rows than it was given.
pub const ROWS_AFFECTED: &str = "rows_affected";

pub struct Transaction<'a, 't> {
    pub target: &'t mut dyn Target,
    job: &'a Job<'a>,
    /// The plans written so far. Where undoing an attempt ends the transaction, they are written again.
    pub journal: Vec<Plan>,
    /// The length of the journal as each open attempt began.
    attempts: Vec<usize>,
    pub has_started_again: bool,
}

impl<'a, 't> Transaction<'a, 't> {
    pub async fn begin(target: &'t mut dyn Target, job: &'a Job<'a>) -> Result<Self> {
        if job.scene.continues {
            target.begin_attempt().await?
        } else {
            target.begin().await?
        }
        Ok(Self { target, job, journal: Vec::new(), attempts: Vec::new(), has_started_again: false })
    }

    pub async fn begin_attempt(&mut self) -> Result<()> {
        self.attempts.push(self.journal.len());
        self.target.begin_attempt().await
    }

    /// If this fails, the attempt is still open.
    pub async fn keep_attempt(&mut self) -> Result<()> {
        self.target.keep_attempt().await?;
        self.attempts.pop();
        Ok(())
    }

    pub async fn undo_attempt(&mut self) -> Result<()> {
        self.journal.truncate(self.attempts.pop().expect("an attempt is open"));
        if self.target.undo_attempt().await? == Undone::Attempt {
            return Ok(());
        }
        if self.job.scene.continues {
            return Err(lost());
        }
        self.has_started_again = true;
        self.target.begin().await?;
        for index in 0..=self.journal.len() {
            for _ in self.attempts.iter().filter(|began| **began == index) {
                self.target.begin_attempt().await?;
            }
            if let Some(plan) = self.journal.get_mut(index) {
                let changed_meanwhile =
                    |failure| if let Failure::Refused(_) = failure { Failure::Stale } else { failure };
                if !write(self.target, plan, self.job).await.map_err(changed_meanwhile)?.is_empty() {
                    return Err(Failure::Stale);
                }
            }
        }
        Ok(())
    }

    /// Undoes everything. No attempt may be open.
    pub async fn start_over(&mut self) -> Result<()> {
        self.journal.clear();
        undo_all(self.target, self.job.scene).await?;
        if self.job.scene.continues { self.target.begin_attempt().await } else { self.target.begin().await }
    }

    /// Returns the deletes that are early. If there are any, the plan is half written and must be undone.
    pub async fn write(&mut self, mut plan: Plan) -> Result<Vec<(usize, Box<Fault>)>> {
        let early = write(self.target, &mut plan, self.job).await?;
        self.journal.push(plan);
        Ok(early)
    }
}

/// Undoes what has been written since `Transaction::begin`.
pub async fn undo_all(target: &mut dyn Target, scene: &Scene<'_>) -> Result<()> {
    match scene.continues {
        true => (target.undo_attempt().await? == Undone::Attempt).then_some(()).ok_or_else(lost),
        false => target.rollback().await,
    }
}

fn lost() -> Failure {
    Failure::Unknown(
        "the target has refused a write, and cannot undo that without the batches before it".into(),
    )
}

async fn write(target: &mut dyn Target, plan: &mut Plan, job: &Job<'_>) -> Result<Vec<(usize, Box<Fault>)>> {
    let (mut uneven, statements) = (Vec::new(), plan.statements(job.destinations));
    let has_children = |statement: &Statement| !job.destinations[statement.destination].children.is_empty();
    let is_guarded =
        |statement: &Statement| matches!(statement.write, Write::Delete(_)) && has_children(statement);
    for run in statements.chunk_by(|_, next| !is_guarded(next)) {
        let (index, destination) = (run[0].destination, &job.destinations[run[0].destination]);
        // Only now have the plan's own deletes of children been made.
        if is_guarded(&run[0]) {
            let deleted =
                plan.nets.iter().filter(|net| net.destination == index && net.existed && net.deleted);
            let patient = deleted.filter(|net| {
                job.guarded.contains(&index)
                    || plan.guarded.contains(&net.deleter)
                    || job.items[net.deleter].waits_for(Need::NoChildren)
            });
            let deletes: Vec<_> =
                patient.filter_map(|net| Some((net.deleter, &**net.finder.as_ref()?))).collect();
            let early = links::referred_to(target, destination, &deletes).await?;
            if !early.is_empty() {
                return Ok(early);
            }
        } else if matches!(run[0].write, Write::DeleteAll) {
            refuse_cascade(target, destination).await?;
        }
        let writes =
            Vec::from_iter(run.iter().map(|one| (&job.destinations[one.destination].table, &one.write)));
        for (affected, Statement { destination, rows, may_affect_more, .. }) in
            target.write_each(&writes).await.into_iter().zip(run)
        {
            let (affected, rows) = (affected?, *rows);
            if affected < rows || (affected > rows && !may_affect_more) {
                let message = format!(
                    "the target changed {affected} rows instead of {rows}; look for a trigger, a rule or row security \
                     that skips the row, or for an identity column whose value differs"
                );
                return Err(Fault::new(Class::Data, Step::Write, ROWS_AFFECTED, message).into());
            }
            uneven.extend((affected > rows && rows > 0).then_some(*destination));
        }
    }
    plan.uneven.extend(uneven);
    Ok(Vec::new())
}

/// The children's own truncate comes on another topic, and a cascade could take rows that are newer than both.
async fn refuse_cascade(target: &mut dyn Target, destination: &Destination) -> Result<()> {
    for child in destination
        .children
        .iter()
        .map(|link| &link.other)
        .filter(|child| child.name != destination.table.name)
    {
        if !target.select(&Query::all(child).columns([]).limit(1)).await?.is_empty() {
            let (parent, child) = (&destination.label, &child.name);
            let message = format!(
                "`{parent}` cannot be truncated while `{child}` has rows; resume it once that is empty too"
            );
            return Err(Fault::of_table("truncate", message).into());
        }
    }
    Ok(())
}
