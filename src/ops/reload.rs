//! Moves the task's or a table's position, so that Kafka is read again from there.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

use super::{COMMAND, publish, table_named};
use crate::kafka::blocking;
use crate::ledger::{Behind, Cursor, Cursors, ExceptionFilter, KnownRoute, Lane, Log, Message, Parked};
use crate::member::kafka_source;
use crate::model::{Event, EventKind, Extent, Failure, Origin, Partition, Position, Reload, Table};
use crate::source::{Extents, Source, Start};
use crate::target::{Result, Target, Write};
use crate::topology::Topology;

const TRIES: u32 = 10;

/// One value of `--from`.
#[derive(Debug, Clone)]
pub enum Point {
    Everywhere(Start),
    At(Partition, i64),
}

impl FromStr for Point {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let place = || {
            let [offset, index, topic] = text.rsplitn(3, ':').collect::<Vec<_>>()[..] else { return None };
            Some(Self::At(Partition::new(topic, index.parse::<u16>().ok()?.into()), offset.parse().ok()?))
        };
        let start = Start::try_from(text.to_owned())
            .ok()
            .filter(|start| matches!(start, Start::Earliest | Start::At(_)));
        let expected =
            "expected earliest, a time with its zone such as 2027-01-31T09:00:00Z, or TOPIC:PARTITION:OFFSET";
        start.map(Self::Everywhere).or_else(place).ok_or(expected.into())
    }
}

pub struct Request {
    pub table: Option<String>,
    pub from: Vec<Point>,
    pub truncates: bool,
    /// A person's word that what will be read holds every row.
    pub is_fresh_snapshot: bool,
}

struct Plan {
    /// Children before their parents.
    tables: Vec<Table>,
    routes: Vec<KnownRoute>,
    is_whole_task: bool,
    extents: Extents,
    from: BTreeMap<Partition, i64>,
    /// What the ledger had when it was made.
    cursors: Cursors,
    known_routes: usize,
}

/// `confirm` is asked before anything is destroyed. Returns what was done.
pub async fn reload(
    topology: &Topology,
    request: &Request,
    confirm: impl Fn(&str) -> bool,
) -> Result<String> {
    // A member in the middle of a batch may deadlock with this, change the standing first, or take a new route.
    let (mut tries, mut agreed) = (0, None);
    let (plan, total, mut target) = loop {
        let mut target = topology.connector.connect().await?;
        let plan = Plan::new(topology, request, &mut *target).await?;
        let loss = plan.objection(request, &plan.cursors)?;
        if let Some(loss) = loss.as_ref().filter(|_| loss != agreed).filter(|loss| !confirm(loss)) {
            return Err(Failure::Misconfigured(format!("{loss} Nothing was done; add --yes to go ahead.")));
        }
        agreed = loss;
        match plan.commit(topology, request, &mut *target).await {
            Err(Failure::Stale | Failure::Outage(_)) if tries < TRIES => tries += 1,
            Err(Failure::Refused(fault)) => {
                return Err(Failure::Fatal(format!(
                    "cannot empty the tables: {fault}. Reload the whole task"
                )));
            }
            committed => break (plan, committed?, target),
        }
        drop(target);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
    };
    let names: Vec<_> = plan.tables.iter().rev().map(|table| format!("`{}`", table.name)).collect();
    let what = if plan.is_whole_task { "The task".into() } else { names.join(" with ") };
    let advice = if publish(topology, &mut *target, Lane::Events).await? {
        ""
    } else {
        " No member is running: start one with `sluicegate run`."
    };
    Ok(format!("{what} goes on from there, with {total} offsets to read again.{advice}"))
}

