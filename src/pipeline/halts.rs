//! Stops and suspensions that no batch has caused.

use super::{Parts, Pipeline};
use crate::ledger::{Behind, Log};
use crate::model::{Event, EventKind, Halt, Hold, HoldKind, Partition, Standing};
use crate::target::{Result, Target};

/// Latches a stop, unless the task is stopped already.
pub async fn stop(parts: &Parts, target: &mut dyn Target, halt: Halt) -> Result<Standing> {
    let mut standing = parts.ledger.standing(target).await?;
    if standing.stop.is_none() {
        let halt = Halt { counts: parts.state.counts(&standing)?, ..halt };
        let event = Event::new(EventKind::StopTask, standing.run, &parts.member).because(&halt);
        standing.stop = Some(halt);
        parts.announce(target, &mut standing, &[event]).await?;
    }
    Ok(standing)
}

impl Pipeline {
    /// Suspends each table that is behind at records which the source no longer has.
    pub(super) async fn suspend_at_gaps(&mut self, target: &mut dyn Target) -> Result<()> {
        let (parts, mut standing, mut events) = (self.parts.clone(), self.standing.clone(), Vec::new());
        for (partition, cursor) in parts.ledger.cursors(target, parts.source.log()).await? {
            for behind in
                cursor.behind.iter().filter(|behind| !self.standing.holds.contains_key(&behind.table))
            {
                let Some(reason) = self.gap(&partition, behind, cursor.position.offset) else { continue };
                let halt = Halt::new(reason, vec![]);
                let event =
                    Event::new(EventKind::SuspendTable, standing.run_of(&behind.table), &parts.member);
                events.push(event.because(&halt).of_table(Some(&behind.table)));
                standing
                    .holds
                    .insert(behind.table.clone(), Hold { kind: HoldKind::Suspended, halt, batch: vec![] });
            }
        }
        if !events.is_empty() && standing.stop.is_none() {
            parts.announce(target, &mut standing, &events).await?;
            self.adopt(standing)?;
        }
        Ok(())
    }

    fn gap(&self, partition: &Partition, Behind { offset, .. }: &Behind, main: i64) -> Option<String> {
        let end = match self.extents.get(partition) {
            Some(extent) => Some(extent.first).filter(|first| first > offset)?,
            None if self.partitions.contains(partition) => return None,
            None => main,
        };
        let (what, advice) = match self.parts.source.log() {
            Log::Kafka => ("can no longer be read", "to go on without them, use `sluicegate reload --table`"),
            Log::Dump => ("are not in the dump", "run it with one that has them"),
        };
        Some(format!(
            "offsets {offset} to {} of {partition} have not been applied to it, and {what}; {advice}",
            end - 1
        ))
    }
}
