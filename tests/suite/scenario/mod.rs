//! Runs each file under `tests/scenarios` on each target at several batch sizes.
//! `tests/scenarios/README.md` describes the files. `SCENARIO=text` picks those whose title holds it.

mod play;
mod records;
mod rival;
mod script;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::database::Database;
use crate::support::memory::Memory;
use crate::support::sqlite::Sqlite;

const BATCH_SIZES: &[u64] = &[1, 2, 3, 10_000];
/// Each play on a server costs a schema and a ledger.
#[cfg(feature = "servers")]
pub const BATCH_SIZES_ON_A_SERVER: &[u64] = &[2, 10_000];
/// A scenario may need only what some target can do, so that none is passed over everywhere.
const NEEDS: &[&str] = &[
    "postgres",
    "mysql",
    "mongodb",
    "refuses-nulls",
    "ddl",
    "widening",
    "deferred-foreign-keys",
    "deferred-unique",
    "foreign-keys",
    "generated-columns",
    "stores-nul",
    "refuses-nul",
    "identity-columns",
    "short-names",
];

pub fn run_all<D: Database>(batch_sizes: &[u64], new_database: impl Fn() -> D) {
    let (wanted, abilities) = (std::env::var("SCENARIO").unwrap_or_default(), new_database().abilities());
    let (mut played, mut failed) = (0, Vec::new());
    for script in script::all().iter().filter(|script| script.title.contains(&wanted)) {
        assert!(script.needs.iter().all(|need| NEEDS.contains(&&**need)), "{}: unknown need", script.title);
        if !script.needs.iter().all(|need| abilities.contains(&&**need)) {
            continue;
        }
        let sizes = if script.sets_batch_size() {
            vec![None]
        } else {
            batch_sizes.iter().copied().map(Some).collect()
        };
        played += 1;
        let fails = |size: &Option<u64>| {
            catch_unwind(AssertUnwindSafe(|| play::play(script, &mut new_database(), *size))).is_err()
        };
        failed.extend(
            sizes.into_iter().find(fails).map(|size| format!("{}, in batches of {size:?}", script.title)),
        );
    }
    assert!(played > 0, "no scenario was played");
    assert!(failed.is_empty(), "{} of {played} scenarios failed:\n{}", failed.len(), failed.join("\n"));
}

#[test]
fn scenarios_in_memory() {
    run_all(BATCH_SIZES, Memory::default);
}

#[test]
fn scenarios_on_sqlite() {
    run_all(BATCH_SIZES, Sqlite::new);
}
