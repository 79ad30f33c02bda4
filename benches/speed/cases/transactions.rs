//! Source transactions kept whole, on what Debezium streams from a running pgbench.

use std::time::Duration;

use crate::bench::{Bench, Case};
use crate::databases::{Database, Pgbench};
use crate::eventually;
use crate::measure::{Rounds, Run};
use crate::model::Workload;
use crate::peer::Peer;
use crate::stream::Stream;
use crate::wire::Form;
use crate::workloads::pgbench;

const CLIENTS: usize = 2;
const CHANGES_IN_EACH: usize = 4;

pub fn run(bench: &Bench) {
    if !bench.wants("Transactions") {
        return;
    }
    super::heading(&["Source transactions", "Rate", "Times the peer", "Reads with unequal sums", "MiB"]);
    let [source, target] = [(); 2].map(|()| Pgbench::new(bench.rows.div_ceil(100_000)));
    let workload = pgbench(0).with("", "apply: { mode: transactional }");
    let stream = capture(&source, &workload, bench.rows / CHANGES_IN_EACH);
    let case = Case::mirroring(&source, &target, &workload, stream);

    let ([mut ours, mut peer], mut reads) = (<[Rounds; 2]>::default(), [(0, 0); 2]);
    let mut note_reads = |side: usize| {
        let new = target.reads.take();
        reads[side] = (reads[side].0 + new.unequal, reads[side].1 + new.all);
    };
    for _ in 0..bench.rounds {
        ours.0.push(case.sluicegate());
        note_reads(0);
        peer.0.extend(bench.has_peer.then(|| bench.peer(&case)));
        note_reads(1);
    }
    kill_the_active_member(&case, &target);
    note_reads(0);

    let [(unequal, all), (peers_unequal, peers_all)] = reads;
    assert!(unequal == 0 && all > 0, "a reader has seen a part of a transaction");
    let times = if bench.has_peer { format!("{:.1}", ours.rate() / peer.rate()) } else { String::new() };
    println!("| Sluicegate | {ours} | {times} | {unequal} of {all} | {} |", ours.peak_mib());
    println!("| Peer | {peer} | | {peers_unequal} of {peers_all} | |");
}

fn capture(source: &Pgbench, workload: &Workload, transactions: usize) -> Stream {
    source.create(workload);
    source.fill(workload);
    let (mut stream, each) = (Stream::empty(&workload.tables, 4, Form::Json), transactions / CLIENTS);
    // In a JVM of its own, so that the sink's is compiled for the sink alone.
    let connect = Peer::start();
    connect.capture(&source.postgres, &stream);
    source.pgbench(&format!("--no-vacuum --protocol=prepared --client={CLIENTS} --transactions={each}"));
    eventually(|| {
        std::thread::sleep(Duration::from_secs(1));
        stream.has_transactions_of(CLIENTS * each, CHANGES_IN_EACH)
    });
    drop(connect);
    // It would keep the server's log for ever.
    let (slot, name) = ("FROM pg_replication_slots WHERE NOT active AND slot_name", &stream.prefix);
    eventually(|| {
        source
            .postgres
            .number(&format!("SELECT count(pg_drop_replication_slot(slot_name)) {slot} = '{name}'"))
            > 0
    });
    stream
}

/// It is not timed, since most of it is the wait for the group's session to end.
fn kill_the_active_member(case: &Case, target: &Pgbench) {
    let (task, transactions) = (case.task(), (case.stream.records / CHANGES_IN_EACH) as i64);
    let mut members = task.start_group(2);
    let reach = |count| {
        eventually(|| {
            target.watch();
            std::thread::sleep(Duration::from_millis(100));
            target.postgres.number("SELECT count(*) FROM pgbench_history") >= count
        })
    };
    reach(transactions / 3);
    members.retain(|member| member.done() == 0);
    assert_eq!(members.len(), 1);
    reach(transactions);
    assert!(members[0].done() > 0, "the first had finished");
    case.checked(Run::default());
}
