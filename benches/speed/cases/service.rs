//! A member as a service: latency, memory on a long backlog, start-up and idling.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::measure::Run;
use crate::model::Change;
use crate::product::Task;
use crate::stream::Stream;
use crate::wire::Form;
use crate::workloads::{inserts, new_orders, too_long};
use crate::{eventually, measure};

const A_SECOND: usize = 5000;

pub fn run(bench: &Bench) {
    super::heading(&["As a service", "Each round"]);
    let each_round =
        |round: &dyn Fn() -> String| Vec::from_iter((0..bench.rounds).map(|_| round())).join("; ");
    if bench.wants("latency") {
        println!("| From produce to visible, at 5,000 records/s | {} |", each_round(&|| latency(bench)));
    }
    if bench.wants("idle") {
        println!(
            "| From the process's start to its first commit, and then idle | {} |",
            each_round(&|| start_and_idle(bench))
        );
    }
    for (rows, has_bad) in
        [false, true].into_iter().flat_map(|has_bad| [1, 10].map(|times| (times * bench.rows, has_bad)))
    {
        if bench.wants("memory") {
            let (run, kind) = (backlog(bench, rows, has_bad), if has_bad { ", 1% of them bad" } else { "" });
            println!(
                "| Peak memory on a backlog of {rows}{kind} | {} MiB, at {:.0},000 records/s |",
                run.peak_mib,
                run.rate / 1000.0
            );
        }
    }
}

/// With bad rows, the member also publishes their letters.
fn backlog(bench: &Bench, rows: usize, has_bad: bool) -> Run {
    let (workload, bad) = (inserts(0), if has_bad { rows / 100 } else { 0 });
    let changes = new_orders(rows).zip(1..).map(|(mut change, number)| {
        if has_bad && number % 100 == 0 {
            too_long(&mut change, &Change::new(0, 'c', Vec::new()));
        }
        change
    });
    let stream = Stream::of(&workload, changes, Form::Json);
    let run = Task::new(&bench.postgres, &workload, &stream).apply(1, rows, bad, &bench.postgres);
    assert_eq!(bench.postgres.number("SELECT count(*) FROM orders"), (rows - bad) as i64);
    run
}

/// With one partition, the highest id that is visible tells all that are.
fn latency(bench: &Bench) -> String {
    let (workload, count, sent) = (inserts(0), 8 * A_SECOND, Mutex::new(Vec::new()));
    let mut stream = Stream::empty(&workload.tables, 1, Form::Json);
    let task = Task::new(&bench.postgres, &workload, &stream);
    let (_member, mut waits) = (task.start(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let began = Instant::now();
            let paced = new_orders(count).enumerate().map(|(number, change)| {
                std::thread::sleep(
                    (Duration::from_secs(1) * number as u32 / A_SECOND as u32)
                        .saturating_sub(began.elapsed()),
                );
                sent.lock().unwrap().push(Instant::now());
                change
            });
            stream.produce(&workload.tables, paced, 1);
        });
        while waits.len() < count {
            let visible = bench.postgres.number("SELECT coalesce(max(id) + 1, 0) FROM orders") as usize;
            waits.extend(sent.lock().unwrap()[waits.len()..visible].iter().map(Instant::elapsed));
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    // The first seconds hold the member's start.
    let waits = &mut waits[3 * A_SECOND..];
    waits.sort();
    format!(
        "median {} ms, p99 {} ms",
        waits[waits.len() / 2].as_millis(),
        waits[waits.len() * 99 / 100].as_millis()
    )
}

fn start_and_idle(bench: &Bench) -> String {
    const REST: Duration = Duration::from_secs(8);
    let workload = inserts(100);
    let stream = Stream::of(&workload, &workload.changes, Form::Json);
    let (task, began) = (Task::new(&bench.postgres, &workload, &stream), Instant::now());
    let member = task.start();
    eventually(|| bench.postgres.number("SELECT count(*) FROM orders") > 0);
    let start = began.elapsed().as_secs_f64();
    std::thread::sleep(REST / 4);
    let before = measure::cpu_seconds(member.process.id());
    std::thread::sleep(REST);
    format!(
        "{start:.2} s, {:.1}% of a core",
        100.0 * (measure::cpu_seconds(member.process.id()) - before) / REST.as_secs_f64()
    )
}
