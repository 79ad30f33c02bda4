//! Sound rows: Sluicegate, the peer and the database's limit in turn.

use crate::bench::{Bench, Case};
use crate::databases::{Database, MongoDb, MySql, Sqlite};
use crate::measure::Rounds;
use crate::model::Workload;
use crate::wire::Form;
use crate::workloads::{inserts, mixed, pgbench};

type Work = fn(usize) -> Workload;

pub fn run(bench: &Bench) {
    super::heading(&[
        "Work",
        "Sluicegate",
        "Peer",
        "Limit",
        "Times the peer",
        "Of the limit",
        "CPU seconds, against the peer's",
        "MiB",
    ]);
    let mut bars = Vec::new();
    let mut contest = |name: String,
                       database: &dyn Fn() -> Option<Box<dyn Database>>,
                       workload: &dyn Fn(usize) -> Workload,
                       form| {
        if bench.wants(&name) {
            let (other, workload) = (database(), workload(bench.rows));
            let case = Case::new(other.as_deref().unwrap_or(&bench.postgres), &workload, form);
            bars.push((name.clone(), rounds(bench, &name, &case)));
        }
    };
    let works: [(_, Work); 3] =
        [("Inserts", inserts), ("Mixed", |rows| mixed(rows, 20, 10)), ("pgbench", pgbench)];
    for (name, workload) in works {
        for form in [Form::Json, Form::Avro] {
            contest(format!("{name}, {form:?}"), &|| None, &workload, form);
        }
    }
    contest("MySQL, Json".into(), &|| Some(Box::new(MySql::new())), &inserts, Form::Json);
    let by_id =
        |rows| inserts(rows).with("", "tables: { orders: { columns: { rename: { id: _id } }, key: [_id] } }");
    contest("MongoDB, Avro".into(), &|| Some(Box::new(MongoDb::new())), &by_id, Form::Avro);
    contest("SQLite, Avro".into(), &|| Some(Box::new(Sqlite::new())), &inserts, Form::Avro);
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/speed.svg"), chart(&bars)).unwrap();
}

fn rounds(bench: &Bench, name: &str, case: &Case) -> [Rounds; 3] {
    let has_peer =
        bench.has_peer && ["postgres", "mysql"].iter().any(|scheme| case.database.url().starts_with(scheme));
    let [mut ours, mut peer, mut limit] = <[Rounds; 3]>::default();
    for round in 0..bench.rounds {
        limit.0.push(if round == 0 { case.first_limit } else { case.limit() });
        ours.0.push(case.sluicegate());
        peer.0.extend(has_peer.then(|| bench.peer(case)));
    }
    let against =
        || (format!("{:.1}", ours.rate() / peer.rate()), format!(" against {:.1}", peer.cpu_seconds()));
    let ((times, cpu), share) = (has_peer.then(against).unwrap_or_default(), ours.percent_of(&limit));
    println!(
        "| {name} | {ours} | {peer} | {limit} | {times} | {share} | {:.1}{cpu} | {} |",
        ours.cpu_seconds(),
        ours.peak_mib()
    );
    [ours, peer, limit]
}

fn chart(groups: &[(String, [Rounds; 3])]) -> String {
    const SERIES: [(&str, &str); 3] =
        [("Sluicegate", "#1f6feb"), ("Debezium JDBC sink", "#d97706"), ("Database's limit", "#9ca3af")];
    let rates = |rounds: &[Rounds; 3]| {
        rounds.each_ref().map(|rounds| (!rounds.0.is_empty()).then(|| rounds.rate() / 1000.0))
    };
    let top = groups.iter().flat_map(|(_, rounds)| rates(rounds)).flatten().fold(1.0, f64::max);
    let chart = maud::html! {
        svg xmlns="http://www.w3.org/2000/svg" width="720" height=(40 + 54 * groups.len()) font-family="sans-serif" font-size="12" {
            rect width="100%" height="100%" fill="white" {}
            text x="8" y="20" { "1,000 records/s" }
            @for (index, (name, colour)) in SERIES.iter().enumerate() { text x=(130 + 150 * index) y="20" fill=(colour) font-weight="bold" { (name) } }
            @for (group, (name, rounds)) in groups.iter().enumerate() {
                text x="8" y=(60 + 54 * group) { (name) }
                @for (index, rate) in rates(rounds).iter().enumerate() {
                    @if let Some(rate) = rate {
                        @let (y, width) = (36 + 54 * group + 14 * index, (540.0 * rate / top).round());
                        rect x="130" y=(y) width=(width) height="12" fill=(SERIES[index].1) {}
                        text x=(134.0 + width) y=(y + 10) { (rate.round()) }
                    }
                }
            }
        }
    };
    chart.into_string()
}