impl Plan {
    async fn new(topology: &Topology, request: &Request, target: &mut dyn Target) -> Result<Self> {
        let (source, points, ledger) = (kafka_source(topology)?, request.from.clone(), &topology.ledger);
        let cursors = if ledger.exists(target).await? {
            ledger.cursors(target, Log::Kafka).await?
        } else {
            Cursors::new()
        };
        if cursors.is_empty() {
            return Err(Failure::Fatal(
                "the task has no position yet; say where it begins with `source.start`".into(),
            ));
        }
        let (extents, mut from) = blocking(move || {
            let (extents, mut from) = (source.extents(&source.partitions()?)?, BTreeMap::new());
            for point in points {
                match point {
                    Point::Everywhere(start) => from.extend(source.offsets_at(&start, &extents)?),
                    Point::At(partition, offset) => from.extend([within(partition, offset, &extents)?]),
                }
            }
            Ok::<_, Failure>((extents, from))
        })
        .await?;
        let (standing, mut routes) = (ledger.standing(target).await?, ledger.routes(target).await?);
        let known_routes = routes.len();
        // A table that was suspended at its very first record has no route yet.
        let route = |partition: &Partition, b: &Behind| KnownRoute {
            partition: partition.clone(),
            source: b.source.clone(),
            table: b.table.clone(),
            has_key: true,
            change_mark: 0,
        };
        let behind: Vec<_> = cursors
            .iter()
            .flat_map(|(partition, cursor)| cursor.behind.iter().map(move |b| route(partition, b)))
            .collect();
        routes.extend(behind);
        let mut names = match &request.table {
            Some(name) => vec![table_named(topology, target, &standing, name).await?],
            None => routes
                .iter()
                .filter(|route| from.contains_key(&route.partition))
                .map(|route| route.table.clone())
                .collect(),
        };
        let (listed, mut tables) = (target.list_tables().await?, Vec::<Table>::new());
        let mut next = 0;
        while let Some(name) = names.get(next).cloned() {
            next += 1;
            let Some(name) = listed
                .iter()
                .find(|listed| listed.to_string() == name && tables.iter().all(|t| t.name != **listed))
            else {
                continue;
            };
            let table = target.describe(name).await?.ok_or(Failure::Stale)?;
            let cascaded = table
                .referrers
                .iter()
                .filter(|relation| relation.cascades)
                .map(|relation| relation.other.to_string());
            names.extend(cascaded.filter(|child| routes.iter().any(|route| route.table == *child)));
            tables.push(table);
        }
        routes.retain(|route| names.contains(&route.table));
        from.retain(|partition, _| {
            cursors.contains_key(partition)
                && (request.table.is_none() || routes.iter().any(|r| r.partition == *partition))
        });
        Ok(Self {
            tables: children_first(tables),
            routes,
            is_whole_task: request.table.is_none(),
            extents,
            from,
            cursors,
            known_routes,
        })
    }

    /// What must be refused is an error. What is returned is a loss that a person must agree to.
    fn objection(&self, request: &Request, cursors: &Cursors) -> Result<Option<String>> {
        let is_same_topic = |partition: &Partition| cursors[partition].is_in(&self.extents[partition]);
        let mut skipped = 0;
        for route in self
            .routes
            .iter()
            .filter(|route| !route.table.is_empty() && self.extents.contains_key(&route.partition))
        {
            let Some(cursor) = cursors.get(&route.partition) else { continue };
            let (partition, table, from) =
                (&route.partition, &route.table, self.from.get(&route.partition).copied());
            let applied = cursor
                .behind
                .iter()
                .find(|behind| behind.source.is(&route.source))
                .map_or(cursor.position.offset, |b| b.offset);
            let refusal = match from {
                _ if request.truncates && from != Some(0) && !request.is_fresh_snapshot => format!(
                    "--truncate would lose the rows of `{table}` from before offset {} of {partition}, which will not be read \
                     again. If a fresh snapshot follows, say so with --fresh-snapshot",
                    from.unwrap_or(applied)
                ),
                Some(_) if !is_same_topic(partition) && !self.is_whole_task => {
                    format!("{partition} has been deleted and made again, so the whole task must be reloaded")
                }
                Some(from)
                    if from < applied && is_same_topic(partition) && !route.has_key && !request.truncates =>
                {
                    format!(
                        "`{table}` has no key, so reading its records again would double its rows; add --truncate"
                    )
                }
                from => {
                    let unread =
                        if is_same_topic(partition) { applied } else { 0 }.max(self.extents[partition].first);
                    skipped += from.map_or(0, |from| (from - unread).max(0));
                    continue;
                }
            };
            return Err(Failure::Misconfigured(refusal));
        }
        let names: Vec<_> = self.tables.iter().map(|table| format!("`{}`", table.name)).collect();
        Ok(match skipped {
            _ if request.truncates => Some(format!("This deletes every row of {}.", names.join(", "))),
            0 => None,
            _ => Some(format!("This passes over up to {skipped} records that have not been applied.")),
        })
    }

