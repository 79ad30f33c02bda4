//! Debezium's envelope and key in Avro.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use super::{Envelope, Heading, Rows, is_bookkeeping};
use crate::format::Unreadable;
use crate::format::avro::{Node, Plan, Reader};
use crate::model::{Cell, Field, Image, Notation, Record, Shape, SourceTable, Stamp, Type};

pub fn key(plan: &Plan, data: &Bytes) -> Result<Option<Image>, Unreadable> {
    // A key of one column, unwrapped from its struct.
    static BARE: LazyLock<Arc<Shape>> = LazyLock::new(|| {
        Shape {
            fields: vec![Field { name: String::new(), kind: Some(Type::Other) }],
            others: Cell::Absent,
            notation: Notation::Connect,
        }
        .into()
    });
    let mut reader = Reader::new(plan, data);
    let image = match reader.branch(plan.root)? {
        Node::Null => None,
        node @ Node::Record { .. } => reader.image(node)?,
        node => Some(Image { shape: BARE.clone(), cells: [reader.cell(node)?].into() }),
    };
    reader.finish().map(|()| image)
}

pub fn envelope(
    plan: &Plan,
    data: &Bytes,
    tables: &mut Vec<Arc<SourceTable>>,
    stamped: Option<&Record>,
) -> Result<Envelope, Unreadable> {
    let mut reader = Reader::new(plan, data);
    let (shape, fields) = match reader.branch(plan.root)? {
        Node::Record { shape, fields, .. } => (shape, fields),
        Node::Null => return Ok(Envelope::Null),
        _ => return Err("is not an Avro record, so it is not a Debezium change event".into()),
    };
    let (mut before, mut after, mut document, mut description) = (None, None, None, None);
    let (mut op, mut names, mut snapshot) = (None, [""; 4], "");
    let (mut time, mut seat) = (None, None);
    let text = |word: Option<_>| str::from_utf8(word.unwrap_or_default()).or(Err("is not UTF-8"));
    for (field, node) in shape.fields.iter().zip(fields) {
        match &*field.name {
            "op" => op = Some(text(reader.word(*node)?)?),
            name @ ("before" | "after" | "source" | "updateDescription") => {
                match (name, reader.branch(*node)?) {
                    (_, Node::Null) => {}
                    ("before", row @ Node::Record { .. }) => before = reader.image(row)?,
                    ("after", row @ Node::Record { .. }) => after = reader.image(row)?,
                    ("source", Node::Record { shape, fields, .. }) => {
                        for (field, node) in shape.fields.iter().zip(fields) {
                            if stamped.is_some() && field.name == "ts_ms" {
                                time = reader.branch(*node).and_then(|node| reader.cell(node))?.as_int();
                                continue;
                            }
                            let word = reader.word(*node)?;
                            match &*field.name {
                                "db" | "keyspace" => names[0] = text(word)?,
                                "schema" => names[1] = text(word)?,
                                "table" => names[2] = text(word)?,
                                "collection" => names[3] = text(word)?,
                                "snapshot" => snapshot = text(word)?,
                                _ => {}
                            }
                        }
                    }
                    ("after", node) => document = Some(reader.cell(node)?.to_text()),
                    ("updateDescription", node) => description = Some(reader.cell(node)?.to_text()),
                    (_, node) => _ = reader.cell(node)?,
                }
            }
            "transaction" if stamped.is_some() => {
                seat = reader
                    .branch(*node)
                    .and_then(|node| reader.cell(node))?
                    .as_str()
                    .and_then(super::transaction::seat)
            }
            _ => _ = reader.word(*node)?,
        }
    }
    reader.finish()?;
    let is_bookkeeping = || is_bookkeeping(shape.fields.iter().map(|field| &*field.name).collect());
    let with_stamp =
        |heading| Heading { stamp: stamped.map(|record| Stamp::at(record, time, seat)), ..heading };
    Ok(match Heading::new(op, names, snapshot, tables, is_bookkeeping)?.map(with_stamp) {
        Some(heading) if heading.is_of_collection() => {
            Envelope::Change(heading, Rows::Document { after: document, description })
        }
        Some(heading) => Envelope::Change(heading, Rows::Images { before, after }),
        None => Envelope::Bookkeeping,
    })
}
