//! Batching is invisible: at any batch size, random changes leave the rows that a model leaves which
//! takes them one at a time, and reject nothing that it does not.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use sluicegate::ledger::ParkedState;

use crate::support::database::{Database, TextRow};
use crate::support::memory::Memory;
use crate::support::records::{PLACEHOLDER, Sent};
use crate::support::sqlite::Sqlite;
use crate::support::table::TableSpec;
use crate::support::task::Task;

/// `nick`, `short` and `amount`. `None` is unchanged.
type Cells = [Option<Value>; 3];

#[derive(Clone, Copy, PartialEq, Debug)]
enum Op {
    Insert,
    Read,
    Update,
    Delete,
}

#[derive(Clone, Debug)]
struct Change {
    op: Op,
    id: i32,
    cells: Cells,
}

struct Open {
    offset: i64,
    change: Change,
    is_bad_data: bool,
}

#[derive(Default)]
struct Model {
    /// Without that, the target cannot tell in which order different rows are written, and has other paths to it.
    has_unique_nick: bool,
    actions: BTreeMap<&'static str, &'static str>,
    rows: BTreeMap<i32, Cells>,
    open: BTreeMap<i32, Open>,
    rejected: BTreeSet<i64>,
}

impl Model {
    fn apply(&mut self, offset: i64, mut change: Change) {
        if let Some(open) = self.open.get(&change.id) {
            fill(&mut change.cells, &open.change.cells);
            if open.is_bad_data && open.change.op != Op::Update && change.op == Op::Update {
                change.op = open.change.op;
            }
        }
        match self.write(&change) {
            Ok(()) => _ = self.open.remove(&change.id),
            Err(class) if self.actions[class] == "ignore" => {}
            Err(class) => {
                self.rejected.insert(offset);
                self.open.insert(
                    change.id,
                    Open { offset, is_bad_data: ["data", "truncation"].contains(&class), change },
                );
            }
        }
    }

    fn write(&mut self, Change { op, id, cells }: &Change) -> Result<(), &'static str> {
        let (old, is_whole) = (self.rows.get(id), cells.iter().all(Option::is_some));
        match (op, old) {
            (Op::Delete, _) => {
                self.rows.remove(id);
                return Ok(());
            }
            _ if cells[1].as_ref().and_then(Value::as_str).is_some_and(|short| short.len() > 3) => {
                return Err("truncation");
            }
            (Op::Insert, Some(_)) if self.actions["duplicate_insert"] != "update" => {
                return Err("duplicate_insert");
            }
            (Op::Update, None) if self.actions["missing_update"] != "insert" || !is_whole => {
                return Err("missing_update");
            }
            _ => {}
        }
        let mut new = cells.clone();
        old.inspect(|old| fill(&mut new, old));
        let is_taken = self.has_unique_nick
            && new[0] != Some(Value::Null)
            && self.rows.iter().any(|(other, row)| other != id && row[0] == new[0]);
        if is_taken || new[2] == Some(json!(0)) {
            return Err("data");
        }
        self.rows.insert(*id, new);
        Ok(())
    }

    fn text_rows(&self) -> Vec<TextRow> {
        let text = |cell: &Option<Value>| cell.as_ref().unwrap().to_string().replace('"', "");
        self.rows
            .iter()
            .map(|(id, cells)| [id.to_string()].into_iter().chain(cells.iter().map(text)).collect())
            .collect()
    }
}

fn fill(cells: &mut Cells, earlier: &Cells) {
    for (cell, earlier) in cells.iter_mut().zip(earlier) {
        *cell = cell.take().or(earlier.clone());
    }
}

