//! Where records come from. Every source can be read again from any position that it still holds.

mod dump;
mod dump_line;
mod kafka;
mod registry;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

pub use dump::Dump;
pub use kafka::KafkaSource;
pub use registry::SchemaRegistry;
pub use settings::{SourceSettings, Start};

use crate::format::Decoder;
use crate::kafka::{Polled, Result};
use crate::ledger::{Cursors, Log};
use crate::model::{Extent, Partition};

pub type Extents = BTreeMap<Partition, Extent>;

/// Its calls block.
pub trait Source: Send + Sync {
    fn log(&self) -> Log;

    /// Every partition that there is to read.
    fn partitions(&self) -> Result<Vec<Partition>>;

    fn extents(&self, partitions: &[Partition]) -> Result<Extents>;

    /// The gap that reading from these cursors would leave, if there is one. The extents must have been read before them.
    fn verify(&self, cursors: &Cursors, extents: &Extents) -> Result<Option<String>>;

    /// Fails as `Stale` if what has just been read may be from other topics than these.
    fn confirm(&self, extents: &Extents) -> Result<()>;

    fn open(&self, from: &BTreeMap<Partition, i64>) -> Result<Box<dyn Feed>>;
}

pub trait Feed: Send {
    fn poll(&mut self, wait: Duration, decoder: &Decoder) -> Result<Polled>;

    /// A dump has one order, and cannot.
    fn set_paused(&mut self, _: &Partition, _is_paused: bool) -> Result<()> {
        Ok(())
    }
}
