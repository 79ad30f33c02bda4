//! Sluicegate's speed from Kafka into PostgreSQL, as ratios within one run. `docs/performance.md` has the method.

mod orders;
mod rig;

use orders::{CUSTOMERS, Form, TABLE, envelope, inserts, key, orders};
use rig::{Rig, Timing};

const PARTITIONS: i32 = 4;
const FORMS: [Form; 2] = [Form::Schema, Form::Plain];

/// Prints a line about the rounds, which must all end with the same rows, and returns their median rate.
fn report(label: &str, rows: u64, mut rounds: Vec<Timing>, digest: &str, compared_to: Option<f64>) -> f64 {
    assert!(rounds.iter().all(|round| round.digest == digest), "{label}: the rows differ");
    rounds.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let [fastest, median, slowest] =
        [0, rounds.len() / 2, rounds.len() - 1].map(|round| rows as f64 / rounds[round].seconds / 1000.0);
    let (peak, share) =
        (rounds.iter().map(|round| round.peak_mib).max().unwrap(), median / compared_to.unwrap_or(median));
    println!("{label:28} {median:4.0} ({slowest:.0} to {fastest:.0}) {:4.0}% {peak:4} MiB", 100.0 * share);
    median
}

fn copy(rig: &mut Rig, rows: u64) -> Timing {
    let lines: String = orders(rows).map(|order| order.line).collect();
    std::fs::write(rig.folder.path().join("rows.tsv"), lines).unwrap();
    rig.reset(TABLE, "none");
    rig.time(rig.psql(r"\copy orders FROM rows.tsv"))
}

/// A backlog of inserts against COPY. Returns the clean rate of each form.
async fn backlog(rig: &mut Rig, rows: u64, rounds: u64) -> Vec<f64> {
    let (mut copies, mut runs) = (Vec::new(), Vec::new());
    for form in FORMS {
        runs.push((form, rig.topic(PARTITIONS, inserts(rows, form)).await, Vec::new()));
    }
    for _ in 0..rounds {
        copies.push(copy(rig, rows));
        for (_, topic, timings) in &mut runs {
            rig.reset(TABLE, topic);
            timings.push(rig.time_run());
        }
    }
    let digest = copies[0].digest.clone();
    let limit = Some(report("psql COPY", rows, copies, &digest, None));
    runs.into_iter()
        .map(|(form, _, timings)| report(&format!("backlog, {form:?}"), rows, timings, &digest, limit))
        .collect()
}

/// Every row is rejected, the column is widened, and all are replayed: against the clean rate.
async fn replay(rig: &mut Rig, rows: u64, rounds: u64, clean_rates: Vec<f64>) {
    let digest = copy(rig, rows).digest;
    for (form, clean_rate) in FORMS.into_iter().zip(clean_rates) {
        let (topic, mut timings) = (rig.topic(PARTITIONS, inserts(rows, form)).await, Vec::new());
        for _ in 0..rounds {
            rig.reset(&TABLE.replace("note text", "note varchar(10)"), &topic);
            assert!(rig.time_run().digest.starts_with("0 "));
            rig.query("ALTER TABLE orders ALTER note TYPE text; CHECKPOINT");
            timings.push(rig.time(rig.sluicegate(&["exceptions", "replay"])));
        }
        report(&format!("replay, {form:?}"), rows, timings, &digest, Some(clean_rate));
    }
}

/// A child's snapshot wholly before its parent's, against the right order. One partition forces the order.
async fn wrong_order(rig: &mut Rig, rows: u64, rounds: u64) {
    let child = TABLE.replace("customer_id integer", "customer_id integer REFERENCES customers");
    let tables = format!("CREATE TABLE customers (id integer PRIMARY KEY); {child}");
    let parents = || (0..CUSTOMERS).map(|id| (key(id), envelope("customers", "r", id, &key(id))));
    let children =
        || orders(rows).map(|order| (key(order.id), envelope("orders", "r", order.id, &order.image)));
    let topics =
        [rig.topic(1, parents().chain(children())).await, rig.topic(1, children().chain(parents())).await];
    let (digest, mut timings) = (copy(rig, rows).digest, [Vec::new(), Vec::new()]);
    for _ in 0..rounds {
        for (topic, timings) in topics.iter().zip(&mut timings) {
            rig.reset(&tables, topic);
            timings.push(rig.time_run());
            assert_eq!(rig.query("SELECT count(*) FROM sluicegate_parked"), "0");
        }
    }
    let [right, wrong] = timings;
    let right = report("parents first", rows + CUSTOMERS, right, &digest, None);
    report("children first", rows + CUSTOMERS, wrong, &digest, Some(right));
}

#[tokio::main]
async fn main() {
    let setting =
        |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse::<u64>().unwrap());
    let (rows, rounds, mut rig) = (setting("ROWS", 1_000_000), setting("ROUNDS", 3), Rig::new());
    println!("1,000 rows/s: the median of {rounds} rounds (slowest to fastest), the ratio, and peak memory");
    let clean_rates = backlog(&mut rig, rows, rounds).await;
    replay(&mut rig, rows / 10, rounds, clean_rates).await;
    wrong_order(&mut rig, rows, rounds).await;
    // A profiler needs the topics.
    if std::env::var_os("KEEP").is_none() {
        rig.clean_up().await;
    }
}
