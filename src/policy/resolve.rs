//! Layers of settings into one policy, the later layer winning key by key.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use super::settings::{ErrorFile, NEVER, Threshold, Trace, Traced, actions_of};
use super::{
    Action, BadBatch, ErrorSettings, Escalation, LaterChanges, Mode, NotNullCheck, Policy, Preset, StopCounts,
};
use crate::model::{Class, Period, Step, named_enum};
use crate::policy::BadTransaction;

named_enum! {
    Layer {
        Default = "default",
        Preset = "preset",
        Global = "global policy",
        Task = "task",
        /// Fixed by `apply.mode: merge`.
        Merge = "merge mode",
        Table = "table",
    }
}

const MAX_STACK_KEY: usize = 16;
/// These hold for the whole task, so a table cannot set them.
const TASK_KEYS: &[&str] = &[
    "undecodable",
    "stop_after",
    "stop_counts",
    "max_per_batch",
    "on_bad_transaction",
    "retry.attempts",
    "file",
    "stack.keep",
    "replay_every",
];

#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub global: &'a ErrorSettings,
    pub task: &'a ErrorSettings,
    pub table: Option<&'a ErrorSettings>,
    pub mode: Mode,
    pub optimize_inserts: bool,
}

#[derive(Debug, Clone)]
pub struct Resolved {
    pub policy: Policy,
    pub settings: Vec<Setting>,
    pub objections: Vec<Objection>,
}

/// A value that holds, and where it came from.
#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    pub key: String,
    pub value: String,
    pub layer: Layer,
}

#[derive(Debug, Clone)]
pub struct Objection {
    pub key: String,
    pub layer: Layer,
    pub reason: String,
}

struct Resolver<'a> {
    layers: Vec<(Layer, &'a ErrorSettings)>,
    merges: bool,
    optimize_inserts: bool,
    settings: Vec<Setting>,
    objections: Vec<Objection>,
}

impl Layers<'_> {
    pub fn resolve(self) -> Resolved {
        let mut layers = vec![(Layer::Global, self.global), (Layer::Task, self.task)];
        layers.extend(self.table.map(|table| (Layer::Table, table)));
        let (merges, optimize_inserts) = (self.mode == Mode::Merge, self.optimize_inserts);
        let mut r = Resolver { layers, merges, optimize_inserts, settings: vec![], objections: vec![] };
        // A table's preset has no say in what holds for the whole task.
        let ErrorSettings { stop_counts, file, .. } =
            self.task.preset.or(self.global.preset).unwrap_or(Preset::Qlik).settings();
        let preset =
            ErrorSettings { stop_counts, file, ..r.pick("preset", Preset::Qlik, |s| s.preset).settings() };
        r.layers.insert(0, (Layer::Preset, &preset));

        let actions: Vec<_> = Class::ALL.iter().map(|class| r.action(*class)).collect();
        let own = |class: &Class| (*class, actions[*class as usize]);
        let conflicts: Vec<_> = Class::ALL.iter().filter(|class| class.is_conflict()).map(own).collect();
        let (stack_key, later_changes) = r.stack();
        let policy = Policy {
            mode: self.mode,
            check_not_null: r.pick("check_not_null", NotNullCheck::Endpoint, |s| s.check_not_null),
            escalate_data: r.escalation("data", Action::Suspend, &[own(&Class::Data)], |s| &s.escalate.data),
            escalate_conflicts: r.escalation("conflicts", Action::Log, &conflicts, |s| &s.escalate.conflicts),
            on_bad_batch: r.pick("on_bad_batch", BadBatch::ApplyValid, |s| s.on_bad_batch),
            later_changes,
            stack_key,
            stack_limit: r.pick("stack.limit", 1_000_000, |s| s.stack.limit.map(|n| n.0)),
            stack_keep: r.pick("stack.keep", Period(Duration::from_secs(7 * 86_400)), |s| s.stack.keep).0,
            wait: r.pick("wait", Period(Duration::from_secs(60)), |s| s.wait).0,
            no_aggregation: r.pick("no_aggregation", false, |s| s.no_aggregation),
            trace: r.trace(),
            replay_every: r
                .optional("replay_every", Period::to_string, |s| s.replay_every)
                .map(|period| period.0),
            stop_after: r.limit("stop_after", "never", |s| s.stop_after.map(|n| n.0)),
            stop_counts: r.pick("stop_counts", StopCounts::All, |s| s.stop_counts),
            on_bad_transaction: r
                .pick("on_bad_transaction", BadTransaction::ApplyValid, |s| s.on_bad_transaction),
            max_per_batch: r.limit("max_per_batch", "no limit", |s| s.max_per_batch.map(|n| n.0)),
            retry_attempts: r.limit("retry.attempts", "no limit", |s| s.retry.attempts.map(|n| n.0)),
            file: r.file(),
            actions,
        };
        Resolved { policy, settings: r.settings, objections: r.objections }
    }
}

