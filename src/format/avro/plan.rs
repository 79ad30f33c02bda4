//! How to read the data of one schema. apache-avro parses and checks the schema. It drops Kafka
//! Connect's annotations, which say what Debezium's values mean, so those come from the JSON beside it.

use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, Name, UuidSchema};
use bytestring::ByteString;
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::format::connect::{Declaration, Encoding, MICRO, MILLI, NANO};
use crate::format::{check_names, check_schema};
use crate::model::{Cell, Field, Notation, Shape, Type};

pub struct Plan {
    pub nodes: Vec<Node>,
    pub root: usize,
}

/// Nodes refer to each other by index, since a type may contain itself.
pub enum Node {
    Null,
    Scalar(Wire, Encoding),
    Enum(Vec<ByteString>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record { shape: Arc<Shape>, fields: Vec<usize>, encoding: Encoding },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Boolean,
    Integer,
    Float,
    Double,
    String,
    Bytes,
    Fixed(usize),
}

#[derive(Default)]
struct Planner {
    nodes: Vec<Node>,
    named: HashMap<Name, usize>,
}

impl Plan {
    /// The last schema is the one to read. The error continues "the schema, which ...".
    pub fn new(schemas: &[String]) -> Result<Self, String> {
        check_schema(schemas.iter().map(String::len).sum()).map_err(|unreadable| unreadable.0)?;
        let field = |(index, text): (usize, &String)| {
            serde_json::from_str(text).map(|schema: Value| json!({"name": index.to_string(), "type": schema}))
        };
        let fields =
            schemas.iter().enumerate().map(field).collect::<Result<Vec<_>, _>>().or(Err("is not JSON"))?;
        // As fields of one record, later schemas can use the types of earlier ones.
        let all = json!({"type": "record", "name": "sluicegate_all", "fields": fields});
        let parsed = Schema::parse(lenient(&all)).map_err(|error| format!("is not valid Avro: {error}"))?;
        let mut planner = Planner::default();
        let all = planner.add(&parsed, &all)?;
        let Node::Record { fields, .. } = &planner.nodes[all] else { unreachable!("it was made a record") };
        Ok(Self { root: *fields.last().ok_or("is empty")?, nodes: planner.nodes })
    }

    /// Those of the root's fields, for reading the same fields from JSON.
    pub fn encodings(&self) -> HashMap<String, Encoding> {
        let Node::Record { shape, fields, .. } = &self.nodes[self.root] else { return HashMap::default() };
        shape
            .fields
            .iter()
            .zip(fields)
            .map(|(field, node)| (field.name.clone(), encoding(&self.nodes, *node)))
            .collect()
    }
}

impl Planner {
    fn add(&mut self, schema: &Schema, mut raw: &Value) -> Result<usize, String> {
        while raw["type"].is_object() || raw["type"].is_array() {
            raw = &raw["type"];
        }
        if let Schema::Ref { name } = schema {
            return self
                .named
                .get(name)
                .copied()
                .ok_or_else(|| format!("uses the type `{name}` before it is defined"));
        }
        let index = self.nodes.len();
        self.nodes.push(Node::Null);
        self.named.extend(schema.name().map(|name| (name.clone(), index)));
        self.nodes[index] = match schema {
            Schema::Null => Node::Null,
            Schema::Array(array) => Node::Array(self.add(&array.items, &raw["items"])?),
            Schema::Map(map) => Node::Map(self.add(&map.types, &raw["values"])?),
            Schema::Union(union) => Node::Union(self.add_all(union.variants().iter(), |index| &raw[index])?),
            Schema::Enum(labels) => Node::Enum(
                (0..labels.symbols.len()).map(|index| text(&raw["symbols"][index]).into()).collect(),
            ),
            Schema::Record(record) => {
                let encoding = declared(raw, "struct")?;
                // A field may refer to the record itself, and ask for its encoding.
                self.nodes[index] = Node::Scalar(Wire::Bytes, encoding.clone());
                let fields = self.add_all(record.fields.iter().map(|field| &field.schema), |index| {
                    &raw["fields"][index]["type"]
                })?;
                let field = |(index, node): (usize, &usize)| Field {
                    name: text(&raw["fields"][index]["name"]).into(),
                    kind: Some(self::encoding(&self.nodes, *node).kind()),
                };
                let shape = Shape {
                    fields: fields.iter().enumerate().map(field).collect(),
                    others: Cell::Absent,
                    notation: Notation::Connect,
                };
                check_names(shape.fields.iter().map(|field| &*field.name))
                    .map_err(|unreadable| unreadable.0)?;
                Node::Record { shape: shape.into(), fields, encoding }
            }
            _ => scalar(schema, raw)?,
        };
        Ok(index)
    }

    fn add_all<'a>(
        &mut self,
        schemas: impl Iterator<Item = &'a Schema>,
        raw: impl Fn(usize) -> &'a Value,
    ) -> Result<Vec<usize>, String> {
        schemas.enumerate().map(|(index, schema)| self.add(schema, raw(index))).collect()
    }
}

