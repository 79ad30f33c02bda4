//! What the tests share: databases, records, and ways to run a task.

pub mod database;
pub mod heap;
pub mod memory;
pub mod records;
pub mod registry;
pub mod spelling;
pub mod sqlite;
pub mod table;
pub mod task;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work)
}

/// A name that no other test has, in this run or an earlier one against the same servers.
pub fn unique_name() -> String {
    format!("t{:012x}", fastrand::Rng::new().u64(..1 << 48) ^ u64::from(std::process::id()))
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
