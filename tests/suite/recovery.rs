//! Bad rows, later changes, repairs of the target and replays, at random moments and with the
//! partitions in any order. After the last repair and replay the target equals the source.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use serde_json::{Value, json};
use sluicegate::ledger::{ExceptionFilter, ParkedState};
use sluicegate::model::Class;

use crate::one_at_a_time::seeds;
use crate::support::database::{Database, TextRow};
use crate::support::memory::Memory;
use crate::support::records::{PLACEHOLDER, Sent, envelope};
use crate::support::sqlite::Sqlite;
use crate::support::table::TableSpec;
use crate::support::task::Task;

const PARTITIONS: i32 = 2;
const STRICT: [&str; 5] =
    ["id int key", "nick text unique", "short varchar(3)", "amount int positive", "body text"];
/// Each makes one column take all that the source sends.
const REPAIRS: [(usize, &str); 2] = [(2, "short text"), (3, "amount int")];

#[derive(Default)]
struct Source {
    rows: BTreeMap<i32, Value>,
    /// Sent and not yet read, by partition.
    unread: BTreeMap<i32, VecDeque<Sent>>,
    next_id: i32,
}

impl Source {
    fn change(&mut self, rng: &mut Rng) {
        let id = self.rows.keys().copied().chain([rng.i32(1..4)]).nth(rng.usize(..=self.rows.len())).unwrap();
        let old = self.rows.remove(&id);
        let nick = Some(json!(format!("n{}", rng.u8(..6))))
            .filter(|nick| self.rows.values().all(|row| row["nick"] != *nick));
        let short = if rng.u8(..5) == 0 { "toolong".into() } else { format!("s{}", rng.u8(..100)) };
        let mut row = json!({"id": id, "nick": nick, "short": short, "amount": rng.u8(..6), "body": format!("b{}", rng.u16(..))});
        let mut sent = row.clone();
        if let Some(old) = old.as_ref().filter(|_| rng.bool()) {
            (row["body"], sent["body"]) = (old["body"].clone(), PLACEHOLDER.into());
        }
        match (old, rng.u8(..10)) {
            (None, _) => self.send("c", sent, None),
            (Some(_), 0 | 1) => return self.send("d", json!({"id": id}), None),
            (Some(_), 2) => {
                self.next_id += 1;
                let new_id = 10 + self.next_id;
                (row["id"], sent["id"]) = (new_id.into(), new_id.into());
                self.send("d", json!({"id": id}), Some(("__debezium.newkey", new_id)));
                self.send("c", sent, Some(("__debezium.oldkey", id)));
            }
            (Some(_), _) => self.send("u", sent, None),
        }
        self.rows.insert(row["id"].as_i64().unwrap() as i32, row);
    }

    fn send(&mut self, op: &str, row: Value, twin: Option<(&str, i32)>) {
        let partition = row["id"].as_i64().unwrap() as i32 % PARTITIONS;
        let headers =
            twin.map(|(name, id)| (name.into(), json!({"id": id}).to_string())).into_iter().collect();
        let sent = Sent { partition, headers, ..Sent::change(op, "items", row) };
        let tombstone = (op == "d").then(|| Sent { value: None, ..sent.clone() });
        self.unread.entry(partition).or_default().extend([sent].into_iter().chain(tombstone));
    }

    /// Each partition in its own order, and one far ahead of the other at times.
    fn read(&mut self, rng: &mut Rng, records: &mut Vec<Sent>) {
        while let Some(queue) =
            rng.choice(self.unread.values_mut().filter(|queue| !queue.is_empty()).collect::<Vec<_>>())
        {
            records.extend(queue.drain(..rng.usize(1..=queue.len())));
        }
    }

    fn text_rows(&self) -> Vec<TextRow> {
        let text = |row: &Value| {
            ["id", "nick", "short", "amount", "body"]
                .map(|name| row[name].to_string().replace('"', ""))
                .into()
        };
        let mut rows: Vec<TextRow> = self.rows.values().map(text).collect();
        rows.sort();
        rows
    }
}

