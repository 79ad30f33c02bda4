//! A Kafka Connect schema, and the images read with it.

use std::sync::Arc;

use bytestring::ByteString;
use foldhash::HashMap;
use serde::Deserialize;

use super::{Encoding, placeholder};
use crate::format::json::{self, Members};
use crate::format::{Unreadable, check_names, check_schema, recall};
use crate::model::{Cell, Field, Image, Notation, Shape};

/// A schema or one of its fields, as the converter writes it. A field's default is never used:
/// null on the wire is NULL in the row.
#[derive(Deserialize, Default)]
pub struct Declaration {
    #[serde(rename = "type")]
    pub base: String,
    pub name: Option<String>,
    pub field: Option<String>,
    #[serde(default)]
    pub parameters: HashMap<String, String>,
    #[serde(default)]
    pub fields: Vec<Declaration>,
    pub items: Option<Box<Declaration>>,
}

/// With no encodings it stands for the lack of a schema.
#[derive(Default)]
pub struct Schema {
    encodings: HashMap<String, Encoding>,
    layouts: Vec<Layout>,
}

/// The fields of a payload in the order in which it has them.
struct Layout {
    shape: Arc<Shape>,
    encodings: Vec<Option<Encoding>>,
}

impl Schema {
    pub fn new(encodings: HashMap<String, Encoding>) -> Self {
        Self { encodings, layouts: Vec::new() }
    }

    pub fn parse(text: &str) -> Result<Self, Unreadable> {
        check_schema(text.len())?;
        let Some(root) = serde_json::from_str::<Option<Declaration>>(text)? else {
            return Ok(Self::default());
        };
        let is_row =
            |d: &&Declaration| matches!(d.field.as_deref(), Some("before" | "after")) && d.base == "struct";
        let rows: Vec<_> = root.fields.iter().filter(is_row).collect();
        let fields: Vec<_> = match rows.is_empty() {
            false => rows.into_iter().flat_map(|row| &row.fields).collect(),
            true if root.base == "struct" => root.fields.iter().collect(),
            true => vec![&root],
        };
        let named =
            |field: &Declaration| Ok((field.field.clone().unwrap_or_default(), Encoding::declared(field)?));
        fields.into_iter().map(named).collect::<Result<_, Unreadable>>().map(Self::new)
    }

    pub fn image(&mut self, payload: &ByteString, Members(members): &Members) -> Result<Image, Unreadable> {
        let names = || members.iter().map(|(name, _)| &*name.0);
        let is_it = |layout: &Layout| layout.shape.fields.iter().map(|field| field.name.as_str()).eq(names());
        let layout = recall(&mut self.layouts, is_it, || Layout::new(names().collect(), &self.encodings))?;
        let cells = members.iter().zip(&layout.encodings).map(|((_, value), encoding)| {
            let cell = json::cell(payload, value);
            match encoding {
                Some(encoding) => encoding.decode(cell),
                None => placeholder::recognise(cell),
            }
        });
        Ok(Image { shape: layout.shape.clone(), cells: cells.collect() })
    }
}

impl Layout {
    fn new(names: Vec<&str>, declared: &HashMap<String, Encoding>) -> Result<Self, Unreadable> {
        check_names(names.iter().copied())?;
        let encodings: Vec<_> = names.iter().map(|name| declared.get(*name).cloned()).collect();
        let field = |(name, encoding): (&&str, &Option<Encoding>)| Field {
            name: name.to_string(),
            kind: encoding.as_ref().map(Encoding::kind),
        };
        Ok(Self {
            shape: Shape {
                fields: names.iter().zip(&encodings).map(field).collect(),
                others: Cell::Absent,
                notation: Notation::Connect,
            }
            .into(),
            encodings,
        })
    }
}
