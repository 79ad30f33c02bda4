//! Wire formats: each turns a record's bytes into a change. Their only I/O is to ask a `Registry`.

mod avro;
mod connect;
pub mod debezium;
mod json;

pub use avro::Registry;
pub use connect::{Encoding, Reading};

use std::sync::Arc;

use crate::model::{Class, Content, Failure, Fault, Image, Record, Step, named_enum};

named_enum! {
    #[derive(Default)]
    Format {
        #[default]
        Debezium = "debezium",
    }
}

/// It remembers the schemas and shapes that it has seen, which changes its speed and never its answer.
pub trait Decoder: Send + Sync {
    /// It fails only if a schema cannot be fetched, which is not the record's fault.
    fn decode(&mut self, record: &Record) -> Result<Content, Failure>;

    /// A start of this value that the decoder knows already, and that records may therefore share.
    fn known_start(&self, topic: &str, value: &[u8]) -> Option<Arc<str>>;
}

/// A format, with what it needs.
#[derive(Clone)]
pub struct Decoding {
    pub format: Format,
    pub registry: Option<Arc<dyn Registry>>,
}

impl Decoding {
    pub fn decoder(&self) -> Box<dyn Decoder> {
        match self.format {
            Format::Debezium => Box::new(debezium::Debezium::new(avro::Plans::new(self.registry.clone()))),
        }
    }
}

/// Why some bytes are not a change. It never quotes them.
#[derive(Debug)]
pub struct Unreadable(String);

impl Unreadable {
    fn into_content(self, part: &str, key: Option<Image>) -> Content {
        let message = format!("the record's {part} {}", self.0);
        Content::Undecodable {
            fault: Fault::new(Class::Undecodable, Step::Decode, "undecodable", message).into(),
            key,
        }
    }
}

impl From<&str> for Unreadable {
    fn from(reason: &str) -> Self {
        Self(reason.into())
    }
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        let what = match error.classify() {
            serde_json::error::Category::Eof => "is JSON that is cut off",
            serde_json::error::Category::Data => "is JSON of another shape than the format's",
            _ => "is not valid JSON",
        };
        Self(format!("{what} (at byte {})", error.column()))
    }
}

/// Finds or makes an item in a bounded list that has the last one used at its end.
fn recall<T>(
    known: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> Result<T, Unreadable>,
) -> Result<&mut T, Unreadable> {
    const MOST: usize = 1024;
    match known.iter().rposition(is_it) {
        Some(index) => known[index..].rotate_left(1),
        None => {
            known.push(make()?);
            known.drain(..known.len().saturating_sub(MOST));
        }
    }
    Ok(known.last_mut().expect("just found or made"))
}
