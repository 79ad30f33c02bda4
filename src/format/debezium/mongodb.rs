//! Debezium's changes of MongoDB documents. Each top-level field is a cell.

use std::sync::{Arc, LazyLock};

use bson::{Bson, Document};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::Deserialize;

use crate::format::json::{self, List};
use crate::format::{TOO_DEEP, Unreadable, allowance, check_names, recall};
use crate::model::document::{self, Patch, PatchAction};
use crate::model::limits::PATH_STEPS;
use crate::model::{Cell, Field, Image, Notation, Operation, Shape};

const ID: &str = "_id";

/// Of an update that comes without its document. Names are paths with dots.
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct UpdateDescription {
    removed_fields: Option<List<String, { size_of::<Patch>() }>>,
    updated_fields: Option<String>,
    truncated_arrays: Option<List<TruncatedArray, { size_of::<Patch>() }>>,
}

#[derive(Deserialize)]
struct TruncatedArray {
    field: String,
    size: usize,
}

#[derive(Default)]
pub struct Documents {
    shapes: Vec<Arc<Shape>>,
}

impl Documents {
    /// `after` is extended JSON, and `description` is JSON.
    pub fn after(
        &mut self,
        operation: Operation,
        after: Option<&str>,
        description: Option<&str>,
    ) -> Result<Option<Image>, Unreadable> {
        let (cells, others): (IndexMap<_, _>, _) = match (after, description) {
            _ if operation.removes() => return Ok(None),
            (Some(after), _) => (
                members(after)?.into_iter().map(|(name, value)| (name, cell(value))).collect(),
                Cell::Removed,
            ),
            (None, Some(description)) => (changed(serde_json::from_str(description)?)?, Cell::Unchanged),
            (None, None) => return Ok(None),
        };
        if cells.contains_key("") {
            return Err("has a field with an empty name".into());
        }
        let is_it = |shape: &Arc<Shape>| {
            shape.others == others && shape.fields.iter().map(|field| &field.name).eq(cells.keys())
        };
        let new =
            || check_names(cells.keys().map(String::as_str)).map(|()| shape(cells.keys(), others.clone()));
        let shape = recall(&mut self.shapes, is_it, new)?.clone();
        Ok(Some(Image { shape, cells: cells.into_values().collect() }))
    }
}

/// A record's key, which is `{"id": "<extended JSON>"}`, as the document's `_id`.
pub fn key(sent: &Image) -> Option<Image> {
    static SHAPE: LazyLock<Arc<Shape>> = LazyLock::new(|| shape([&ID.to_owned()], Cell::Absent));
    let id = sent.cells[sent.shape.fields.iter().position(|field| field.name == "id")?].as_str()?;
    Some(Image { shape: SHAPE.clone(), cells: [cell(parse(id).ok()??)].into() })
}

fn shape<'a>(names: impl IntoIterator<Item = &'a String>, others: Cell) -> Arc<Shape> {
    Shape {
        fields: names.into_iter().map(|name| Field { name: name.clone(), kind: None }).collect(),
        others,
        notation: Notation::Connect,
    }
    .into()
}

fn cell(value: Bson) -> Cell {
    if value == Bson::Null { Cell::Null } else { Cell::Bson(value.into()) }
}

/// `None` for JSON that is not extended JSON.
fn parse(text: &str) -> serde_json::Result<Option<Bson>> {
    // Debezium writes doubles that are not finite as bare words, which JSON does not have.
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(-?Infinity|NaN)"#).expect("a pattern"));
    let wrap = |token: &Captures| {
        token.get(1).map_or(token[0].into(), |word| format!(r#"{{"$numberDouble":"{}"}}"#, word.as_str()))
    };
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&TOKEN.replace_all(text, wrap)))
        .map(document::from_json)
}

fn members(text: &str) -> Result<Document, Unreadable> {
    allowance::pay(json::count_values(text) * size_of::<Bson>())?;
    match parse(text) {
        Ok(Some(Bson::Document(members))) => Ok(members),
        Err(error) if error.to_string().starts_with(TOO_DEEP) => Err(error.into()),
        _ => Err("has a document that is not extended JSON".into()),
    }
}

fn changed(description: UpdateDescription) -> Result<IndexMap<String, Cell>, Unreadable> {
    let cut = description
        .truncated_arrays
        .into_iter()
        .flat_map(|arrays| arrays.0)
        .map(|array| (array.field, PatchAction::CutArray(array.size)));
    let removed = description
        .removed_fields
        .into_iter()
        .flat_map(|paths| paths.0)
        .map(|path| (path, PatchAction::Remove));
    let set = members(description.updated_fields.as_deref().unwrap_or("{}"))?.into_iter();
    let mut fields = IndexMap::<String, Vec<Patch>>::new();
    for (path, action) in cut.chain(removed).chain(set.map(|(path, value)| (path, PatchAction::Set(value)))) {
        let mut path: Vec<_> = path.splitn(PATH_STEPS + 1, '.').map(String::from).collect();
        if path.len() > PATH_STEPS {
            return Err(Unreadable(format!("updates a field that is nested more than {PATH_STEPS} deep")));
        }
        allowance::pay(size_of::<Patch>() + 2 * size_of_val(&*path))?;
        fields.entry(path.remove(0)).or_default().push(Patch { path, action });
    }
    let whole = |patches: Vec<Patch>| match &patches[..] {
        [Patch { path, action: PatchAction::Set(value) }] if path.is_empty() => cell(value.clone()),
        [Patch { path, action: PatchAction::Remove }] if path.is_empty() => Cell::Removed,
        _ => Cell::Patch(patches.into()),
    };
    Ok(fields.into_iter().map(|(name, patches)| (name, whole(patches))).collect())
}
