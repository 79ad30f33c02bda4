//! Maxwell's daemon. An update's `old` has only the columns that it changes.

use serde::Deserialize;

use super::envelope::{Envelope, Result, Rows, overlaid, word};
use super::json::{Members, Text};
use crate::model::{Binary, Cell, Change, Literals, Operation, Seat};

#[derive(Default)]
pub struct Maxwell;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Message<'a> {
    database: Text<'a>,
    table: Option<Text<'a>>,
    #[serde(rename = "type")]
    kind: Text<'a>,
    /// In seconds.
    ts: Option<i64>,
    xid: Option<i64>,
    #[serde(default)]
    commit: bool,
    data: Option<Members<'a>>,
    old: Option<Members<'a>>,
    #[serde(default)]
    primary_key_columns: Vec<Text<'a>>,
}

impl Envelope for Maxwell {
    const LITERALS: Literals = Literals { binary: Some(Binary::Base64), is_utc: true, has_sets: true };

    fn read(&mut self, text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        let Message { database, table, kind, ts, xid, commit, data, old, primary_key_columns } =
            serde_json::from_str(text)?;
        let operation = match &*kind.0 {
            "insert" => Operation::Insert,
            "bootstrap-insert" => Operation::Upsert,
            "update" => Operation::Update,
            "delete" => Operation::Delete,
            other if ["bootstrap-", "table-", "database-"].iter().any(|start| other.starts_with(start)) => {
                return Ok(());
            }
            _ => return Err("has a `type` that Maxwell does not".into()),
        };
        let data = data.ok_or("has no `data`")?;
        let mut image = |members: &Members| rows.image(members, Cell::Absent).map(Some);
        let images = match (operation, old) {
            (Operation::Delete, _) => [image(&data)?, None],
            (Operation::Update, Some(old)) => [image(&overlaid(&data, &old))?, image(&data)?],
            _ => [None, image(&data)?],
        };
        let table = rows.table(&database.0, "", word(&table))?;
        let change = rows.change(table, operation, images, &primary_key_columns)?;
        let seat =
            |xid: i64| Seat { id: itoa::Buffer::new().format(xid).into(), order: None, is_last: commit };
        changes.push(
            rows.stamped(Change { is_amid_snapshot: operation == Operation::Upsert, ..change }, || {
                (ts.map(|ts| ts.saturating_mul(1000)), xid.map(seat))
            }),
        );
        Ok(())
    }
}
