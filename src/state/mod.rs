//! This run's error counts and held tables for the whole group, in sled: what each batch consults.
//! All of it can be had again from the ledger and the control topic.

mod folder;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use folder::Folder;

use crate::model::{Counts, Event, Failure, Standing};
use store::Store;

type Result<T> = std::result::Result<T, Failure>;

const REOPEN_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct State(Arc<Mutex<Keeper>>);

/// After one failed write, as on a full disk, sled refuses everything until it is opened again.
struct Keeper {
    path: PathBuf,
    store: std::result::Result<Store, (String, Instant)>,
    standing: Standing,
    reopenings: u64,
}

impl State {
    pub fn open(folder: &Folder) -> Result<Self> {
        let path = folder.path().join("sled");
        let store = Ok(Store::open(&path)?);
        Ok(Self(Mutex::new(Keeper { path, store, standing: Standing::default(), reopenings: 0 }).into()))
    }

    /// Takes in a writer's totals. They only grow, so an event may come twice or late.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.with(|store| store.record(event))
    }

    /// Takes the holds from the ledger, which decides them, and forgets the counts of earlier runs.
    pub fn align(&self, standing: &Standing) -> Result<()> {
        self.0.lock().expect("never poisoned").standing = standing.clone();
        self.with(|store| store.align(standing))
    }

    pub fn held(&self) -> Result<BTreeSet<String>> {
        self.with(Store::held)
    }

    /// The group's counts in the current run, by table.
    pub fn counts(&self, standing: &Standing) -> Result<BTreeMap<String, Counts>> {
        self.with(|store| store.counts(standing))
    }

    /// Each may have lost counts.
    pub fn reopenings(&self) -> u64 {
        self.0.lock().expect("never poisoned").reopenings
    }

    fn with<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let keeper = &mut *self.0.lock().expect("never poisoned");
        let done = match &keeper.store {
            Ok(store) => work(store),
            Err((why, since)) if since.elapsed() < REOPEN_EVERY => return Err(Failure::Outage(why.clone())),
            Err(_) => Store::open(&keeper.path).and_then(|store| {
                store.align(&keeper.standing)?;
                let done = work(&store);
                (keeper.store, keeper.reopenings) = (Ok(store), keeper.reopenings + 1);
                done
            }),
        };
        done.inspect_err(|failure| keeper.store = Err((failure.to_string(), Instant::now())))
    }
}
