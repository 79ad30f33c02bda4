//! Qlik Replicate's JSON, with or without its `atMSG` envelope.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::envelope::{Envelope, Result, Rows, millis, word};
use super::json::{Members, Text};
use super::recall;
use crate::format::memory;
use crate::model::{Cell, Change, Literals, Operation, Seat};

#[derive(Default)]
pub struct Qlik {
    /// Envelopes up to their message.
    openings: Vec<String>,
}

/// The envelope and the message within it have different fields, so one type serves both.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "camelCase")]
struct Message<'a> {
    message: Option<Box<Message<'a>>>,
    schema: Option<Text<'a>>,
    table: Option<Text<'a>>,
    data: Option<Members<'a>>,
    before_data: Option<Members<'a>>,
    headers: Option<Headers<'a>>,
    /// Only a metadata message has it.
    table_structure: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "camelCase")]
struct Headers<'a> {
    operation: Option<Text<'a>>,
    timestamp: Option<Text<'a>>,
    column_mask: Option<Text<'a>>,
    transaction_id: Option<Text<'a>>,
    transaction_event_counter: Option<u64>,
    transaction_last_event: Option<bool>,
}

impl Qlik {
    /// The envelope is the same on each of a table's messages, and may hold a long schema.
    fn unwrap<'a>(&mut self, text: &'a str) -> Option<Message<'a>> {
        const LAST: &str = r#","message":"#;
        text.strip_prefix(r#"{"magic":"#)?;
        let learn = || {
            let opening = text.find(LAST).map(|at| &text[..at + LAST.len()]).ok_or("")?;
            serde_json::from_str::<Message>(&format!("{opening}null}}"))?;
            memory::note(opening.len());
            Ok(opening.into())
        };
        let opening = recall(&mut self.openings, |opening| text.starts_with(&**opening), learn).ok()?;
        serde_json::from_str(text[opening.len()..].strip_suffix('}')?).ok()
    }
}

impl Envelope for Qlik {
    const LITERALS: Literals = Literals { binary: None, is_utc: true, has_sets: false };

    fn read(&mut self, text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        let mut message = self.unwrap(text).map_or_else(|| serde_json::from_str(text), Ok)?;
        while let Some(inner) = message.message {
            message = *inner;
        }
        let Message { schema, table, data, before_data, headers, table_structure, .. } = message;
        if table_structure.is_some() {
            return Ok(());
        }
        let headers = headers.ok_or("has no `headers`")?;
        let operation = match word(&headers.operation) {
            "REFRESH" => Operation::Upsert,
            "INSERT" => Operation::Insert,
            "UPDATE" => Operation::Update,
            "DELETE" => Operation::Delete,
            _ => return Err("has an `operation` that is none of REFRESH, INSERT, UPDATE and DELETE".into()),
        };
        let mask = if operation == Operation::Upsert { "" } else { word(&headers.column_mask) };
        let masked = |column, cell| {
            if matches!(cell, Cell::Null) && is_left_out(mask, column) { Cell::Unchanged } else { cell }
        };
        let mut image = |members: Option<Members>| {
            members.map(|members| rows.image_with(&members, Cell::Absent, masked)).transpose()
        };
        let images = match operation {
            Operation::Delete => [
                image(
                    data.filter(|data| data.0.iter().any(|(_, value)| value.get() != "null")).or(before_data),
                )?,
                None,
            ],
            _ => [image(before_data)?, image(data)?],
        };
        let table = rows.table("", word(&schema), word(&table))?;
        let change = Change {
            is_amid_snapshot: operation == Operation::Upsert,
            ..rows.change(table, operation, images, &[])?
        };
        let seat = || match (word(&headers.transaction_id), headers.transaction_last_event) {
            ("", _) | (_, None) => None,
            (id, Some(is_last)) => {
                Some(Seat { id: id.into(), order: headers.transaction_event_counter, is_last })
            }
        };
        changes.push(rows.stamped(change, || (millis(word(&headers.timestamp)), seat())));
        Ok(())
    }
}

/// The mask is in hex, with the first eight columns in its first byte.
fn is_left_out(mask: &str, column: usize) -> bool {
    let byte =
        mask.get(column / 8 * 2..column / 8 * 2 + 2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
    byte.is_some_and(|byte| byte >> (column % 8) & 1 == 0)
}
