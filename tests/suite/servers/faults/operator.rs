//! What an operator does. Replays and discards go on beside the next fault, and some are killed on their way.

use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::site::Site;
use crate::servers::support::rig::Member;
use crate::support::task::Output;

/// What a bad row of `events` is repaired to.
pub const REPAIRED: &str = "repaired";
/// Only the newest have rows that still change. To try them all each time would take ever longer.
const REPLAYED_AT_ONCE: usize = 200;

/// The state that a command was to give an exception.
#[derive(Clone)]
pub struct Deed {
    pub id: String,
    pub state: &'static str,
    /// The command has said that it is done.
    pub is_sure: bool,
}

pub struct Act {
    pub name: &'static str,
    running: Option<(Member, Option<Deed>)>,
}

impl Act {
    pub fn begin(site: &mut Site, rng: &mut Rng) -> Self {
        let start = |site: &Site, words: String, deed| {
            (Member::of(&site.task, &Vec::from_iter(words.split(' '))), deed)
        };
        let deed = |id, state| Some(Deed { id, state, is_sure: false });
        let (name, running) = match rng.u8(..8) {
            0 => {
                let open = open_ids(site, "items");
                let newest = open[open.len().saturating_sub(REPLAYED_AT_ONCE)..].join(" ");
                let replay = format!("exceptions replay task.yaml --table items {newest}");
                ("a replay", Some(start(site, replay.trim_end().into(), None)))
            }
            1..=3 => {
                let is_edited = |id: &String| {
                    call(site, &format!("exceptions edit task.yaml {id} --set v={REPAIRED}")).code == 0
                };
                let edited = rng.choice(open_ids(site, "events")).filter(is_edited);
                (
                    "a repair",
                    edited.map(|id| {
                        start(site, format!("exceptions replay task.yaml {id}"), deed(id, "replayed"))
                    }),
                )
            }
            4 => {
                let table = if rng.bool() { "events" } else { "items" };
                let chosen = rng.choice(open_ids(site, table));
                (
                    "a discard",
                    chosen.map(|id| {
                        start(site, format!("exceptions discard task.yaml {id} --yes"), deed(id, "discarded"))
                    }),
                )
            }
            5 => {
                site.wait("the task is stopped", |site| call(site, "stop task.yaml").code == 0);
                site.wait("the task is resumed", |site| call(site, "resume task.yaml").code == 0);
                ("a stop", None)
            }
            6 => {
                let from = jiff::Timestamp::now() - Duration::from_secs(rng.u64(1..10));
                let reload = format!("reload task.yaml --table items --yes --from {from}");
                site.rewind(Some("items"), |site| {
                    site.wait("the table is reloaded", |site| call(site, &reload).code == 0)
                });
                ("a reload", None)
            }
            _ => {
                let index = rng.usize(1..3);
                let runs = |site: &Site| site.members[index].log().matches("a new run begins").count();
                let before = runs(site);
                site.wait("a new run has begun", |site| {
                    site.members[index].wait_for_log("starts");
                    if runs(site) == before {
                        site.members[index].signal("HUP");
                    }
                    let log = site.members[index].log();
                    runs(site) > before && log.rfind(" starts, ") > log.rfind("a new run begins")
                });
                ("a new run", None)
            }
        };
        if let Some((command, _)) = running.as_ref().filter(|_| rng.u8(..4) == 0) {
            std::thread::sleep(Duration::from_millis(rng.u64(..200)));
            command.signal("KILL");
        }
        Self { name, running }
    }

    /// The command may fail, since it meets faults.
    pub fn finish(&mut self, site: &mut Site) {
        let Some((mut command, deed)) = self.running.take() else { return };
        site.wait("the command has ended", |_| !command.is_alive());
        assert!(!command.log().contains("panicked"));
        site.deeds.extend(deed.map(|deed| Deed { is_sure: command.exit_code() == Some(0), ..deed }));
    }
}

/// It may fail, since the last fault may not be over.
fn call(site: &Site, words: &str) -> Output {
    let output = site.task.call_as_it_is(words);
    assert!((0..=4).contains(&output.code), "`{words}`: {}", output.stderr);
    output
}

/// Oldest first.
fn open_ids(site: &Site, table: &str) -> Vec<String> {
    let list = call(site, &format!("exceptions list task.yaml --json --table {table}")).stdout;
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].as_str().unwrap().into();
    list.lines().map(id).collect()
}