/// Most changes fit what the source has, so that long stretches fold. Some do not, and are conflicts.
fn history(rng: &mut Rng, breaks_check: bool) -> Vec<Change> {
    let (keys, nicks, badness, mut exists) = (rng.i32(2..8), rng.u8(3..30), rng.u8(3..25), BTreeSet::new());
    let change = |_| {
        let id = rng.i32(1..=keys);
        let op = match (exists.contains(&id) != (rng.u8(..badness) == 0), rng.u8(..10)) {
            (_, 0) => Op::Read,
            (false, _) => Op::Insert,
            (true, 1..=2) => Op::Delete,
            (true, _) => Op::Update,
        };
        _ = if op == Op::Delete { exists.remove(&id) } else { exists.insert(id) };
        let nick = Some(rng.u8(..nicks)).filter(|nick| *nick > 0).map(|nick| format!("n{nick}"));
        let short = if rng.u8(..badness) == 0 { "toolong".into() } else { format!("s{}", rng.u8(..100)) };
        let amount = if rng.u8(..badness) == 0 && breaks_check { 0 } else { rng.u8(1..) };
        let cells = [json!(nick), json!(short), json!(amount)]
            .map(|cell| (op != Op::Update || rng.u8(..3) > 0).then_some(cell));
        Change { op, id, cells }
    };
    (0..60).map(change).collect()
}

fn sent(Change { op, id, cells }: &Change) -> Sent {
    let [nick, short, amount] = cells.clone().map(|cell| cell.unwrap_or(PLACEHOLDER.into()));
    Sent::change(
        ["c", "r", "u", "d"][*op as usize],
        "items",
        json!({"id": id, "nick": nick, "short": short, "amount": amount}),
    )
}

pub fn holds<D: Database>(seeds: std::ops::Range<u64>, new_database: impl Fn() -> D) {
    for seed in seeds {
        let (rng, mut model) =
            (&mut Rng::with_seed(seed), Model { has_unique_nick: seed % 3 > 0, ..Model::default() });
        for (class, choices) in [
            ("data", ["log", "log", "ignore"]),
            ("truncation", ["log", "log", "ignore"]),
            ("duplicate_insert", ["log", "update", "ignore"]),
            ("missing_update", ["log", "insert", "ignore"]),
        ] {
            model.actions.insert(class, rng.choice(choices).unwrap());
        }
        // With a wait, a refused change may land later, which `recovery` covers.
        model.actions.insert("wait", "0s");
        let changes = history(rng, seed % 6 > 0);
        (0..).zip(&changes).for_each(|(offset, change)| model.apply(offset, change.clone()));
        let (records, settings): (Vec<_>, _) =
            (changes.iter().map(sent).collect(), format!("errors: {}", json!(model.actions)));

        for batch_size in [1, rng.u64(2..8), rng.u64(8..30), 1000] {
            let nick = if model.has_unique_nick { "nick text unique" } else { "nick text" };
            let columns = ["id int key", nick, "short varchar(3)", "amount int positive"];
            let (mut database, table) = (new_database(), TableSpec::new("items", columns));
            database.create(&table);
            let (task, case) = (
                Task::new(&database, &settings),
                format!("seed {seed}, batches of {batch_size}, {settings}"),
            );
            assert_eq!(task.apply(&records, Some(batch_size)), 0, "{case}");
            assert_eq!(database.rows(&table), model.text_rows(), "{case}");
            let parked = task.parked();
            let offsets = |only_open: bool| -> BTreeSet<_> {
                parked
                    .iter()
                    .filter(|s| !only_open || s.state == ParkedState::Open)
                    .map(|s| s.origin.offset)
                    .collect()
            };
            assert_eq!(offsets(true), model.open.values().map(|open| open.offset).collect(), "{case}");
            assert!(
                offsets(false).is_subset(&model.rejected),
                "{case}: {:?} {:?}",
                offsets(false),
                model.rejected
            );
        }
    }
}

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn batching_is_invisible_in_memory() {
    holds(seeds(240), Memory::default);
}

#[test]
fn batching_is_invisible_on_sqlite() {
    holds(seeds(40), Sqlite::new);
}
