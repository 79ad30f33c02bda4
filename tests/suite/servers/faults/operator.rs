//! What an operator does between two faults. A command may fail, since the last fault may not be over.

use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::site::Site;
use crate::support::task::Output;

/// What a bad row of `events` is repaired to.
pub const REPAIRED: &str = "repaired";

/// Says what was done.
pub fn act(site: &mut Site, rng: &mut Rng) -> &'static str {
    match rng.u8(..8) {
        0 => ("a replay", call(site, "exceptions replay task.yaml --table items")).0,
        1..=3 => {
            if let Some(id) = any_open(site, "events", rng) {
                call(site, &format!("exceptions edit task.yaml {id} --set v={REPAIRED}"));
                call(site, &format!("exceptions replay task.yaml {id}"));
            }
            "a repair"
        }
        4 => {
            if let Some(id) = any_open(site, if rng.bool() { "events" } else { "items" }, rng) {
                call(site, &format!("exceptions discard task.yaml {id} --yes"));
            }
            "a discard"
        }
        5 => {
            site.wait("the task is stopped", |site| call(site, "stop task.yaml").code == 0);
            site.wait("the task is resumed", |site| call(site, "resume task.yaml").code == 0);
            "a stop"
        }
        6 => {
            let from = jiff::Timestamp::now() - Duration::from_secs(rng.u64(1..10));
            let reload = format!("reload task.yaml --table items --yes --from {from}");
            site.rewind(|site| site.wait("the table is reloaded", |site| call(site, &reload).code == 0));
            "a reload"
        }
        _ => {
            let member = &site.members[rng.usize(1..3)];
            member.wait_for_log("starts");
            member.signal("HUP");
            "a new run"
        }
    }
}

fn call(site: &Site, words: &str) -> Output {
    let output = site.task.call_as_it_is(words);
    if output.code != 0 {
        println!("`{words}` has failed: {}", output.stderr);
    }
    assert!((0..=4).contains(&output.code));
    output
}

fn any_open(site: &Site, table: &str, rng: &mut Rng) -> Option<String> {
    let list = call(site, &format!("exceptions list task.yaml --json --table {table}")).stdout;
    let chosen: Value = serde_json::from_str(rng.choice(Vec::from_iter(list.lines()))?).unwrap();
    chosen["id"].as_str().map(String::from)
}