fn repair(database: &mut dyn Database, columns: &mut [&str; 5], (column, line): (usize, &'static str)) {
    let rows = database.read(&TableSpec::new("items", *columns));
    columns[column] = line;
    let table = TableSpec::new("items", *columns);
    database.create(&table);
    rows.iter().for_each(|row| database.insert(&table, row));
}

fn history(records: &[Sent], task: &Task) -> String {
    let since_truncate = records.rsplit(|sent| sent.key.is_none()).next().unwrap();
    let sent = since_truncate.iter().filter(|sent| sent.value.is_some()).map(|sent| {
        let value: Value = serde_json::from_slice(sent.value.as_ref().unwrap()).unwrap();
        format!(
            "{} {} {} {} {:?}\n",
            sent.partition, value["op"], value["before"], value["after"], sent.headers
        )
    });
    let parked = task.parked().into_iter();
    sent.chain(parked.map(|p| format!("{} {:?} {:?} {}\n", p.origin, p.state, p.operation, p.code))).collect()
}

pub fn ends_equal<D: Database>(seeds: impl Iterator<Item = u64>, new_database: impl Fn() -> D) {
    for (seed, later_changes) in seeds.flat_map(|seed| [(seed, "supersede"), (seed, "hold")]) {
        let (rng, mut database, mut columns) = (&mut Rng::with_seed(seed), new_database(), STRICT);
        database.create(&TableSpec::new("items", columns));
        let task =
            Task::new(&database, &format!("errors: {{ stack: {{ later_changes: {later_changes} }} }}"));
        let (mut source, mut records, case) =
            (Source::default(), Vec::new(), format!("seed {seed} under {later_changes}"));
        for _ in 0..5 {
            (0..rng.u8(1..15)).for_each(|_| source.change(rng));
            source.read(rng, &mut records);
            assert_eq!(task.apply(&records, rng.choice([1, 3, 1000])), 0, "{case}");
            match rng.u8(..10) {
                0 | 1 => repair(&mut database, &mut columns, rng.choice(REPAIRS).unwrap()),
                2..=4 => task.replay(ExceptionFilter::default()),
                5..=7 => task.replay(ExceptionFilter {
                    ids: Vec::from_iter(rng.choice(task.parked()).map(|one| one.id)),
                    ..Default::default()
                }),
                8 => {
                    records.push(Sent::new(
                        "items",
                        None,
                        Some(envelope("t", "items", "null", "null").into()),
                    ));
                    source.rows.clear();
                }
                _ => {}
            }
        }
        assert_eq!(task.apply(&records, None), 0, "{case}");
        REPAIRS.into_iter().for_each(|step| repair(&mut database, &mut columns, step));
        task.replay(ExceptionFilter::default());
        // Rows may have swapped nicks through versions that were superseded, which no order of writes can repeat.
        let open = task.parked().into_iter().filter(|parked| parked.state == ParkedState::Open);
        if later_changes == "supersede" && open.filter(|parked| parked.class == Class::Data).count() > 1 {
            repair(&mut database, &mut columns, (1, "nick text"));
            task.replay(ExceptionFilter::default());
        }
        let history = history(&records, &task);
        let left: Vec<_> =
            task.parked().into_iter().filter(|parked| ParkedState::PENDING.contains(&parked.state)).collect();
        assert_eq!(database.rows(&TableSpec::new("items", columns)), source.text_rows(), "{case}\n{history}");
        assert!(left.is_empty(), "{case}\n{history}");
    }
}

#[test]
fn repairs_and_replays_end_in_the_sources_rows_in_memory() {
    // The last three mix key changes with rejections in ways that few seeds do.
    ends_equal(seeds(100).chain([133, 208, 393]), Memory::default);
}

#[test]
fn repairs_and_replays_end_in_the_sources_rows_on_sqlite() {
    ends_equal(seeds(20), Sqlite::new);
}