    /// Returns the number of offsets to read again.
    async fn commit(&self, topology: &Topology, request: &Request, target: &mut dyn Target) -> Result<i64> {
        let ledger = &topology.ledger;
        let (mut standing, read) =
            (ledger.standing(target).await?, ledger.cursors(target, Log::Kafka).await?);
        target.begin().await?;
        // From here on no member can commit.
        let taken = ledger.take_cursors(target, Log::Kafka, &read, "").await?;
        // Members have gone on since the plan was made, perhaps for as long as a person has thought.
        if taken.len() != self.cursors.len() || ledger.routes(target).await?.len() != self.known_routes {
            return Err(Failure::Stale);
        }
        self.objection(request, &taken)?;
        let moved: Cursors = taken
            .iter()
            .map(|(partition, cursor)| (partition.clone(), self.moved(partition, cursor.clone())))
            .collect();
        ledger.move_cursors(target, Log::Kafka, &taken, &moved).await?;

        // What is read again gets its outcome anew, under the same id.
        let names: BTreeSet<_> = self.routes.iter().map(|route| route.table.clone()).collect();
        let tables = if self.is_whole_task { vec![] } else { Vec::from_iter(names.clone()) };
        let mut slots = BTreeSet::new();
        let note = |Parked { summary, .. }| {
            let Origin { partition, offset, .. } = &summary.origin;
            let is_read_again = self
                .from
                .get(partition)
                .is_some_and(|from| offset >= from && taken[partition].is_in(&self.extents[partition]));
            let is_emptied = request.truncates
                && summary.state.is_pending()
                && summary.table.is_some_and(|table| names.contains(&table));
            slots.extend((is_read_again || is_emptied).then_some(summary.slot));
        };
        ledger.each_parked(target, &ExceptionFilter { tables, ..Default::default() }, note).await?;
        ledger.forget(target, slots).await?;
        for table in self.tables.iter().filter(|_| request.truncates) {
            target.write(table, &Write::DeleteAll).await?;
        }

        standing.holds.retain(|table, _| !names.contains(table));
        match self.is_whole_task {
            true => {
                standing.stop = None;
                standing.start_run();
            }
            false => names.iter().for_each(|table| standing.start_table_run(table)),
        }
        let total = moved.values().map(Cursor::left_to_reload).sum();
        standing.reload = Some(Reload { began: Timestamp::now(), total });
        ledger.save_standing(target, &mut standing).await?;
        let tables: Vec<_> = if self.is_whole_task {
            vec![None]
        } else {
            names.iter().map(|name| Some(name.as_str())).collect()
        };
        let event = |table: Option<&str>| {
            Event::new(EventKind::Reload, table.map_or(standing.run, |t| standing.run_of(t)), COMMAND)
                .of_table(table)
        };
        let events: Vec<_> = tables.into_iter().map(event).collect();
        ledger
            .post(target, &[(Lane::Events, &Message::of_events(&events, topology.control_topic()))])
            .await?;
        target.commit().await.map(|()| total)
    }

    fn moved(&self, partition: &Partition, mut cursor: Cursor) -> Cursor {
        let is_reloaded = |behind: &Behind| {
            self.is_whole_task || self.routes.iter().any(|route| route.table == behind.table)
        };
        let Some(extent) = self.extents.get(partition) else {
            cursor.behind.retain(|behind| !is_reloaded(behind));
            return cursor;
        };
        let (Some(&from), old) = (self.from.get(partition), cursor.position.offset) else { return cursor };
        if !cursor.is_in(extent) {
            // Whatever the new topic holds may repeat the old one.
            return Cursor { epoch: cursor.epoch, upserts_until: extent.end, ..Cursor::at(from, extent) };
        }
        if self.is_whole_task {
            // A table that is further behind stays so, as far as Kafka still has its records.
            cursor.behind.iter_mut().for_each(|behind| behind.offset = behind.offset.max(extent.first));
            cursor.behind.retain(|behind| behind.offset < from);
            // Members may have gone past the end that the plan saw. Only in a log that has shrunk were they so before.
            let reach = |cursor: &Cursor| cursor.upserts_until.max(cursor.position.offset);
            let has_shrunk = reach(&self.cursors[partition]) > extent.end;
            cursor.upserts_until = if has_shrunk { extent.end } else { reach(&cursor) };
            cursor.position = Position::at(from);
            return cursor;
        }
        cursor.behind.retain(|behind| !is_reloaded(behind));
        for route in self.routes.iter().filter(|route| route.partition == *partition && from < old) {
            if cursor.behind.iter().all(|behind| !behind.source.is(&route.source)) {
                cursor.behind.push(Behind {
                    upserts_until: old,
                    ..Behind::new(route.source.clone(), route.table.clone(), from)
                });
            }
        }
        cursor
    }
}

fn within(partition: Partition, offset: i64, extents: &Extents) -> Result<(Partition, i64)> {
    match extents.get(&partition) {
        Some(Extent { first, end, .. }) if (*first..=*end).contains(&offset) => Ok((partition, offset)),
        Some(Extent { first, end, .. }) => {
            Err(Failure::Misconfigured(format!("--from: {partition} has the offsets {first} to {end}")))
        }
        None => Err(Failure::Misconfigured(format!("--from: the task does not read {partition}"))),
    }
}

fn children_first(mut tables: Vec<Table>) -> Vec<Table> {
    let mut ordered = Vec::new();
    while !tables.is_empty() {
        let has_child = |table: &Table| {
            tables.iter().any(|other| other.name != table.name && other.parents.contains(&table.name))
        };
        ordered.push(tables.remove(tables.iter().position(|table| !has_child(table)).unwrap_or(0)));
    }
    ordered
}
