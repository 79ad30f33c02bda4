//! Sluicegate's speed against Debezium's JDBC sink and each database's own limit. `benches/run` starts it, and
//! `docs/performance.md` has the method.

mod bench;
mod cases;
mod databases;
mod measure;
mod model;
mod peer;
mod product;
#[path = "../../tests/suite/support/registry.rs"]
mod registry;
#[path = "../../tests/suite/support/spelling.rs"]
mod spelling;
mod stream;
mod wire;
mod workloads;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use cases::{bad_rows, contest, formats, recovery, service, transactions, wide};

/// As in the product, whose decoders are timed in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let bench = bench::Bench::new();
    println!("Rates are in 1,000 records/s: the median of {} rounds (slowest–fastest).", bench.rounds);
    [contest::run, transactions::run, bad_rows::run, service::run, recovery::run, wide::run, formats::run]
        .iter()
        .for_each(|run| run(&bench));
}

fn server(name: &str) -> String {
    std::env::var(format!("SLUICEGATE_TEST_{name}")).expect("the servers that benches/run starts")
}

fn unique_name() -> String {
    format!("b{:012x}", fastrand::u64(..1 << 48))
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(work)
}

#[track_caller]
fn eventually(mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}
