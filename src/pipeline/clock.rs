//! When the wait of an early record ends. No I/O.
//!
//! Under steady traffic a task is never quite at the end of its topics. So their ends are noted now
//! and then, and the task has caught up with that moment once every cursor has passed them. A record
//! stops waiting when the task has caught up with a moment after it, and then with another that is
//! `wait` later, with no snapshot under way and none of the tables it depends on behind meanwhile.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::apply::{EVERY_NEED, Expiry, Relatives};
use crate::ledger::Cursors;
use crate::model::{Need, Partition, Standing};

/// A moment that the task has caught up with, and how things stood when it had.
pub struct Moment {
    noted_at: Instant,
    reached_at: Instant,
    ends: BTreeMap<Partition, i64>,
    pub is_amid_snapshot: bool,
    behind: BTreeSet<String>,
    /// Behind only because they are early, which must not stop their own clock.
    early: BTreeSet<String>,
}

#[derive(Default)]
pub struct Clock {
    /// Oldest first.
    moments: VecDeque<Moment>,
    /// The ends that the task is now to catch up with.
    pub goal: Option<(Instant, BTreeMap<Partition, i64>)>,
}

impl Moment {
    pub fn new(
        (noted_at, ends): (Instant, BTreeMap<Partition, i64>),
        cursors: &Cursors,
        standing: &Standing,
    ) -> Self {
        let behind = |is_early| {
            cursors
                .values()
                .flat_map(|c| &c.behind)
                .filter(move |b| b.is_early == is_early)
                .map(|b| b.table.clone())
        };
        let latest =
            cursors.values().map(|cursor| cursor.last_change).max_by_key(|(time, is_amid)| (*time, !is_amid));
        Self {
            noted_at,
            reached_at: Instant::now(),
            ends,
            is_amid_snapshot: latest.is_some_and(|(_, is_amid)| is_amid),
            behind: behind(false).chain(standing.holds.keys().cloned()).collect(),
            early: behind(true).collect(),
        }
    }

    /// What a table could stop waiting for, going by this moment alone.
    pub fn expiry(&self, table: &str, relatives: &Relatives) -> Option<Expiry> {
        let is_behind =
            |other: &String| other != table && (self.behind.contains(other) || self.early.contains(other));
        if self.is_amid_snapshot || self.behind.contains(table) || relatives.ancestors.iter().any(is_behind) {
            return None;
        }
        let is_over = |need: &Need| *need != Need::NoChildren || !relatives.children.iter().any(is_behind);
        Some(Expiry { ends: self.ends.clone(), needs: EVERY_NEED.iter().copied().filter(is_over).collect() })
    }
}

impl Clock {
    /// `longest` is the longest wait, beyond which one moment is enough to remember.
    pub fn caught_up(&mut self, moment: Moment, longest: Duration) {
        while self.moments.get(1).is_some_and(|second| second.reached_at + longest <= moment.noted_at) {
            self.moments.pop_front();
        }
        self.moments.push_back(moment);
    }

    /// While nothing waits, the clock is not read. What it has seen still holds for a little, so that
    /// a table which is behind with more orphans than it may park does not wait anew for each lot.
    pub fn pause(&mut self) {
        const STILL_HOLDS: Duration = Duration::from_secs(15);
        if self
            .moments
            .back()
            .is_some_and(|last| last.early.is_empty() || last.reached_at.elapsed() > STILL_HOLDS)
        {
            self.moments.clear();
        }
        self.goal = None;
    }

    pub fn expiry(&self, table: &str, relatives: &Relatives, wait: Duration) -> Option<Expiry> {
        let (now, mut needs) = (self.moments.back()?.noted_at, EVERY_NEED.to_vec());
        for moment in self.moments.iter().rev() {
            let expiry = moment.expiry(table, relatives)?;
            needs.retain(|need| expiry.needs.contains(need));
            if moment.reached_at + wait <= now {
                return Some(Expiry { needs, ..expiry });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The end before which a child's wait of ten seconds is over, given the table that is behind at each moment.
    fn expired(moments: &[(u64, &str)]) -> Option<i64> {
        let (mut clock, start, wait) = (Clock::default(), Instant::now(), Duration::from_secs(10));
        for (second, behind) in moments {
            let (at, ends) =
                (start + Duration::from_secs(*second), [(Partition::new("t", 0), *second as i64)].into());
            let (is_amid_snapshot, behind) = (*behind == "snapshot", [behind.to_string()].into());
            clock.caught_up(
                Moment {
                    noted_at: at,
                    reached_at: at,
                    ends,
                    is_amid_snapshot,
                    behind,
                    early: BTreeSet::new(),
                },
                wait,
            );
        }
        let relatives = Relatives { ancestors: vec!["parent".into()], children: vec![] };
        clock.expiry("child", &relatives, wait).map(|expiry| expiry.ends.into_values().sum())
    }

    #[test]
    fn a_wait_ends_for_the_records_that_have_had_all_of_it() {
        assert_eq!(expired(&[(1, ""), (10, "")]), None);
        assert_eq!(expired(&[(1, ""), (5, "stranger"), (9, ""), (15, "")]), Some(5));
    }

    #[test]
    fn time_does_not_count_while_a_parent_is_behind_or_a_snapshot_is_under_way() {
        for cause in ["parent", "child", "snapshot"] {
            assert_eq!(expired(&[(1, ""), (2, cause), (600, cause)]), None);
            assert_eq!(expired(&[(1, ""), (600, cause), (601, ""), (605, "")]), None);
            assert_eq!(expired(&[(1, ""), (600, cause), (601, ""), (611, "")]), Some(601));
        }
    }
}
