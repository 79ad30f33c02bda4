//! When a source transaction does not become whole: going on where that is right, and else saying what it lacks.

use std::time::Duration;

use smol_str::SmolStr;

use super::Assembler;
use super::open::Open;
use crate::model::Content;

/// What has not come after this long is not merely on its way.
const STUCK: Duration = Duration::from_secs(1);

impl Assembler {
    /// What it has been waiting for, if that has been for longer than `patience`.
    pub fn lack(&self, patience: Duration) -> Option<String> {
        if self.moved_at.elapsed() < patience {
            return None;
        }
        let Some((id, open)) = self.open.last() else {
            let (id, _) = self.heads.iter().next()?;
            return Some(format!(
                "changes of the source transaction {id} have come, and the transaction topic does not have it"
            ));
        };
        let Some((count, end)) = &open.end else {
            return Some(format!("the source transaction {id} has had {} changes, and no end", open.count));
        };
        let lacking = open.lacking().map(|(table, lacks)| format!(", {lacks} of `{table}`"));
        let way_out = match self.boundaries {
            Some(_) => format!(
                "`sluicegate reload --from {}:{}` goes on without them",
                end.partition,
                end.offset + 1
            ),
            None => "go past it in `batch` mode".into(),
        };
        let (lacks, tables) = (count.saturating_sub(open.count), String::from_iter(lacking));
        Some(format!(
            "the source transaction {id} lacks {lacks} of its {count} changes{tables}. If they will never come, {way_out}"
        ))
    }

    /// Goes on where waiting cannot help any more.
    pub(super) fn force(&mut self, is_final: bool) -> bool {
        let is_stuck = is_final || self.moved_at.elapsed() > STUCK;
        if !is_stuck && !self.has_strays {
            return false;
        }
        let began = self.open.iter().filter_map(|(_, open)| open.time).min();
        let is_pressed = is_final || self.queues.iter().any(|queue| queue.is_paused);
        match (self.earliest_unopened(), self.open.iter().find_map(|(id, _)| self.first_of(id))) {
            // Its transaction began before the first one of the transaction topic.
            (Some((time, id)), _)
                if self.boundaries.is_some()
                    && time.is_some()
                    && time < self.first_time
                    && !self.is_announced(&id) =>
            {
                self.has_strays = true;
                self.pop(self.first_of(&id).expect("it is first").1);
            }
            _ if !is_stuck => return false,
            (_, Some((_, index))) if is_pressed || !self.unread.is_empty() || self.boundaries.is_none() => {
                self.pop(index)
            }
            _ if let Some((place, unread)) = self
                .open
                .iter()
                .enumerate()
                .find_map(|(place, (_, open))| Some((place, self.unread_without(open)?))) =>
            {
                self.unread = unread;
                self.complete(place);
            }
            // Marks do not say which of two transactions of the same time was first.
            (Some((time, id)), _) if self.boundaries.is_none() && time <= began => {
                self.open.push((id, Open::at(time)))
            }
            _ => return false,
        }
        true
    }

    /// What is left of the records that cannot be read, if they can be all the changes that the transaction lacks.
    fn unread_without(&self, open: &Open) -> Option<Vec<(usize, bool)>> {
        let (mut unread, (count, _)) = (self.unread.clone(), open.end.as_ref()?);
        if open.tables.is_empty() {
            return unread.get(count.saturating_sub(open.count) as usize..).map(Vec::from);
        }
        for (table, lacks) in open.lacking() {
            for _ in 0..lacks {
                unread.remove(unread.iter().position(|(index, _)| {
                    self.expected.may_carry(&self.queues[*index].partition.topic, table)
                })?);
            }
        }
        Some(unread)
    }

    fn is_announced(&self, id: &SmolStr) -> bool {
        let waiting = self
            .boundaries
            .and_then(|index| self.queues.get(index))
            .into_iter()
            .flat_map(|queue| &queue.entries);
        waiting
            .into_iter()
            .any(|(entry, _)| matches!(&entry.content, Content::Boundary(boundary) if boundary.id == *id))
    }
}
