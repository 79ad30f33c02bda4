//! Wire formats: each turns a record's bytes into a change. None does I/O.

pub mod debezium;
mod json;

use std::sync::Arc;

use crate::model::{Class, Content, Fault, Image, Record, Step, named_enum};

named_enum! {
    #[derive(Default)]
    Format {
        #[default]
        Debezium = "debezium",
    }
}

/// It remembers the schemas and shapes that it has seen, which changes its speed and never its answer.
pub trait Decoder: Send + Sync {
    fn decode(&mut self, record: &Record) -> Content;

    /// A start of this value that the decoder knows already, and that records may therefore share.
    fn known_start(&self, topic: &str, value: &[u8]) -> Option<Arc<str>>;
}

impl Format {
    pub fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Debezium => Box::<debezium::Debezium>::default(),
        }
    }
}

/// Why some bytes are not a change. It never quotes them.
#[derive(Debug)]
struct Unreadable(String);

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
