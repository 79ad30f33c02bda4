//! Avro in Confluent's framing: a zero byte, the schema's id in the registry, and the data.

mod plan;
mod read;

use std::sync::Arc;

use bytes::{Buf, Bytes};
use foldhash::HashMap;

pub use plan::{Node, Plan};
pub use read::Reader;

use super::Unreadable;
use crate::model::Failure;

/// Where schemas come from. Its calls block.
pub trait Registry: Send + Sync {
    /// The schemas that it refers to, each after those that it needs, and then its own.
    /// The inner error says why this id leads to no Avro schema.
    fn schemas(&self, id: u32) -> Result<Result<Arc<[String]>, String>, Failure>;
}

type Opened = Result<(Arc<Plan>, Bytes), Unreadable>;

pub struct Plans {
    registry: Option<Arc<dyn Registry>>,
    /// An error continues "the schema, which ...".
    known: HashMap<u32, Result<Arc<Plan>, String>>,
}

impl Plans {
    pub fn new(registry: Option<Arc<dyn Registry>>) -> Self {
        Self { registry, known: HashMap::default() }
    }

    /// The plan and the data, if the bytes are Avro and not JSON.
    pub fn open(&mut self, bytes: &Bytes) -> Result<Option<Opened>, Failure> {
        if bytes.first() != Some(&0) {
            return Ok(None);
        }
        let mut data = bytes.slice(1..);
        let named = |id, plan: Result<_, String>| {
            plan.map_err(|why| Unreadable(format!("names the schema {id}, which {why}")))
        };
        let plan = match (data.try_get_u32(), &self.registry) {
            (Ok(id), _) if let Some(plan) = self.known.get(&id) => named(id, plan.clone()),
            (Err(_), _) => Err("starts with a zero byte, as Avro does, and is too short to be that".into()),
            (_, None) => {
                Err("starts with a zero byte, as Avro does, and the topology has no `source.schema_registry`"
                    .into())
            }
            (Ok(id), Some(registry)) => {
                let plan = |schemas: Arc<[String]>| {
                    self.known.entry(id).or_insert(Plan::new(&schemas).map(Arc::new)).clone()
                };
                named(id, registry.schemas(id)?.and_then(plan))
            }
        };
        Ok(Some(plan.map(|plan| (plan, data))))
    }
}
