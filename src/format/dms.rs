//! AWS Database Migration Service. By default it leaves out the columns that are NULL or empty.

use serde::Deserialize;

use super::envelope::{Envelope, Result, Rows, millis, word};
use super::json::{Members, Text};
use crate::model::{Cell, Change, Literals, Operation};

#[derive(Default)]
pub struct Dms;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "kebab-case")]
struct Message<'a> {
    data: Option<Members<'a>>,
    before_image: Option<Members<'a>>,
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "kebab-case")]
struct Metadata<'a> {
    record_type: Text<'a>,
    operation: Text<'a>,
    schema_name: Option<Text<'a>>,
    table_name: Option<Text<'a>>,
    timestamp: Option<Text<'a>>,
}

impl Envelope for Dms {
    const LITERALS: Literals = Literals { binary: None, is_utc: true, has_sets: false };

    fn read(&mut self, text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        let Message { data, before_image, metadata } = serde_json::from_str(text)?;
        let operation = match (&*metadata.record_type.0, &*metadata.operation.0) {
            ("data", "load") => Operation::Upsert,
            ("data", "insert") => Operation::Insert,
            ("data", "update") => Operation::Update,
            ("data", "delete") => Operation::Delete,
            ("control", "truncate-table") => Operation::Truncate,
            ("control", _) => return Ok(()),
            _ => return Err("has an `operation` that is none of load, insert, update and delete".into()),
        };
        let mut image =
            |members: Option<Members>| members.map(|members| rows.image(&members, Cell::Removed)).transpose();
        let images =
            if operation.removes() { [image(data)?, None] } else { [image(before_image)?, image(data)?] };
        let table = rows.table("", word(&metadata.schema_name), word(&metadata.table_name))?;
        let change = Change {
            is_amid_snapshot: operation == Operation::Upsert,
            ..rows.change(table, operation, images, &[])?
        };
        changes.push(rows.stamped(change, || (millis(word(&metadata.timestamp)), None)));
        Ok(())
    }
}
