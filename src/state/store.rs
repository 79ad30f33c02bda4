//! The trees in sled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use crate::model::{Counts, Event, Failure, HoldKind, Standing};

pub struct Store {
    /// From table, run and writer to that writer's totals.
    counts: sled::Tree,
    /// From table to the kind of its hold.
    holds: sled::Tree,
    _store: sled::Db,
}

type CountsKey = (String, i64, String);

impl Store {
    /// A store that cannot be read whole is set aside, and a new one takes its place.
    pub fn open(path: &Path) -> Result<Self> {
        // The lock of a member that this process has just ended takes a moment to go.
        let is_locked = || std::fs::File::open(path.join("db")).is_ok_and(|file| file.try_lock().is_err());
        (0..100)
            .take_while(|_| is_locked())
            .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(50)));
        // sled can panic on a file that has been cut short.
        if let Ok(Ok(state)) = std::panic::catch_unwind(|| Self::read(path)) {
            return Ok(state);
        }
        let aside = path.with_extension("damaged");
        tracing::warn!("the state in {} is damaged: setting it aside and building it again", path.display());
        _ = std::fs::remove_dir_all(&aside).or_else(|_| std::fs::remove_file(&aside));
        std::fs::rename(path, aside).map_err(failure)?;
        Self::read(path)
    }

    fn read(path: &Path) -> Result<Self> {
        let config = sled::Config::new().path(path).cache_capacity(4 << 20).flush_every_ms(Some(5000));
        let store = config.open().map_err(failure)?;
        let [counts, holds] = ["counts", "holds"].map(|name| store.open_tree(name).map_err(failure));
        let state = Self { counts: counts?, holds: holds?, _store: store };
        entries::<CountsKey, Counts>(&state.counts)?;
        entries::<String, HoldKind>(&state.holds)?;
        Ok(state)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        for (table, counts) in &event.counts {
            let key = encode(&(table, event.run, format!("{}/{}", event.member, event.part)));
            let known = |old: Option<&[u8]>| old.and_then(|old| decode(old).ok()).unwrap_or_default();
            self.counts
                .update_and_fetch(key, |old| Some(encode(&counts.max(known(old)))))
                .map_err(failure)?;
        }
        Ok(())
    }

    pub fn align(&self, standing: &Standing) -> Result<()> {
        self.holds.clear().map_err(failure)?;
        for (table, hold) in &standing.holds {
            self.holds.insert(encode(table), encode(&hold.kind)).map_err(failure)?;
        }
        for (key, _) in entries::<CountsKey, Counts>(&self.counts)? {
            if key.1 < standing.run_of(&key.0) {
                self.counts.remove(encode(&key)).map_err(failure)?;
            }
        }
        Ok(())
    }

    pub fn held(&self) -> Result<BTreeSet<String>> {
        Ok(entries::<String, HoldKind>(&self.holds)?.into_iter().map(|(table, _)| table).collect())
    }

    pub fn counts(&self, standing: &Standing) -> Result<BTreeMap<String, Counts>> {
        let mut totals = BTreeMap::<_, Counts>::new();
        for ((table, run, _), counts) in entries::<CountsKey, Counts>(&self.counts)? {
            if run == standing.run_of(&table) {
                *totals.entry(table).or_default() += counts;
            }
        }
        Ok(totals)
    }
}

fn entries<K: DeserializeOwned, V: DeserializeOwned>(tree: &sled::Tree) -> Result<Vec<(K, V)>> {
    let read = |(key, value): (sled::IVec, sled::IVec)| Ok((decode(&key)?, decode(&value)?));
    tree.iter().map(|entry| read(entry.map_err(failure)?)).collect()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(failure)
}

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::Outage(format!("cannot use the state folder: {error}"))
}
