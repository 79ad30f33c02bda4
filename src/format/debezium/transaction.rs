//! Debezium's transaction metadata: the block in each change, and the records of the transaction topic.

use serde::Deserialize;
use serde::de::IgnoredAny;
use smol_str::SmolStr;

use crate::format::json::Text;
use crate::model::{Boundary, Seat};

pub fn seat(block: &str) -> Option<Seat> {
    #[derive(Deserialize)]
    struct Block<'a> {
        #[serde(borrow)]
        id: Text<'a>,
        total_order: Option<u64>,
    }
    let Block { id, total_order } = block.starts_with('{').then(|| serde_json::from_str(block).ok())??;
    Some(Seat { id: steady_part(&id.0), order: total_order, is_last: false })
}

pub fn boundary(json: &str) -> Option<Box<Boundary>> {
    #[derive(Deserialize)]
    #[serde(bound(deserialize = "'de: 'a"))]
    struct Sent<'a> {
        status: Status,
        /// Without it, this is a row that happens to have such columns.
        #[serde(rename = "event_count")]
        _count: IgnoredAny,
        id: Text<'a>,
        ts_ms: Option<i64>,
        data_collections: Option<Vec<Count>>,
    }
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "UPPERCASE")]
    enum Status {
        Begin,
        End,
    }
    #[derive(Deserialize)]
    struct Count {
        data_collection: SmolStr,
        event_count: u64,
    }
    let Sent { status, id, ts_ms, data_collections, .. } = serde_json::from_str(json).ok()?;
    let counts = data_collections
        .unwrap_or_default()
        .into_iter()
        .map(|count| (count.data_collection, count.event_count));
    Some(
        Boundary {
            id: steady_part(&id.0),
            time: ts_ms,
            counts: (status == Status::End).then(|| counts.collect()),
        }
        .into(),
    )
}

/// PostgreSQL's ids are `txid:lsn`, with another position in each record. MySQL's GTIDs have a colon too, and stay whole.
fn steady_part(id: &str) -> SmolStr {
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    id.split_once(':')
        .filter(|(txid, lsn)| is_number(txid) && is_number(lsn))
        .map_or(id, |(txid, _)| txid)
        .into()
}
