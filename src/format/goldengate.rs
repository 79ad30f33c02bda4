//! Oracle GoldenGate's JSON formatter. An update may have only the columns that it changes.

use serde::Deserialize;

use super::envelope::{Envelope, Result, Rows, millis, overlaid, word};
use super::json::{Members, Text};
use crate::model::{Binary, Cell, Change, Literals, Operation};

#[derive(Default)]
pub struct GoldenGate;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Message<'a> {
    table: Text<'a>,
    op_type: Text<'a>,
    op_ts: Option<Text<'a>>,
    #[serde(default)]
    primary_keys: Vec<Text<'a>>,
    before: Option<Members<'a>>,
    after: Option<Members<'a>>,
}

impl Envelope for GoldenGate {
    const LITERALS: Literals = Literals { binary: Some(Binary::Base64), is_utc: false, has_sets: false };

    fn read(&mut self, text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        let Message { table, op_type, op_ts, primary_keys, before, after } = serde_json::from_str(text)?;
        let (operation, others) = match &*op_type.0 {
            "I" => (Operation::Insert, Cell::Absent),
            "U" => (Operation::Update, Cell::Unchanged),
            "D" => (Operation::Delete, Cell::Absent),
            "T" => (Operation::Truncate, Cell::Absent),
            _ => return Err("has an `op_type` that is none of I, U, D and T".into()),
        };
        // What only the before image has, such as the key, has not changed.
        let after = after
            .map(|after| before.as_ref().map_or(Members(after.0.clone()), |before| overlaid(before, &after)));
        let mut image = |members: Option<Members>, others| {
            members.map(|members| rows.image(&members, others)).transpose()
        };
        let images = [image(before, Cell::Absent)?, image(after, others)?];
        let mut names = table.0.rsplitn(3, '.');
        let [name, schema, database] = [(); 3].map(|()| names.next().unwrap_or_default());
        let table = rows.table(database, schema, name)?;
        let change = rows.change(table, operation, images, &primary_keys)?;
        changes.push(rows.stamped(change, || (millis(word(&op_ts)), None)));
        Ok(())
    }
}
