//! Settings out of the tree, through serde. Serde gives up at the first error, so the value to
//! blame is left out and it starts again, until every problem is known.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::node::{Complaint, Member, Node, Place, Value};

/// Sections that may be given as just their first setting.
pub const SHORT_FORMS: &[&str] = &["FollowUp", "ErrorFile"];

const MOST_PROBLEMS: usize = 100;

/// `None` if the whole is unusable.
pub fn read<T: DeserializeOwned>(root: &Node, complaints: &mut Vec<Complaint>) -> Option<T> {
    let notes = RefCell::default();
    let settings = loop {
        match (Reader { node: root, path: "", notes: &notes }).with(T::deserialize) {
            Ok(settings) => break Some(settings),
            Err(_) if notes.borrow().left_out.contains(&address(root)) => break None,
            // Each problem costs another pass.
            Err(_) if notes.borrow().complaints.len() >= MOST_PROBLEMS => break None,
            Err(_) => {}
        }
    };
    complaints.extend(notes.into_inner().complaints);
    settings
}

#[derive(Default)]
struct Notes {
    complaints: BTreeSet<Complaint>,
    left_out: BTreeSet<usize>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    New(String),
    #[error("`{0}` is missing")]
    Missing(&'static str),
    #[error("it has been noted")]
    Noted,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::New(message.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    path: &'a str,
    notes: &'a RefCell<Notes>,
}

fn address(node: &Node) -> usize {
    std::ptr::from_ref(node).addr()
}

impl<'a> Reader<'a> {
    /// An error that has not been noted yet is this node's.
    fn with<T>(self, read: impl FnOnce(Self) -> Result<T, Error>) -> Result<T, Error> {
        read(self).map_err(|error| {
            let was_given =
                |key| matches!(&self.node.value, Value::Map(members) if members.iter().any(|m| m.key == key));
            match &error {
                Error::Noted => return Error::Noted,
                Error::Missing(key) if was_given(*key) => {}
                _ => self.complain(self.node.place, &error.to_string()),
            }
            self.notes.borrow_mut().left_out.insert(address(self.node));
            Error::Noted
        })
    }

    fn complain(&self, place: Place, message: &str) {
        let message = if self.path.is_empty() { message.into() } else { format!("{}: {message}", self.path) };
        self.notes.borrow_mut().complaints.insert((place, message));
    }

    fn is_usable(&self, node: &Node) -> bool {
        !matches!(node.value, Value::Unknown) && !self.notes.borrow().left_out.contains(&address(node))
    }

    fn text(&self) -> Result<&'a str, Error> {
        match &self.node.value {
            Value::Scalar(text) => Ok(text),
            Value::Map(_) => {
                Err(Error::New("expected one value; quote it if it starts with { or holds `: `".into()))
            }
            _ => Err(Error::New("expected one value".into())),
        }
    }

    /// `known` are the keys that there may be, unless any will do.
    fn members<'de, V: Visitor<'de>>(
        self,
        members: &[Member],
        known: Option<&[&str]>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let is_known = |member: &&Member| {
            let unknown = known.filter(|known| !known.contains(&member.key.as_str()));
            unknown.inspect(|known| self.complain(member.place, &unknown_key(&member.key, known))).is_none()
        };
        let usable: Vec<_> =
            members.iter().filter(is_known).filter(|member| self.is_usable(&member.node)).collect();
        visitor.visit_map(Members { parent: self, rest: &usable })
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    let likeness = |other: &&&str| (strsim::jaro_winkler(&key.to_lowercase(), other) * 1000.0) as u32;
    match known.iter().max_by_key(likeness) {
        Some(nearest) if likeness(&nearest) > 750 => {
            format!("unknown key `{key}`; did you mean `{nearest}`?")
        }
        _ => format!("unknown key `{key}`; the keys here are {}", known.join(", ")),
    }
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            other => Err(Error::New(format!("expected true or false, not `{other}`"))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.node.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.node.value {
            Value::List(items) => items.iter().filter(|item| self.is_usable(item)).collect(),
            Value::Null => Vec::new(),
            _ => vec![self.node],
        };
        visitor.visit_seq(Items { parent: self, rest: &items })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Map(members) => self.members(members, None, visitor),
            Value::Null => self.members(&[], None, visitor),
            _ => Err(Error::New("expected lines of `name: value`".into())),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        keys: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Map(members) => self.members(members, Some(keys), visitor),
            Value::Null => self.members(&[], Some(keys), visitor),
            Value::Scalar(_) if SHORT_FORMS.contains(&name) => {
                visitor.visit_map(de::value::MapDeserializer::new([(keys[0], self)].into_iter()))
            }
            _ => {
                Err(Error::New(format!("expected lines of `key: value`, with the keys {}", keys.join(", "))))
            }
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.text()?;
        match names.iter().find(|name| name.eq_ignore_ascii_case(text.trim())) {
            Some(name) => visitor.visit_enum(name.into_deserializer()),
            None => Err(Error::New(format!("`{text}` is not one of {}", names.join(", ")))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Items<'a> {
    parent: Reader<'a>,
    rest: &'a [&'a Node],
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let read = |node: &&Node| Reader { node, ..self.parent }.with(|reader| seed.deserialize(reader));
        self.rest.split_off_first().map(read).transpose()
    }
}

struct Members<'a> {
    parent: Reader<'a>,
    rest: &'a [&'a Member],
}

impl<'de> de::MapAccess<'de> for Members<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.rest.first().map(|member| seed.deserialize(member.key.as_str().into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let Member { key, node, .. } = self.rest.split_off_first().expect("its key has been read");
        let path =
            if self.parent.path.is_empty() { key.clone() } else { format!("{}.{key}", self.parent.path) };
        Reader { node, path: &path, notes: self.parent.notes }.with(|reader| seed.deserialize(reader))
    }
}
