//! Class, settings and counters in; action out.

use super::{Action, Escalation, Mode, Policy, StopCounts};
use crate::model::{Class, Counts, Operation, Step};

#[derive(Debug, Clone, Copy)]
pub struct Error {
    pub class: Class,
    pub step: Step,
    /// `None` for a record that could not be decoded.
    pub operation: Option<Operation>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Decision {
    pub action: Action,
    /// What this error adds to its table's counters.
    pub counted: Counts,
    /// The setting and its value, if a threshold chose the action.
    pub threshold: Option<(&'static str, u64)>,
}

impl Policy {
    /// `counts` are the table's, before this error.
    pub fn decide(&self, error: Error, counts: Counts) -> Decision {
        let own = self.action(error.class);
        let counted = self.count(error, own);
        let reached = |escalation: Option<Escalation>, before: u64, added: u64| {
            escalation.filter(|e| added > 0 && before + added >= e.after && e.action > own.severity())
        };
        let data = reached(self.escalate_data, counts.data, counted.data);
        let conflicts = reached(self.escalate_conflicts, counts.conflicts, counted.conflicts);
        let (action, threshold) = match (self.stop_after, data, conflicts) {
            (Some(limit @ (0 | 1)), ..) if counted.errors > 0 => (Action::Stop, Some(("stop_after", limit))),
            (_, Some(data), _) => (data.action, Some(("escalate.data.after", data.after))),
            (.., Some(conflicts)) => (conflicts.action, Some(("escalate.conflicts.after", conflicts.after))),
            _ => (own, None),
        };
        Decision { action, counted, threshold }
    }

    fn count(&self, error: Error, own: Action) -> Counts {
        use Class::*;
        let is_load = error.step != Step::Write
            || (self.mode != Mode::Merge
                && matches!(error.operation, Some(Operation::Insert | Operation::Upsert)));
        let conflicts = match (error.class, self.mode) {
            (_, Mode::Merge) => false,
            (MissingUpdate | MissingDelete, Mode::Batch) => own != Action::Ignore,
            (class, _) => class.is_conflict(),
        };
        let errors = matches!(error.class, Truncation | NotNull | Data | Undecodable)
            && (is_load || self.stop_counts == StopCounts::All);
        let data = matches!(error.class, Data | NotNull | NullKey);
        Counts { data: data.into(), conflicts: conflicts.into(), errors: errors.into() }
    }
}
