//! Debezium's transaction metadata: the block in each change, and the records of the transaction topic.

use bytestring::ByteString;
use serde::Deserialize;

use crate::format::json::Text;
use crate::model::{Boundary, Cell, Image, Seat};

pub fn seat(block: &str) -> Option<Seat> {
    #[derive(Deserialize)]
    struct Block<'a> {
        #[serde(borrow)]
        id: Text<'a>,
        total_order: Option<u64>,
    }
    let Block { id, total_order } = serde_json::from_str(block).ok()?;
    Some(Seat { id: steady_part(&id.0), order: total_order, is_last: false })
}

pub fn boundary(record: &Image) -> Option<Box<Boundary>> {
    #[derive(Deserialize)]
    struct Count {
        data_collection: String,
        event_count: u64,
    }
    let cell = |name: &str| {
        record.shape.fields.iter().position(|field| field.name == name).map(|index| &record.cells[index])
    };
    let count = |cell: &Cell| {
        serde_json::from_str(cell.as_str()?)
            .ok()
            .map(|count: Count| (count.data_collection, count.event_count))
    };
    let counts = match (cell("status")?.as_str()?, cell("data_collections")) {
        ("BEGIN", _) => None,
        (_, Some(Cell::Array(tables))) => Some(tables.iter().map(count).collect::<Option<_>>()?),
        _ => Some(Vec::new()),
    };
    Some(
        Boundary {
            id: steady_part(cell("id")?.as_str()?),
            time: cell("ts_ms").and_then(Cell::as_int),
            counts,
        }
        .into(),
    )
}

/// PostgreSQL's ids are `txid:lsn`, with another position in each record. MySQL's GTIDs have a colon too, and stay whole.
fn steady_part(id: &str) -> ByteString {
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    id.split_once(':')
        .filter(|(txid, lsn)| is_number(txid) && is_number(lsn))
        .map_or(id, |(txid, _)| txid)
        .into()
}