impl Resolver<'_> {
    /// The value of the last layer that has one and may have it.
    fn find<T>(&mut self, key: &str, get: impl Fn(&ErrorSettings) -> Option<T>) -> Option<(T, Layer)> {
        let is_fixed =
            self.merges && (key.starts_with("escalate") || key.parse().is_ok_and(Class::is_conflict));
        let mut found = None;
        for (layer, settings) in self.layers.clone() {
            match (get(settings), layer) {
                (None, _) => {}
                (Some(_), Layer::Table) if TASK_KEYS.contains(&key) => {
                    self.object(key, layer, "this holds for the whole task: move it to the task's `errors`");
                }
                (Some(value), Layer::Table) if self.optimize_inserts && key == "duplicate_insert" => {
                    found = Some((value, layer));
                }
                (Some(_), Layer::Task | Layer::Table) if is_fixed => {
                    self.object(
                        key,
                        layer,
                        "`apply.mode: merge` looks for no conflicts and has no escalation: remove one",
                    );
                }
                (Some(_), _) if is_fixed => {}
                (Some(value), _) => found = Some((value, layer)),
            }
        }
        found
    }

    fn pick<T: Display>(&mut self, key: &str, default: T, get: impl Fn(&ErrorSettings) -> Option<T>) -> T {
        let (value, layer) = self.find(key, get).unwrap_or((default, Layer::Default));
        self.show(key, &value, layer);
        value
    }

    fn limit(&mut self, key: &str, unset: &str, get: impl Fn(&ErrorSettings) -> Option<u64>) -> Option<u64> {
        let (limit, layer) = self.find(key, get).unwrap_or((NEVER, Layer::Default));
        let limit = Some(limit).filter(|limit| *limit != NEVER);
        self.show(key, limit.map_or(unset.into(), |limit| limit.to_string()), layer);
        limit
    }

    fn optional<T>(
        &mut self,
        key: &str,
        text: fn(&T) -> String,
        get: impl Fn(&ErrorSettings) -> Option<T>,
    ) -> Option<T> {
        let (value, layer) = self.find(key, get).unzip();
        self.show(key, value.as_ref().map_or("off".into(), text), layer.unwrap_or(Layer::Default));
        value
    }

    /// A change of another row cannot absorb an exception, so `stack.key` implies `hold`.
    fn stack(&mut self) -> (Vec<String>, LaterChanges) {
        const LATER: &str = "stack.later_changes";
        let Some((key, layer)) =
            self.find("stack.key", |s| s.stack.key.clone()).filter(|(key, _)| !key.is_empty())
        else {
            return (Vec::new(), self.pick(LATER, LaterChanges::Supersede, |s| s.stack.later_changes));
        };
        if key.len() > MAX_STACK_KEY {
            self.object("stack.key", layer, &format!("it may have at most {MAX_STACK_KEY} columns"));
        }
        if let Some((LaterChanges::Supersede, own)) =
            self.find(LATER, |s| s.stack.later_changes).filter(|(_, own)| *own >= layer)
        {
            self.object(LATER, own, "`stack.key` implies `hold`: remove one of them");
        }
        self.show("stack.key", key.join(", "), layer);
        self.show(LATER, LaterChanges::Hold, layer);
        (key, LaterChanges::Hold)
    }

    fn action(&mut self, class: Class) -> Action {
        let allowed = actions_of(class);
        for (layer, settings) in self.layers.clone() {
            self.allow_only(class.name(), layer, settings.action(class), allowed);
        }
        let default = match class {
            Class::Collateral => return allowed[0],
            _ if !self.merges || !class.is_conflict() => (allowed[0], Layer::Default),
            Class::DuplicateInsert if self.optimize_inserts => (Action::Allow, Layer::Merge),
            Class::DuplicateInsert => (Action::Update, Layer::Merge),
            Class::MissingUpdate => (Action::Insert, Layer::Merge),
            _ => (Action::Ignore, Layer::Merge),
        };
        let (action, layer) = self.find(class.name(), |s| s.action(class)).unwrap_or(default);
        self.show(class.name(), action, layer);
        action
    }

    /// `over` are the actions that it must not be milder than.
    fn escalation(
        &mut self,
        name: &str,
        default: Action,
        over: &[(Class, Action)],
        get: impl Fn(&ErrorSettings) -> &Threshold,
    ) -> Option<Escalation> {
        let (key, after_key, action_key) =
            (format!("escalate.{name}"), format!("escalate.{name}.after"), format!("escalate.{name}.action"));
        let (after, chosen) =
            (self.find(&after_key, |s| get(s).after), self.find(&action_key, |s| get(s).action));
        if let Some((action, layer)) = chosen {
            self.allow_only(&action_key, layer, Some(action), &[Action::Log, Action::Suspend, Action::Stop]);
        }
        let Some((after, after_layer)) = after else {
            self.show(&key, "off", if self.merges { Layer::Merge } else { Layer::Default });
            return None;
        };
        let (action, action_layer) = chosen.unwrap_or((default, Layer::Default));
        self.show(&after_key, after, after_layer);
        self.show(&action_key, action, action_layer);
        for (class, own) in over.iter().filter(|(_, own)| own.severity() > action && action >= Action::Log) {
            // The last layer to have a say is the one to change.
            let own_layer =
                self.settings.iter().find(|s| s.key == class.name()).map_or(Layer::Default, |s| s.layer);
            let blamed =
                [(class.name(), own_layer), (&*after_key, after_layer), (&*action_key, action_layer)];
            let (key, layer) = blamed.into_iter().max_by_key(|(_, layer)| *layer).expect("three of them");
            let reason = format!(
                "escalating to `{action}` is milder than `{class}: {own}`; raise {action_key} or lower {class}"
            );
            self.object(key, layer, &reason);
        }
        Some(Escalation { after: after.0, action })
    }

    fn file(&mut self) -> Option<ErrorFile> {
        let found = self.find("file", |s| s.file.as_ref().map(|file| file.enabled != Some(false)));
        let (enabled, layer) = found.unwrap_or((false, Layer::Default));
        self.show("file", if enabled { "on" } else { "off" }, layer);
        enabled.then(|| ErrorFile {
            enabled: Some(true),
            directory: self.given(
                "file.directory",
                |path: &PathBuf| path.display().to_string(),
                |s| s.file.as_ref()?.directory.clone(),
            ),
            name: self.given("file.name", String::clone, |s| s.file.as_ref()?.name.clone()),
        })
    }

    fn trace(&mut self) -> Option<Trace> {
        self.optional("trace", |()| "on".into(), |s| s.trace.as_ref().map(drop))?;
        let names = |steps: &Vec<Step>| steps.iter().map(|step| step.name()).collect::<Vec<_>>().join(", ");
        let steps =
            |s: &ErrorSettings| Some(s.trace.as_ref()?.steps.clone()).filter(|steps| !steps.is_empty());
        Some(Trace {
            steps: self.given("trace.steps", names, steps).unwrap_or_default(),
            records: self.given("trace.records", Traced::to_string, |s| s.trace.as_ref()?.records),
            keep: self.given("trace.keep", Period::to_string, |s| s.trace.as_ref()?.keep),
        })
    }

    /// Like `optional`, for a detail that is shown only when it is set.
    fn given<T>(
        &mut self,
        key: &str,
        text: fn(&T) -> String,
        get: impl Fn(&ErrorSettings) -> Option<T>,
    ) -> Option<T> {
        let (value, layer) = self.find(key, get)?;
        self.show(key, text(&value), layer);
        Some(value)
    }

    fn allow_only(&mut self, key: &str, layer: Layer, action: Option<Action>, allowed: &[Action]) {
        if let Some(action) = action.filter(|action| !allowed.contains(action)) {
            let allowed: Vec<_> = allowed.iter().map(|action| action.name()).collect();
            self.object(
                key,
                layer,
                &format!("`{action}` is not an action here; choose from {}", allowed.join(", ")),
            );
        }
    }

    fn show(&mut self, key: &str, value: impl Display, layer: Layer) {
        self.settings.push(Setting { key: key.into(), value: value.to_string(), layer });
    }

    fn object(&mut self, key: &str, layer: Layer, reason: &str) {
        self.objections.push(Objection { key: key.into(), layer, reason: reason.into() });
    }
}
