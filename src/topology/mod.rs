//! The topology file: parsed, and then resolved into a type that holds no contradictions.

mod document;
mod node;
mod read;
mod resolve;
mod schema;
mod variables;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::apply::Rulebook;
use crate::kafka::{KafkaSettings, OwnTopics, Subscription};
use crate::ledger::Ledger;
use crate::pipeline::replay::Replay;
use crate::source::{SchemaRegistry, Start};
use crate::target::{Address, Connector};
use document::Document;

pub use document::Problem;
pub use schema::json_schema;

#[derive(Clone)]
pub struct Topology {
    pub name: String,
    /// `None` for a topology that only reads dumps.
    pub kafka: Option<KafkaSettings>,
    pub registry: Option<Arc<SchemaRegistry>>,
    pub subscription: Subscription,
    pub start: Option<Start>,
    pub own_topics: OwnTopics,
    pub address: Address,
    pub connector: Arc<dyn Connector>,
    pub ledger: Ledger,
    pub rulebook: Arc<Rulebook>,
    pub state_dir: PathBuf,
    pub error_file: Option<PathBuf>,
    pub listen: SocketAddr,
    pub console_token: Option<String>,
    /// Differs between members whose settings do.
    pub fingerprint: String,
}

impl Topology {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Self::resolve(Document::load(path))
    }

    /// As if it were a file in the folder.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Problems> {
        Self::resolve(Document::parse(&folder.join("topology"), Ok(text.into())))
    }

    fn resolve((mut document, file): (Document, Option<resolve::File>)) -> Result<Self, Problems> {
        let topology = file.and_then(|file| resolve::resolve(file, &mut document));
        document.problems.sort();
        document.problems.dedup();
        topology.filter(|_| document.problems.is_empty()).ok_or(Problems(document.problems))
    }

    pub fn replay(&self) -> Replay<'_> {
        let (topics, corrections) = (self.kafka.as_ref().map(|_| &self.own_topics), Default::default());
        Replay {
            task: &self.name,
            rulebook: &self.rulebook,
            ledger: &self.ledger,
            topics,
            corrections,
            is_dry_run: false,
            progress: None,
        }
    }

    /// Where commands announce what they do.
    pub fn control_topic(&self) -> Option<&str> {
        self.kafka.as_ref().map(|_| &*self.own_topics.control)
    }
}

#[derive(Debug, thiserror::Error)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}
