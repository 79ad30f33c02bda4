//! The batch's transaction, with attempts that can be undone on any target.

use super::plan::Plan;
use super::route::Destination;
use crate::model::{Class, Failure, Fault, Step};
use crate::target::{Result, Target, Undone};

pub struct Transaction<'a, 't> {
    pub target: &'t mut dyn Target,
    destinations: &'a [Destination],
    /// The plans written so far. Where undoing an attempt ends the transaction, they are written again.
    journal: Vec<Plan>,
    /// The length of the journal as each open attempt began.
    attempts: Vec<usize>,
    pub has_started_again: bool,
}

impl<'a, 't> Transaction<'a, 't> {
    pub async fn begin(target: &'t mut dyn Target, destinations: &'a [Destination]) -> Result<Self> {
        target.begin().await?;
        Ok(Self { target, destinations, journal: Vec::new(), attempts: Vec::new(), has_started_again: false })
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
        self.has_started_again = true;
        self.target.begin().await?;
        for index in 0..=self.journal.len() {
            for _ in self.attempts.iter().filter(|began| **began == index) {
                self.target.begin_attempt().await?;
            }
            if let Some(plan) = self.journal.get(index) {
                let changed_meanwhile =
                    |failure| if let Failure::Refused(_) = failure { Failure::Stale } else { failure };
                write(self.target, plan, self.destinations).await.map_err(changed_meanwhile)?;
            }
        }
        Ok(())
    }

    /// Undoes everything. No attempt may be open.
    pub async fn start_over(&mut self) -> Result<()> {
        self.journal.clear();
        self.target.rollback().await?;
        self.target.begin().await
    }

    pub async fn write(&mut self, plan: Plan) -> Result<()> {
        write(self.target, &plan, self.destinations).await?;
        self.journal.push(plan);
        Ok(())
    }
}

async fn write(target: &mut dyn Target, plan: &Plan, destinations: &[Destination]) -> Result<()> {
    for statement in plan.statements(destinations) {
        let affected = target.write(&statement.destination.table, &statement.write).await?;
        if let Some(expected) = statement.expected.filter(|expected| *expected != affected) {
            let message = format!(
                "the target changed {affected} rows instead of {expected}; look for a trigger, a rule or row security \
                 that skips the row, or for an identity column whose value differs"
            );
            return Err(Fault::new(Class::Data, Step::Write, "rows_affected", message).into());
        }
    }
    Ok(())
}
