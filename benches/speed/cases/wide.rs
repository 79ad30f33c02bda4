//! Shapes of work that nothing was tuned to, each at two sizes, to show that time and memory grow no faster than it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::bench::{Bench, Case};
use crate::measure::Run;
use crate::model::{Change, Kind, Table, Value::Number, Workload};
use crate::product::Task;
use crate::wire::Form;
use crate::workloads::{NOTE, inserts, mixed, noise, orders, too_long};

const RULES: &str = "tables: { orders: { where: quantity < 100, assert: { is_paid_for: total > 0 }, columns: { compute: { quantity: quantity * 1 } } } }";

/// Its name, by how much its number of records is divided, its work, and how it is run.
type Shape = (&'static str, usize, fn(usize) -> Workload, fn(&Case) -> Run);

pub fn run(bench: &Bench) {
    super::heading(&["Shape", "Records", "Rate, with a quarter of them and with all", "Of the limit", "MiB"]);
    let alone = |case: &Case| case.sluicegate();
    let shapes: [Shape; 15] = [
        ("200 columns", 5, many_columns, alone),
        (
            "100 kB rows",
            100,
            |rows| each(inserts(rows), |change, rng| change.row[NOTE] = noise(100_000, rng)),
            alone,
        ),
        ("500 tables", 2, many_tables, alone),
        ("One hot key", 1, hot_key, alone),
        ("One hot key, held behind a bad row", 5, held_key, all_held),
        ("Text keys, mixed", 2, text_keys, alone),
        ("No key and no index, 10% deletes", 5, no_key, alone),
        (
            "No key, an index, 10% deletes",
            2,
            |rows| no_key(rows).with("CREATE INDEX ON orders (id)", ""),
            alone,
        ),
        ("50% bad rows", 2, |rows| each(inserts(rows), spoil_half), alone),
        (
            "`transactional`, mixed",
            5,
            |rows| mixed(rows, 20, 10).with("", "apply: { mode: transactional }"),
            alone,
        ),
        ("Rules", 1, |rows| inserts(rows).with("", RULES), alone),
        ("10 ms to the database", 2, inserts, far_away),
        ("Two decoders", 1, |rows| inserts(rows).with("", "apply: { decoders: 2 }"), alone),
        ("Two members", 1, |rows| mixed(rows, 100, 0), two_members),
        ("Two members, 1% bad rows", 1, |rows| mixed(rows, 100, 0).spoilt(1, too_long), two_members),
    ];
    for (name, part, workload, run) in
        shapes.into_iter().filter(|(name, ..)| bench.wants(&format!("wide: {name}")))
    {
        let rows = bench.rows / part;
        let [(small, _), (large, limit)] = [rows / 4, rows].map(|rows| {
            let workload = workload(rows);
            let case = Case::new(&bench.postgres, &workload, Form::Json);
            (run(&case), case.first_limit)
        });
        let (rates, share) = (
            format!("{:.1}, {:.1}", small.rate / 1000.0, large.rate / 1000.0),
            100.0 * large.rate / limit.rate,
        );
        println!("| {name} | {rows} | {rates} | {share:.0}% | {}, {} |", small.peak_mib, large.peak_mib);
    }
}

fn each(mut workload: Workload, change: fn(&mut Change, &mut Rng)) -> Workload {
    let mut rng = Rng::with_seed(5);
    workload.initial.iter_mut().chain(&mut workload.changes).for_each(|one| change(one, &mut rng));
    workload
}

fn hot_key(rows: usize) -> Workload {
    each(inserts(rows), |change, _| {
        (change.op, change.row[0]) = (if change.row[0] == Number(0) { 'c' } else { 'u' }, Number(0))
    })
}

/// Only the insert lands.
fn held_key(rows: usize) -> Workload {
    let mut workload = hot_key(rows).with("", "errors: { stack: { later_changes: hold } }");
    too_long(&mut workload.changes[1], &Change::new(0, 'u', Vec::new()));
    workload.changes[1..].iter_mut().for_each(|change| change.is_bad = true);
    workload
}

fn all_held(case: &Case) -> Run {
    case.checked(case.task().apply(1, case.stream.records, 1, case.database))
}

fn two_members(case: &Case) -> Run {
    case.checked(case.task().apply(2, case.stream.records, case.workload.bad(), case.database))
}

fn spoil_half(change: &mut Change, rng: &mut Rng) {
    if rng.bool() {
        too_long(change, &change.clone());
        change.is_bad = true;
    }
}

fn many_columns(rows: usize) -> Workload {
    let columns = (0..200)
        .map(|number| (format!("c{number}"), if number % 2 == 0 { Kind::Long } else { Kind::Text }))
        .collect();
    let widen = |change: &mut Change, rng: &mut Rng| {
        change.row.truncate(1);
        change.row.extend(
            (1..200).map(|number| if number % 2 == 0 { Number(rng.i64(0..1000)) } else { noise(8, rng) }),
        );
    };
    Workload { tables: vec![Table { columns, ..orders("orders") }], ..each(inserts(rows), widen) }
}

fn many_tables(rows: usize) -> Workload {
    let tables = (0..500).map(|number| orders(&format!("orders_{number}"))).collect();
    Workload { tables, ..each(inserts(rows), |change, rng| change.table = rng.usize(..500)) }
}

fn text_keys(rows: usize) -> Workload {
    let mut workload = each(mixed(rows, 20, 10), |change, _| {
        change.row[0] = noise(32, &mut Rng::with_seed(change.row[0].number() as u64))
    });
    workload.tables[0].columns[0].1 = Kind::Text;
    workload
}

fn no_key(rows: usize) -> Workload {
    let mut workload = mixed(rows, 90, 10);
    workload.tables[0].has_key = false;
    workload
}

fn far_away(case: &Case) -> Run {
    let (url, listener) = (case.database.url(), TcpListener::bind("127.0.0.1:0").unwrap());
    let server = url.rsplit_once('@').unwrap().1.split('/').next().unwrap().to_owned();
    let task = Task::at(
        &url.replace(&server, &listener.local_addr().unwrap().to_string()),
        case.database,
        case.workload,
        &case.stream,
    );
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            delay(client.try_clone().unwrap(), server.try_clone().unwrap());
            delay(server, client);
        }
    });
    case.checked(task.apply(1, case.stream.records, 0, case.database))
}

/// By half the round trip.
fn delay(mut from: TcpStream, mut to: TcpStream) {
    let (send, on_the_way) = std::sync::mpsc::channel();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = send.send((Instant::now() + Duration::from_millis(5), buffer[..length].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in on_the_way {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&bytes);
        }
        _ = to.shutdown(std::net::Shutdown::Both);
    });
}
