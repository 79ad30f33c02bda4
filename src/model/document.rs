//! The values of MongoDB's documents, which bring their own types.

use std::sync::Arc;

use bson::spec::BinarySubtype;
use bson::{Bson, Document};

use super::{Cell, decimal};

/// MongoDB pads an array with nulls up to an index that is set, and refuses to go further than this.
pub const MOST_PADDING: usize = 1_500_000;

/// A change below a top-level field. The path leads on from that field.
#[derive(Debug, Clone, PartialEq)]
pub struct Patch {
    pub path: Vec<String>,
    pub action: PatchAction,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PatchAction {
    Set(Bson),
    Remove,
    CutArray(usize),
}

impl Patch {
    /// `None` if the value has no such place. `padding` is how many nulls may still be added.
    fn apply(&self, mut value: &mut Bson, padding: &mut usize) -> Option<()> {
        for (depth, name) in self.path.iter().enumerate() {
            value = match value {
                Bson::Document(members)
                    if self.action == PatchAction::Remove && depth + 1 == self.path.len() =>
                {
                    members.remove(name);
                    return Some(());
                }
                Bson::Document(members) => {
                    members.entry(name.clone()).or_insert_with(|| Document::new().into())
                }
                Bson::Array(items) => {
                    let index: usize = name.parse().ok()?;
                    *padding = padding.checked_sub(index.saturating_sub(items.len()))?;
                    if index >= items.len() {
                        items.resize(index, Bson::Null);
                        items.push(Document::new().into());
                    }
                    &mut items[index]
                }
                _ => return None,
            };
        }
        match &self.action {
            PatchAction::Set(new) => value.clone_from(new),
            PatchAction::Remove => *value = Bson::Null,
            PatchAction::CutArray(length) => value.as_array_mut()?.truncate(*length),
        }
        Some(())
    }
}

/// What is left when `later` follows `earlier` in one column. A row's columns share `padding`.
pub fn patched(earlier: &Cell, later: &Arc<[Patch]>, padding: &mut usize) -> Cell {
    let mut value = match earlier {
        Cell::Absent | Cell::Unchanged => return Cell::Patch(later.clone()),
        Cell::Patch(earlier) => return Cell::Patch([&earlier[..], &later[..]].concat().into()),
        Cell::Bson(value) => (**value).clone(),
        Cell::Json(text) if let Some(value) = serde_json::from_str(text).ok().and_then(from_json) => value,
        Cell::Removed => Document::new().into(),
        _ => Bson::Null,
    };
    match later.iter().try_for_each(|patch| patch.apply(&mut value, padding)) {
        Some(()) => Cell::Bson(value.into()),
        None => Cell::Invalid("a document or an array with the place that is changed"),
    }
}

/// From extended JSON, also in the older notation that Debezium writes.
pub fn from_json(mut value: serde_json::Value) -> Option<Bson> {
    fn modernise(value: &mut serde_json::Value) {
        let is_pair = value.as_object().is_some_and(|members| members.len() == 2);
        let text = |name| value.get(name).and_then(serde_json::Value::as_str).filter(|_| is_pair);
        if let (Some(bytes), Some(kind)) = (text("$binary"), text("$type")) {
            *value = serde_json::json!({"$binary": {"base64": bytes, "subType": kind}});
        } else if let (Some(pattern), Some(options)) = (text("$regex"), text("$options")) {
            *value = serde_json::json!({"$regularExpression": {"pattern": pattern, "options": options}});
        } else if let Some(members) = value.as_object_mut() {
            members.values_mut().for_each(modernise);
        } else if let Some(items) = value.as_array_mut() {
            items.iter_mut().for_each(modernise);
        }
    }
    modernise(&mut value);
    value.try_into().ok()
}

/// In MongoDB's relaxed extended JSON.
pub fn to_json(value: &Bson) -> String {
    value.clone().into_relaxed_extjson().to_string()
}

/// The nearest of the kinds that SQL has. What has none stays JSON.
pub fn plain(value: &Bson) -> Cell {
    match value {
        Bson::Null => Cell::Null,
        Bson::Boolean(value) => Cell::Bool(*value),
        Bson::Int32(value) => Cell::Int((*value).into()),
        Bson::Int64(value) => Cell::Int(*value),
        Bson::Double(value) => Cell::Float(*value),
        Bson::Decimal128(value) => decimal::parse(&value.to_string())
            .map_or(Cell::Invalid("a number"), |digits| Cell::Decimal(digits.into())),
        Bson::String(text) => Cell::text(&**text),
        Bson::ObjectId(id) => Cell::text(id.to_hex()),
        Bson::DateTime(time) => Cell::Instant(i128::from(time.timestamp_millis()) * 1_000_000),
        Bson::Binary(binary) if let Ok(uuid) = binary.to_uuid() => Cell::text(uuid.to_string()),
        Bson::Binary(binary) if binary.subtype == BinarySubtype::Generic => {
            Cell::Bytes(binary.bytes.clone().into())
        }
        Bson::Array(items) => Cell::Array(items.iter().map(plain).collect()),
        other => Cell::Json(to_json(other).into()),
    }
}
