//! A YAML file as a tree that remembers where each part stood. Scalars stay text until a setting
//! says what they are, so `0123` or `no` in a password is never taken for something else.

use std::collections::HashMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use super::variables;
use crate::model::is_secret;

const MAX_DEPTH: usize = 32;
/// Aliases can make a small file stand for a huge tree.
const MAX_WEIGHT: usize = 32 << 20;
const NODE_WEIGHT: usize = 64;
const MAX_KEYS: usize = 10_000;

/// Line and column, from 1.
pub type Place = (usize, usize);
pub type Complaint = (Place, String);

#[derive(Debug, Clone)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    /// Its variable is not set, which has been complained of.
    Unknown,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<Member>),
}

#[derive(Debug, Clone)]
pub struct Member {
    pub key: String,
    pub place: Place,
    pub node: Node,
}

impl Node {
    /// What leaves the rest readable goes into `complaints`.
    pub fn parse(text: &str, complaints: &mut Vec<Complaint>) -> Result<Self, Complaint> {
        let text = variables::disguise(text.strip_prefix('\u{feff}').unwrap_or(text));
        let mut builder = Builder {
            parser: Parser::new_from_str(&text),
            anchors: HashMap::new(),
            weight: 0,
            spelt_null: false,
            complaints,
        };
        let root = builder.node(0)?.unwrap_or(Self { place: (1, 1), value: Value::Null });
        match builder.node(0)? {
            Some(Self { value: Value::Null, .. }) | None => Ok(root),
            Some(second) => {
                Err((second.place, "a second YAML document begins here; a file holds one".into()))
            }
        }
    }

    /// Where the setting at `path` is, or else the nearest section above it.
    pub fn locate(&self, path: &[&str]) -> Option<Place> {
        let (first, rest) = path.split_first()?;
        let Value::Map(members) = &self.value else { return None };
        let member = members.iter().find(|member| member.key == *first)?;
        member.node.locate(rest).or(Some(member.place))
    }

    pub fn has(&self, path: &[&str]) -> bool {
        self.locate(path) != self.locate(&path[..path.len() - 1])
    }

    /// About its bytes in memory, and its depth.
    fn extent(&self) -> (usize, usize) {
        let sum = |(weight, depth): (usize, usize), (key, node): (usize, &Self)| {
            let inner = node.extent();
            (weight + key + inner.0, depth.max(inner.1 + 1))
        };
        match &self.value {
            Value::List(items) => items.iter().map(|item| (0, item)).fold((NODE_WEIGHT, 0), sum),
            Value::Map(members) => {
                members.iter().map(|member| (member.key.len(), &member.node)).fold((NODE_WEIGHT, 0), sum)
            }
            Value::Scalar(text) => (NODE_WEIGHT + text.len(), 0),
            _ => (NODE_WEIGHT, 0),
        }
    }
}

struct Builder<'a, 'c> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    weight: usize,
    /// The last null was written out.
    spelt_null: bool,
    complaints: &'c mut Vec<Complaint>,
}

impl Builder<'_, '_> {
    /// `None` at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Complaint> {
        let place_of = |marker: &Marker| (marker.line(), marker.col() + 1);
        let Some(next) = self.parser.next_event() else { return Ok(None) };
        let (event, span) = next.map_err(|error| {
            (place_of(error.marker()), format!("this is not valid YAML: {}", error.info()))
        })?;
        let place = place_of(&span.start);
        let aliased = if let Event::Alias(anchor) = &event { self.anchors.get(anchor) } else { None };
        let (weight, deeper) = aliased.map_or((NODE_WEIGHT, 0), Node::extent);
        self.weight += weight;
        if depth + deeper > MAX_DEPTH || self.weight > MAX_WEIGHT {
            let most = MAX_WEIGHT >> 20;
            return Err((
                place,
                format!("the file is nested deeper than {MAX_DEPTH} levels, or stands for over {most} MiB"),
            ));
        }
        let (value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if ["", "~", "null", "Null", "NULL"].contains(&&*text) =>
            {
                self.spelt_null = text.len() > 1;
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                let expanded =
                    variables::expand(&text).map_err(|reason| self.complaints.push((place, reason)));
                (expanded.map_or(Value::Unknown, Value::Scalar), anchor)
            }
            Event::SequenceStart(anchor, _) => (
                Value::List(
                    std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?,
                ),
                anchor,
            ),
            Event::MappingStart(anchor, _) => (Value::Map(self.members(depth + 1)?), anchor),
            Event::Alias(anchor) => {
                let node = self
                    .anchors
                    .get(&anchor)
                    .ok_or((place, "an alias cannot be inside its own anchor".into()))?;
                return Ok(Some(node.clone()));
            }
            Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
            Event::Nothing | Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {
                return self.node(depth);
            }
        };
        let node = Node { place, value };
        if anchor != 0 {
            self.weight += node.extent().0;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn members(&mut self, depth: usize) -> Result<Vec<Member>, Complaint> {
        let (mut members, mut merged) = (Vec::<Member>::new(), Vec::new());
        while let Some((Node { place, value: key }, node)) = self.pair(depth)? {
            if members.len() >= MAX_KEYS {
                return Err((
                    place,
                    format!("a section may have {MAX_KEYS} keys; patterns can stand for many tables"),
                ));
            }
            match (key, node.value) {
                (Value::Scalar(key), Value::Map(shared)) if key == "<<" => merged.extend(shared),
                (Value::Scalar(key), value)
                    if let Some(reason) =
                        stray_value(&key, place, &value, members.last().filter(|_| !self.spelt_null)) =>
                {
                    self.complaints.push((place, reason))
                }
                (Value::Scalar(key), value) => match members.iter().find(|earlier| earlier.key == key) {
                    Some(earlier) => self
                        .complaints
                        .push((place, format!("`{key}` is already set on line {}", earlier.place.0))),
                    None => members.push(Member { key, place, node: Node { place: node.place, value } }),
                },
                _ => self
                    .complaints
                    .push((place, "expected a name here; quote a value that starts with {".into())),
            }
        }
        merged.retain(|shared| members.iter().all(|own| own.key != shared.key));
        members.extend(merged);
        Ok(members)
    }

    fn pair(&mut self, depth: usize) -> Result<Option<(Node, Node)>, Complaint> {
        let Some(key) = self.node(depth)? else { return Ok(None) };
        Ok(self.node(depth)?.map(|value| (key, value)))
    }
}

/// To YAML, `password:secret` is a key, and so is what follows a comma between braces. Messages show keys.
fn stray_value(key: &str, place: Place, value: &Value, before: Option<&Member>) -> Option<String> {
    let (is_bare, name) = (matches!(value, Value::Null), key.split([':', '=', ' ', '\t']).next()?);
    let ends_at_comma = |before: &&Member| {
        is_bare && before.place.0 == place.0 && matches!(before.node.value, Value::Scalar(_))
    };
    if let Some(Member { key, .. }) = before.filter(ends_at_comma) {
        return Some(format!("a name with no value follows `{key}`; quote a value that holds a comma"));
    }
    let has_sign = key.contains([':', '=']);
    (if is_secret(name) && name != key { is_bare || has_sign } else { is_bare && has_sign })
        .then(|| format!("`{name}` needs a colon and a space before its value"))
}
