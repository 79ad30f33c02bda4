//! Does what a scenario's steps say, and holds the target against what they expect.

use std::collections::HashMap;

use sluicegate::ledger::{ExceptionFilter, ParkedState, Summary};
use sluicegate::ops::status::Status;
use sluicegate::ops::{self, steer};

use super::records::Source;
use super::rival;
use super::script::{Script, Step};
use crate::support::database::{Database, TextRow};
use crate::support::records::Sent;
use crate::support::table::{TableSpec, words};
use crate::support::task::Task;
use crate::support::{assert_says, block_on};

struct Play<'a> {
    database: &'a mut dyn Database,
    batch_size: Option<u64>,
    task: Task,
    source: Source,
    /// Everything sent so far. Each run is given all of it, and must not apply anything twice.
    records: Vec<Sent>,
}

pub fn play(script: &Script, database: &mut dyn Database, batch_size: Option<u64>) {
    let task = Task::new(database, "");
    let mut play = Play { database, batch_size, task, source: Source::default(), records: Vec::new() };
    script.steps.iter().for_each(|step| play.step(step));
}

impl Play<'_> {
    fn step(&mut self, step: &Step) {
        let Step { place, verb, arguments, lines } = step;
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        match (verb.as_str(), &arguments[..]) {
            ("table", [name]) => self.create(TableSpec::new(name, lines.iter().map(String::as_str))),
            ("columns", [name]) => {
                _ = self
                    .source
                    .tables
                    .insert(name.to_string(), TableSpec::new(name, lines.iter().map(String::as_str)))
            }
            ("given", [name]) => {
                rows(lines).iter().for_each(|row| self.database.insert(&self.source.tables[*name], row))
            }
            ("schema", [name]) => _ = self.source.schemas.insert(name.to_string(), lines.clone()),
            ("topology", []) => self.task.configure(&lines.join("\n")),
            ("file", [name]) => self.task.write(name, lines.join("\n")),
            ("run", [] | ["exits", _]) => {
                self.records.extend(lines.iter().map(|line| self.source.record(line)));
                let expected = arguments.get(1).map_or(0, |code| code.parse().unwrap());
                assert_eq!(
                    self.task.apply(&self.records, self.batch_size),
                    expected,
                    "{place}: {:?}",
                    self.reasons()
                );
            }
            ("stop", []) => _ = block_on(steer::stop(&self.task.load())).unwrap(),
            ("resume", rest) => {
                let table = rest.iter().copied().find(|word| *word != "skip");
                block_on(steer::resume(&self.task.load(), table, rest.contains(&"skip"))).unwrap();
            }
            ("replay", []) => self.task.replay(ExceptionFilter::default()),
            ("replay", [number]) => self.task.replay(self.only(number)),
            ("discard", [number]) => {
                _ = block_on(ops::exceptions::discard(&self.task.load(), self.only(number), |_| true))
                    .unwrap()
            }
            ("edit", [number, cells @ ..]) => {
                let cells = cells
                    .iter()
                    .map(|cell| cell.split_once('=').unwrap())
                    .map(|(name, text)| (name.into(), Some(text.into())));
                let value = lines.first().and_then(|line| self.source.record(line).value);
                block_on(ops::exceptions::edit(
                    &self.task.load(),
                    &self.only(number).ids[0],
                    value,
                    cells.collect(),
                ))
                .unwrap();
            }
            ("postdate", [number]) => {
                block_on(rival::postdate(&self.task.load(), self.parked(number).slot)).unwrap()
            }
            ("retry", [number]) => {
                block_on(rival::retry_alone(&self.task.load(), self.parked(number).slot)).unwrap()
            }
            ("release", [table]) => _ = block_on(steer::release(&self.task.load(), table)).unwrap(),
            _ => self.expect(step, &arguments),
        }
    }

    fn expect(&mut self, Step { place, verb, lines, .. }: &Step, arguments: &[&str]) {
        match (verb.as_str(), arguments) {
            ("rows", [name]) => {
                assert_eq!(self.database.rows(&self.source.tables[*name]), rows(lines), "{place}")
            }
            ("exceptions", [] | ["all"]) => self.expect_exceptions(place, lines, !arguments.is_empty()),
            ("says", parts) => assert_says(&self.reasons(), parts),
            ("state", [table, state]) => {
                assert_eq!(self.status().tables[*table].state.name(), *state, "{place}")
            }
            ("faults", [count]) => {
                let Status { stop, tables, .. } = self.status();
                let found = stop
                    .iter()
                    .map(|stop| stop.faults.len())
                    .chain(tables.values().map(|table| table.faults.len()));
                assert_eq!(found.sum::<usize>().to_string(), *count, "{place}");
            }
            ("position", [topic, offset, behind @ ..]) => {
                let status = self.status();
                let is_it = |origin: &&sluicegate::model::Origin| {
                    origin.partition.topic.rsplit('.').next() == Some(topic)
                };
                let main = status.partitions.iter().map(|partition| &partition.position).filter(is_it);
                let tables = status
                    .tables
                    .values()
                    .flat_map(|table| &table.behind)
                    .map(|backlog| &backlog.position)
                    .filter(is_it);
                let found: Vec<_> = main.chain(tables).map(|origin| origin.offset.to_string()).collect();
                assert_eq!(
                    found,
                    [offset].into_iter().chain(behind.iter().skip(1)).copied().collect::<Vec<_>>(),
                    "{place}"
                );
            }
            ("writes", ["at", "most", most]) => {
                let writes = self.database.writes().filter(|_| self.batch_size.is_none_or(|size| size > 100));
                assert!(
                    writes.is_none_or(|writes| writes <= most.parse().unwrap()),
                    "{place}: {writes:?} writes"
                );
            }
            _ => panic!("{place}: not a step"),
        }
    }

    /// The parked changes in the order of their records, each with that record's number in the scenario.
    fn numbered(&self) -> Vec<(u32, Summary)> {
        let mut offsets = HashMap::new();
        let mut origin = |sent: &Sent| {
            let offset = offsets
                .entry((sent.topic.clone(), sent.partition))
                .and_modify(|offset| *offset += 1)
                .or_insert(0);
            format!("{}:{}:{offset}", sent.topic, sent.partition)
        };
        let numbers: HashMap<_, _> = self.records.iter().map(&mut origin).zip(1..).collect();
        let mut found: Vec<_> = self
            .task
            .parked()
            .into_iter()
            .map(|summary| (numbers[&summary.origin.to_string()], summary))
            .collect();
        found.sort_by_key(|(number, _)| *number);
        found
    }

    fn parked(&self, number: &str) -> Summary {
        self.numbered().into_iter().find(|(own, _)| own.to_string() == number).expect("it is parked").1
    }

    fn only(&self, number: &str) -> ExceptionFilter {
        ExceptionFilter { ids: vec![self.parked(number).id], ..ExceptionFilter::default() }
    }

    /// Each line is a record's number in the scenario, a class, and perhaps a column and a state.
    fn expect_exceptions(&self, place: &str, lines: &[String], all: bool) {
        let expected: Vec<_> = lines.iter().map(|line| words(line)).collect();
        let mut found = self.numbered();
        found.retain(|(_, summary)| all || ParkedState::PENDING.contains(&summary.state));
        let line = |(index, (number, summary)): (usize, &(u32, Summary))| {
            let column = summary
                .column
                .clone()
                .filter(|column| expected.get(index).is_some_and(|words| words.contains(column)));
            let state = (summary.state != ParkedState::Open).then(|| summary.state.to_string());
            [number.to_string(), summary.class.to_string()]
                .into_iter()
                .chain(column)
                .chain(state)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            found.iter().enumerate().map(line).collect::<Vec<_>>(),
            expected,
            "{place}: {}",
            self.reasons()
        );
    }

    /// Keeps the rows of a table that it replaces, with NULL in new columns.
    fn create(&mut self, table: TableSpec) {
        let old = self.source.tables.get(&table.name).map(|old| self.database.read(old)).unwrap_or_default();
        self.database.create(&table);
        for mut row in old {
            row.resize(table.columns.len(), "null".into());
            self.database.insert(&table, &row);
        }
        self.source.tables.insert(table.name.clone(), table);
    }

    fn status(&self) -> Status {
        block_on(ops::status::status(&self.task.load()))
    }

    /// Why the task is stopped, its tables are held and its exceptions are open.
    fn reasons(&self) -> String {
        let Status { stop, tables, .. } = self.status();
        let halts = stop
            .map(|stop| stop.reason)
            .into_iter()
            .chain(tables.into_values().filter_map(|table| table.reason));
        halts
            .chain(self.task.parked().into_iter().take(5).map(|summary| summary.message))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

fn rows(lines: &[String]) -> Vec<TextRow> {
    let row = |line: &String| line.split('|').map(|value| value.trim().replace("\\0", "\0")).collect();
    let mut rows: Vec<TextRow> = lines.iter().map(row).collect();
    rows.sort();
    rows
}
