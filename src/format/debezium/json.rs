//! Debezium's envelope and key from Kafka Connect's JSON converter, with or without schemas.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::trailer::Trailers;
use super::{Envelope, Heading, Rows, is_bookkeeping};
use crate::format::Unreadable;
use crate::format::connect::Wrappers;
use crate::format::json::{Members, Text};
use crate::model::{SourceTable, Value};

#[derive(Deserialize)]
struct Parsed<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(borrow, rename = "updateDescription")]
    description: Option<&'a RawValue>,
    #[serde(borrow)]
    source: Option<Source<'a>>,
    #[serde(borrow)]
    op: Option<Text<'a>>,
    #[serde(borrow)]
    transaction: Option<&'a RawValue>,
}

#[derive(Deserialize, Default)]
struct Source<'a> {
    #[serde(borrow, alias = "keyspace")]
    db: Option<Text<'a>>,
    #[serde(borrow)]
    schema: Option<Text<'a>>,
    #[serde(borrow)]
    table: Option<Text<'a>>,
    #[serde(borrow)]
    collection: Option<Text<'a>>,
    #[serde(borrow)]
    snapshot: Option<&'a RawValue>,
    #[serde(borrow)]
    ts_ms: Option<&'a RawValue>,
}

/// What one topic has shown so far.
#[derive(Default)]
pub struct Memory {
    pub keys: Wrappers,
    pub values: Wrappers,
    trailers: Trailers<Heading>,
}

impl Memory {
    pub fn envelope(
        &mut self,
        value: &Value,
        tables: &mut Vec<Arc<SourceTable>>,
        wants_stamps: bool,
    ) -> Result<Envelope, Unreadable> {
        let Some((payload, schema)) = self.values.open(value)? else { return Ok(Envelope::Null) };
        // A stamp is in the very numbers that a known trailer passes over.
        let split = if wants_stamps { None } else { split(&payload) };
        let trailer = split.as_ref().map(|(.., trailer)| *trailer);
        let known = trailer.and_then(|trailer| self.trailers.recognise(trailer).cloned());
        let (before, after, heading) = match split.zip(known) {
            Some(((before, after, _), heading)) => (before, after, heading),
            None => {
                let Parsed { before, after, description, source, op, transaction } =
                    serde_json::from_str(&payload)?;
                let Source { db, schema, table, collection, snapshot, ts_ms } = source.unwrap_or_default();
                let names =
                    [&db, &schema, &table, &collection].map(|part| part.as_ref().map_or("", |text| &text.0));
                let snapshot = snapshot.map_or("", |flag| flag.get().trim_matches('"'));
                let is_bookkeeping = || {
                    serde_json::from_str(&payload).is_ok_and(|Members(all)| {
                        is_bookkeeping(all.iter().map(|(name, _)| &*name.0).collect())
                    })
                };
                let Some(mut heading) =
                    Heading::new(op.as_ref().map(|op| &*op.0), names, snapshot, tables, is_bookkeeping)?
                else {
                    return Ok(Envelope::Bookkeeping);
                };
                let stamp = || {
                    (
                        ts_ms.and_then(|time| time.get().parse().ok()),
                        transaction.and_then(|block| super::transaction::seat(block.get())),
                    )
                };
                heading.stamp = wants_stamps.then(|| stamp().into());
                if heading.is_of_collection() {
                    let (after, description) = (parse(after)?, description.map(|raw| raw.get().into()));
                    return Ok(Envelope::Change(heading, Rows::Document { after, description }));
                }
                trailer.inspect(|trailer| self.trailers.learn(trailer, &names, heading.clone()));
                (parse(before)?, parse(after)?, heading)
            }
        };
        let mut image =
            |members: Option<Members>| members.map(|members| schema.image(&payload, &members)).transpose();
        Ok(Envelope::Change(heading, Rows::Images { before: image(before)?, after: image(after)? }))
    }
}

fn parse<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> serde_json::Result<Option<T>> {
    raw.map(|raw| serde_json::from_str(raw.get())).transpose()
}

/// The two rows and the trailer, if the envelope is laid out as Debezium does it.
fn split(payload: &str) -> Option<(Option<Members<'_>>, Option<Members<'_>>, &str)> {
    fn row<'a>(text: &'a str, opening: &str) -> Option<(Option<Members<'a>>, &'a str)> {
        let text = text.strip_prefix(opening)?;
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        Some((values.next()?.ok()?, &text[values.byte_offset()..]))
    }
    let (before, rest) = row(payload, r#"{"before":"#)?;
    let (after, trailer) = row(rest, r#","after":"#)?;
    Some((before, after, trailer))
}
