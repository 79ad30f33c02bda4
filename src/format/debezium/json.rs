//! Debezium's envelope and key from Kafka Connect's JSON converter, with or without schemas.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Envelope, Heading, Rows, is_bookkeeping, transaction};
use crate::format::Unreadable;
use crate::format::connect::Wrappers;
use crate::format::json::{self, Members, Text, parse};
use crate::format::trailer::{Parts, Trailers};
use crate::model::{Record, SourceTable, Stamp, Value};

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
        stamped: Option<&Record>,
    ) -> Result<Envelope, Unreadable> {
        let Some((payload, schema)) = self.values.open(value)? else { return Ok(Envelope::Null) };
        if stamped.is_some()
            && payload.starts_with(r#"{"status":"#)
            && let Some(boundary) = transaction::boundary(&payload)
        {
            return Ok(Envelope::Boundary(boundary));
        }
        let split = split(&payload);
        let trailer = split.as_ref().map(|(.., trailer)| *trailer);
        let known = trailer.and_then(|trailer| self.trailers.recognise(trailer));
        let stamp = |[time, block]: Parts| {
            stamped.map(|record| Stamp::at(record, time.parse().ok(), transaction::seat(block)))
        };
        let (before, after, heading) = match split.zip(known) {
            Some(((before, after, _), (heading, parts))) => {
                (before, after, Heading { stamp: stamp(parts), ..heading.clone() })
            }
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
                let Some(heading) =
                    Heading::new(op.as_ref().map(|op| &*op.0), names, snapshot, tables, is_bookkeeping)?
                else {
                    return Ok(Envelope::Bookkeeping);
                };
                let parts = [ts_ms, transaction].map(json::raw);
                if heading.is_of_collection() {
                    let (after, description) = (parse(after)?, description.map(|raw| raw.get().into()));
                    return Ok(Envelope::Change(
                        Heading { stamp: stamp(parts), ..heading },
                        Rows::Document { after, description },
                    ));
                }
                trailer.and_then(|trailer| self.trailers.learn(trailer, &names, parts, heading.clone()));
                (parse(before)?, parse(after)?, Heading { stamp: stamp(parts), ..heading })
            }
        };
        let mut image =
            |members: Option<Members>| members.map(|members| schema.image(&payload, &members)).transpose();
        Ok(Envelope::Change(heading, Rows::Images { before: image(before)?, after: image(after)? }))
    }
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