fn scalar(schema: &Schema, raw: &Value) -> Result<Node, String> {
    let plain = |wire, base| declared(raw, base).map(|encoding| Node::Scalar(wire, encoding));
    let logical = |encoding| Ok(Node::Scalar(Wire::Integer, encoding));
    // Kafka Connect's own timestamps are wall-clock times, though its converter calls them instants.
    let instant = |unit| {
        if raw["connect.name"].is_string() {
            plain(Wire::Integer, "int64")
        } else {
            logical(Encoding::Instant { unit })
        }
    };
    match schema {
        Schema::Boolean => plain(Wire::Boolean, "boolean"),
        Schema::Int => plain(Wire::Integer, raw["connect.type"].as_str().unwrap_or("int32")),
        Schema::Long => plain(Wire::Integer, "int64"),
        Schema::Float => plain(Wire::Float, "float32"),
        Schema::Double => plain(Wire::Double, "float64"),
        Schema::String => plain(Wire::String, "string"),
        Schema::Bytes => plain(Wire::Bytes, "bytes"),
        Schema::Fixed(fixed) | Schema::Duration(fixed) => plain(Wire::Fixed(fixed.size), "bytes"),
        Schema::Decimal(decimal) => {
            let wire = if let InnerDecimalSchema::Fixed(fixed) = &decimal.inner {
                Wire::Fixed(fixed.size)
            } else {
                Wire::Bytes
            };
            let number = |name: &str| raw[name].as_i64().and_then(|number| i32::try_from(number).ok());
            // The converter makes up a precision where the source has none.
            let is_made_up = raw["connect.name"].is_string()
                && raw["connect.parameters"]["connect.decimal.precision"].is_null();
            let scale = i32::try_from(decimal.scale).or(Err("has a decimal whose scale is out of range"))?;
            Ok(Node::Scalar(
                wire,
                Encoding::Decimal { precision: number("precision").filter(|_| !is_made_up), scale },
            ))
        }
        Schema::Uuid(UuidSchema::String) => Ok(Node::Scalar(Wire::String, Encoding::Plain(Type::Uuid))),
        Schema::Uuid(UuidSchema::Bytes) => Ok(Node::Scalar(Wire::Bytes, Encoding::Plain(Type::Uuid))),
        Schema::Uuid(UuidSchema::Fixed(fixed)) => {
            Ok(Node::Scalar(Wire::Fixed(fixed.size), Encoding::Plain(Type::Uuid)))
        }
        Schema::Date => logical(Encoding::Days),
        Schema::TimeMillis => logical(Encoding::Time { unit: MILLI }),
        Schema::TimeMicros => logical(Encoding::Time { unit: MICRO }),
        Schema::TimestampMillis => instant(MILLI),
        Schema::TimestampMicros => instant(MICRO),
        Schema::TimestampNanos => instant(NANO),
        Schema::LocalTimestampMillis => logical(Encoding::Timestamp { unit: MILLI }),
        Schema::LocalTimestampMicros => logical(Encoding::Timestamp { unit: MICRO }),
        Schema::LocalTimestampNanos => logical(Encoding::Timestamp { unit: NANO }),
        _ => Err("has a big-decimal, which is not supported".into()),
    }
}

fn declared(raw: &Value, base: &str) -> Result<Encoding, String> {
    let parameters = raw["connect.parameters"].as_object().into_iter().flatten();
    let declaration = Declaration {
        base: base.into(),
        name: raw["connect.name"].as_str().map(String::from),
        parameters: parameters.map(|(name, value)| (name.clone(), text(value).into())).collect(),
        ..Declaration::default()
    };
    Encoding::declared(&declaration).map_err(|unreadable| unreadable.0)
}

fn encoding(nodes: &[Node], index: usize) -> Encoding {
    match &nodes[index] {
        Node::Scalar(_, encoding) | Node::Record { encoding, .. } => encoding.clone(),
        Node::Null | Node::Enum(_) => Encoding::Plain(Type::TEXT),
        Node::Array(items) => Encoding::Array(encoding(nodes, *items).into()),
        Node::Map(_) => Encoding::Plain(Type::Json { parsed: false }),
        Node::Union(branches) => {
            match branches.iter().filter(|branch| !matches!(nodes[**branch], Node::Null)).collect::<Vec<_>>()
                [..]
            {
                [only] => encoding(nodes, *only),
                _ => Encoding::Plain(Type::Other),
            }
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Only what decides the layout of the data, under names that any parser takes. Java's lets through
/// hyphens in namespaces and defaults of the wrong type, so registries hold such schemas.
fn lenient(schema: &Value) -> Value {
    let legal = |c: char| {
        if c.is_ascii_alphanumeric() || "._".contains(c) { c.into() } else { format!("_{:x}_", u32::from(c)) }
    };
    let name = |name: &str| Value::from(name.chars().map(legal).collect::<String>());
    let numbered = |list: &Value, each: fn(String, &Value) -> Value| {
        list.as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(index, item)| each(format!("n{index}"), item))
            .collect()
    };
    let member = |(key, value): (&String, &Value)| {
        let value = match &**key {
            "type" | "items" | "values" | "name" | "namespace" => lenient(value),
            "fields" => numbered(value, |name, field| json!({"name": name, "type": lenient(&field["type"])})),
            "symbols" => numbered(value, |name, _| name.into()),
            "size" | "logicalType" | "precision" | "scale" => value.clone(),
            _ => return None,
        };
        Some((key.clone(), value))
    };
    match schema {
        Value::String(text) => name(text),
        Value::Array(branches) => branches.iter().map(lenient).collect(),
        Value::Object(members) => Value::Object(members.iter().filter_map(member).collect()),
        other => other.clone(),
    }
}
