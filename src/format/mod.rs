//! Wire formats: each turns a record's bytes into a change. Their only I/O is to ask a `Registry`.

mod allowance;
mod avro;
mod canal;
mod connect;
pub mod debezium;
mod dms;
mod envelope;
mod goldengate;
mod json;
mod likeness;
mod literal;
mod maxwell;
mod memory;
mod qlik;
mod reading;
mod trailer;

use std::collections::HashSet;
use std::sync::Arc;

pub use avro::Registry;
pub use connect::Encoding;
pub use reading::Reading;

use crate::model::limits::{COLUMNS, NAME_BYTES, RECORD_BYTES, SCHEMA_BYTES};
use crate::model::{
    Binary, Change, Class, Content, Failure, Fault, Field, Image, Record, SourceTable, Stamp, Step,
    named_enum,
};
use envelope::Envelopes;
use memory::recall;

/// How serde_json begins to say so.
const TOO_DEEP: &str = "recursion limit";

named_enum! {
    #[derive(Default)]
    Format {
        #[default]
        Debezium = "debezium",
        Flat = "flat",
        Qlik = "qlik",
        Dms = "dms",
        GoldenGate = "goldengate",
        Maxwell = "maxwell",
        Canal = "canal",
    }
}

impl Format {
    /// Its records say which is the last of a source transaction.
    pub fn marks_transactions(self) -> bool {
        matches!(self, Self::Qlik | Self::Maxwell)
    }
}

/// One format. It remembers the schemas and shapes that it has seen, which changes its speed and never its answer.
trait Wire: Send + Sync {
    /// Returns the first row of the message, and adds any others to `more`. It fails only if a schema cannot be
    /// fetched, which is not the record's fault.
    fn read(&mut self, record: &Record, more: &mut Vec<Change>) -> Result<Content, Failure>;

    fn known_start(&self, _topic: &str, _value: &[u8]) -> Option<Arc<str>> {
        None
    }
}

/// A format, with what it needs.
#[derive(Clone)]
pub struct Decoding {
    pub format: Format,
    pub registry: Option<Arc<dyn Registry>>,
    pub binary: Option<Binary>,
    pub wants_stamps: bool,
}

pub struct Decoder {
    wire: Box<dyn Wire>,
    decoding: Decoding,
    learnt_bytes: usize,
}

impl Decoding {
    pub fn decoder(&self) -> Decoder {
        let Self { format, wants_stamps, .. } = *self;
        let debezium = || debezium::Debezium::new(avro::Plans::new(self.registry.clone()), wants_stamps);
        let wire: Box<dyn Wire> = match format {
            Format::Debezium => Box::new(debezium()),
            Format::Flat => Box::new(debezium::Flat::new(debezium())),
            Format::Qlik => Box::new(Envelopes::<qlik::Qlik>::new(self)),
            Format::Dms => Box::new(Envelopes::<dms::Dms>::new(self)),
            Format::GoldenGate => Box::new(Envelopes::<goldengate::GoldenGate>::new(self)),
            Format::Maxwell => Box::new(Envelopes::<maxwell::Maxwell>::new(self)),
            Format::Canal => Box::new(Envelopes::<canal::Canal>::new(self)),
        };
        Decoder { wire, decoding: self.clone(), learnt_bytes: 0 }
    }
}

impl Decoder {
    /// The row of the message that the record's origin names.
    pub fn decode(&mut self, record: &Record) -> Result<Content, Failure> {
        let mut more = Vec::new();
        let first = self.decode_rows(record, &mut more)?;
        Ok(match (record.origin.row as usize).checked_sub(1) {
            Some(index) if index < more.len() => Content::Change(more.swap_remove(index)),
            // What a person has put in its place may be a message of that one row.
            Some(_) if !more.is_empty() => {
                Unreadable::from("has fewer rows than it had").into_content("value", None)
            }
            _ => first,
        })
    }

    /// For a message that was parked before its rows were known. One exception cannot stand for several.
    pub fn decode_only_row(&mut self, record: &Record) -> Result<Content, Failure> {
        let mut more = Vec::new();
        let first = self.decode_rows(record, &mut more)?;
        let several = || {
            Unreadable::from(
                "holds several rows, which a replay cannot part; `reload` from its offset, and discard it",
            )
        };
        Ok(if more.is_empty() { first } else { several().into_content("value", None) })
    }

