//! Whole commands, start-up included: a backlog against psql, replays, catching up, and records in the wrong order.

use std::process::Command;
use std::time::Instant;

use crate::bench::{Bench, Case};
use crate::databases::Database;
use crate::measure::{Rounds, Run};
use crate::model::{Change, Kind, Table, Value::Number};
use crate::product::Task;
use crate::stream::Stream;
use crate::wire::Form;
use crate::workloads::{CUSTOMERS, inserts};

const UNTIL_IDLE: &[&str] = &["run", "--until-idle"];
const NARROW: &str = "ALTER TABLE orders ALTER note TYPE varchar(10)";
const WIDEN: &str = "ALTER TABLE orders ALTER note TYPE text; CHECKPOINT";

fn timed(task: &Task, arguments: &[&str], records: usize) -> Run {
    let (seconds, peak_mib) = task.time(arguments);
    Run { rate: records as f64 / seconds, peak_mib, ..Run::default() }
}

fn line(name: &str, rounds: &Rounds, other: (&Rounds, &str)) {
    println!("| {name} | {rounds} | {} of {} | {} |", rounds.percent_of(other.0), other.1, rounds.peak_mib());
}

pub fn run(bench: &Bench) {
    super::heading(&["Whole command", "Rate", "Ratio", "MiB"]);
    if bench.wants("commands") {
        commands(bench);
    }
    if bench.wants("wrong order") {
        wrong_order(bench);
    }
}

fn commands(bench: &Bench) {
    let (postgres, rows, workload, tenth) =
        (&bench.postgres, bench.rows, inserts(bench.rows), inserts(bench.rows / 10));
    let (case, small) = (Case::new(postgres, &workload, Form::Json), Case::new(postgres, &tenth, Form::Json));
    let avro = Case::new(postgres, &workload, Form::Avro);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        String::from_iter(
            workload.changes.iter().map(|change| workload.tables[0].texts(&change.row).join("\t") + "\n"),
        ),
    )
    .unwrap();
    let all_rejected = |case: &Case| {
        let task = case.task();
        postgres.execute(NARROW);
        task.time(UNTIL_IDLE);
        postgres.execute(WIDEN);
        task
    };
    let [mut psql, mut backlog, mut of_avro, mut replay, mut catch_up] = <[Rounds; 5]>::default();
    for _ in 0..bench.rounds {
        case.task();
        let (copy, began) = (format!(r"\copy orders FROM {}", file.path().display()), Instant::now());
        Command::new("psql")
            .args(["--no-psqlrc", "--quiet", "--command", &copy, &postgres.url])
            .status()
            .unwrap();
        psql.0
            .push(case.checked(Run { rate: rows as f64 / began.elapsed().as_secs_f64(), ..Run::default() }));
        backlog.0.push(case.checked(timed(&case.task(), UNTIL_IDLE, rows)));
        of_avro.0.push(avro.checked(timed(&avro.task(), UNTIL_IDLE, rows)));
        replay.0.push(small.checked(timed(&all_rejected(&small), &["exceptions", "replay"], rows / 10)));

        let task = case.task();
        postgres.execute("ALTER TABLE orders RENAME TO away");
        task.time(UNTIL_IDLE);
        postgres.execute("ALTER TABLE away RENAME TO orders");
        catch_up.0.push(case.checked(timed(&task, UNTIL_IDLE, rows)));
    }
    println!("| `psql`'s COPY | {psql} | | |");
    line("`run --until-idle`", &backlog, (&psql, "COPY"));
    line("The same with Avro", &of_avro, (&psql, "COPY"));
    line("A suspended table catches up", &catch_up, (&backlog, "`run`"));
    line("`exceptions replay` of a tenth", &replay, (&backlog, "`run`"));
    let mut task = all_rejected(&case);
    let time = |task: &Task, words: &str| {
        let (seconds, peak_mib) = task.time(&Vec::from_iter(words.split(' ')));
        println!("| `{words}`, all rows open | | {seconds:.1} s | {peak_mib} |");
    };
    for words in ["status", "exceptions list", "exceptions list --json", "exceptions replay"] {
        time(&task, words);
    }
    case.checked(Run::default());
    task = all_rejected(&case);
    time(&task, "exceptions discard --table orders --yes");
    assert_eq!(postgres.number("SELECT count(*) FROM sluicegate_parked"), 0);
}

/// A child's snapshot wholly before its parent's. One partition forces the order.
fn wrong_order(bench: &Bench) {
    let mut workload =
        inserts(bench.rows).with("ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers", "");
    workload.tables.push(Table::new("customers", &[("id", Kind::Int)]));
    workload.changes.iter_mut().for_each(|change| change.op = 'r');
    let parents = Vec::from_iter((0..CUSTOMERS).map(|id| Change::new(1, 'r', vec![Number(id)])));
    let streams = [[&parents, &workload.changes], [&workload.changes, &parents]].map(|parts| {
        let mut stream = Stream::empty(&workload.tables[..1], 1, Form::Json);
        stream.produce(&workload.tables, parts.into_iter().flatten(), 50);
        stream
    });
    let (mut timings, mut digests) = (<[Rounds; 2]>::default(), Vec::new());
    for _ in 0..bench.rounds {
        for (stream, rounds) in streams.iter().zip(&mut timings) {
            rounds.0.push(timed(&Task::new(&bench.postgres, &workload, stream), UNTIL_IDLE, stream.records));
            assert_eq!(bench.postgres.number("SELECT count(*) FROM orders"), bench.rows as i64);
            digests.push(bench.postgres.digest(&workload));
        }
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]));
    println!("| Snapshot, parents first | {} | | {} |", timings[0], timings[0].peak_mib());
    line("Snapshot, children first", &timings[1], (&timings[0], "parents first"));
}