    /// Returns the first row of the message, and puts any others into `more`, which is empty.
    pub fn decode_rows(&mut self, record: &Record, more: &mut Vec<Change>) -> Result<Content, Failure> {
        if record.size() > RECORD_BYTES {
            let reason = format!("is larger than {} MiB", RECORD_BYTES >> 20);
            return Ok(Unreadable(reason).into_content("value", None));
        }
        if self.learnt_bytes > memory::MOST_BYTES {
            *self = self.decoding.decoder();
        }
        let (allowed, Decoding { format, wants_stamps, .. }) =
            (allowance::of(record.whole_size()), &self.decoding);
        let (first, spent) = allowance::within(allowed, || self.wire.read(record, more));
        self.learnt_bytes += memory::take_noted();
        let mut first = first?;
        if spent > allowed {
            more.clear();
            let reason = format!("holds too many values: they would take more than {} MiB", allowed >> 20);
            return Ok(Unreadable(reason).into_content("value", None));
        } else if let Content::Change(change) = &mut first {
            change.swelling = spent as u32;
        }
        match &mut first {
            Content::Undecodable { fault, .. } => {
                if let Some(other) = record
                    .whole_value()
                    .and_then(|value| likeness::of(&value))
                    .filter(|other| other != format)
                {
                    fault.message += &format!("; it looks like `{other}`, and `source.format` is `{format}`");
                }
            }
            Content::Change(first) if *wants_stamps => {
                for (row, change) in (0..).zip([first].into_iter().chain(more)) {
                    change.stamp.get_or_insert_with(|| Stamp::at(record, None, None)).origin.row = row;
                }
            }
            _ => {}
        }
        Ok(first)
    }

    /// A start of this value that the decoder knows already, and that records may therefore share.
    pub fn known_start(&self, topic: &str, value: &[u8]) -> Option<Arc<str>> {
        self.wire.known_start(topic, value)
    }
}

/// Why some bytes are not a change. It never quotes them.
#[derive(Debug)]
pub struct Unreadable(String);

impl Unreadable {
    fn too_wide() -> Self {
        Self(format!("has more than {COLUMNS} columns"))
    }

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
        let (said, too_wide) = (error.to_string(), Self::too_wide().0);
        let what = match error.classify() {
            serde_json::error::Category::Eof => "is JSON that is cut off",
            _ if said.starts_with(&too_wide) => &too_wide,
            _ if said.starts_with(TOO_DEEP) => "is nested more than 128 deep",
            serde_json::error::Category::Data => "is JSON of another shape than the format's",
            _ => "is not valid JSON",
        };
        Self(format!("{what} (at byte {})", error.column()))
    }
}

/// Of the fields of a shape that is about to be remembered.
fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Unreadable> {
    let mut seen = HashSet::new();
    for name in names {
        memory::note(name.len() + size_of::<(Field, Encoding)>());
        if seen.len() == COLUMNS {
            return Err(Unreadable::too_wide());
        } else if name.len() > NAME_BYTES {
            return Err(Unreadable(format!("names a field with more than {NAME_BYTES} bytes")));
        } else if !seen.insert(name) {
            return Err("has two fields of the same name".into());
        }
    }
    Ok(())
}

/// Of a schema that is about to be parsed and remembered.
fn check_schema(bytes: usize) -> Result<(), Unreadable> {
    if bytes > SCHEMA_BYTES {
        return Err(Unreadable(format!("has more than {} MiB of schema", SCHEMA_BYTES >> 20)));
    }
    // Its text, and what is made of that.
    memory::note(4 * bytes);
    Ok(())
}

/// Records of one table share it. With no name, it is the topic's.
fn source_table(
    known: &mut Vec<Arc<SourceTable>>,
    topic: &str,
    names @ [database, schema, name]: [&str; 3],
    is_collection: bool,
) -> Result<Arc<SourceTable>, Unreadable> {
    // `memcmp` can take a hundred times as long on an empty string, whose pointer leads nowhere.
    let is_same = |(own, sent): (&String, &str)| if sent.is_empty() { own.is_empty() } else { own == sent };
    let is_it = |table: &Arc<SourceTable>| match table.guessed {
        true => name.is_empty(),
        false => {
            table.is_collection == is_collection
                && [&table.name, &table.schema, &table.database]
                    .into_iter()
                    .zip([name, schema, database])
                    .all(is_same)
        }
    };
    let new = || match names.map(String::from) {
        _ if name.is_empty() => Ok(SourceTable::guess(topic).into()),
        _ if names.iter().any(|name| name.len() > NAME_BYTES) => {
            Err(Unreadable(format!("names its table with more than {NAME_BYTES} bytes")))
        }
        [database, schema, name] => {
            Ok(SourceTable { database, schema, name, guessed: false, is_collection }.into())
        }
    };
    recall(known, is_it, new).cloned()
}
