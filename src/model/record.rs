//! A record as Kafka or a dump delivers it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::packing::{put_part, take_part};
use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub topic: Arc<str>,
    #[serde(rename = "partition")]
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.index)
    }
}

/// A change's place in the log.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    #[serde(flatten)]
    pub partition: Partition,
    pub offset: i64,
    /// Tells apart the rows of a message that holds several.
    #[serde(default, skip_serializing_if = "is_first")]
    pub row: u32,
}

fn is_first(row: &u32) -> bool {
    *row == 0
}

impl Origin {
    pub fn place(&self) -> (i64, u32) {
        (self.offset, self.row)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.partition, self.offset)?;
        if self.row > 0 { write!(f, " (row {})", self.row) } else { Ok(()) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub origin: Origin,
    /// Milliseconds from 1970.
    pub timestamp: Option<i64>,
    pub key: Option<Bytes>,
    pub value: Option<Value>,
    pub headers: Headers,
    /// What a person has changed in it while it was parked. The bytes above stay as they came.
    pub correction: Option<Arc<Correction>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Correction {
    /// A key and a value that take the place of the record's.
    pub bytes: Option<(Option<Bytes>, Option<Bytes>)>,
    /// Values by target column, as text. `None` is NULL.
    pub cells: BTreeMap<String, Option<String>>,
}

impl Record {
    /// The memory that it alone holds.
    pub fn size(&self) -> usize {
        self.key.as_ref().map_or(0, Bytes::len)
            + self.value.as_ref().map_or(0, |value| value.own.len())
            + self.headers.0.len()
    }

    /// With what it shares with others.
    pub fn whole_size(&self) -> usize {
        self.size() + self.value.as_ref().and_then(|value| value.shared.as_deref()).map_or(0, str::len)
    }

    pub fn whole_value(&self) -> Option<Bytes> {
        self.value.as_ref().map(Value::whole)
    }

    /// With the key and value of its correction, if that has any.
    pub fn corrected(&self) -> Self {
        match self.correction.as_ref().and_then(|correction| correction.bytes.clone()) {
            Some((key, value)) => Self { key, value: value.map(Value::from), ..self.clone() },
            None => self.clone(),
        }
    }

    pub fn fingerprint(&self) -> i64 {
        fingerprint([&self.key, &self.whole_value()].map(|part| part.as_deref().unwrap_or_default()))
    }

    /// Appends the form in which the ledger keeps a record.
    pub fn pack(&self, out: &mut Vec<u8>) {
        put_part(out, Some(self.origin.partition.topic.as_bytes()));
        out.put_i32(self.origin.partition.index);
        out.put_i64(self.origin.offset);
        out.put_u32(self.origin.row);
        out.put_i64(self.timestamp.unwrap_or(-1));
        put_part(out, self.key.as_deref());
        put_part(out, self.whole_value().as_deref());
        put_part(out, Some(&self.headers.0));
        let correction = self.correction.as_ref().map(|correction| {
            let mut packed = Vec::new();
            put_part(&mut packed, Some(&serde_json::to_vec(&correction.cells).expect("plain data")));
            correction
                .bytes
                .iter()
                .flat_map(|(key, value)| [key, value])
                .for_each(|part| put_part(&mut packed, part.as_deref()));
            packed
        });
        put_part(out, correction.as_deref());
    }

    /// Takes one packed record off the front of `packed`. `None` if it is damaged.
    pub fn unpack(packed: &mut Bytes) -> Option<Self> {
        let topic = take_part(packed)??;
        let partition = Partition::new(str::from_utf8(&topic).ok()?, packed.try_get_i32().ok()?);
        let (offset, row) = (packed.try_get_i64().ok()?, packed.try_get_u32().ok()?);
        Some(Self {
            origin: Origin { partition, offset, row },
            timestamp: Some(packed.try_get_i64().ok()?).filter(|millis| *millis >= 0),
            key: take_part(packed)?,
            value: take_part(packed)?.map(Value::from),
            headers: Headers(take_part(packed)??),
            correction: match take_part(packed)? {
                None => None,
                Some(mut packed) => {
                    let cells = serde_json::from_slice(&take_part(&mut packed)??).ok()?;
                    Some(
                        Correction { cells, bytes: take_part(&mut packed).zip(take_part(&mut packed)) }
                            .into(),
                    )
                }
            },
        })
    }
}

/// A value in two pieces. The schema that a JSON value starts with is most of it and the same on
/// every record, so records share one copy.
#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    pub shared: Option<Arc<str>>,
    pub own: Bytes,
}

impl Value {
    pub fn whole(&self) -> Bytes {
        self.shared
            .as_ref()
            .map_or_else(|| self.own.clone(), |shared| [shared.as_bytes(), &self.own].concat().into())
    }
}

impl From<Bytes> for Value {
    fn from(own: Bytes) -> Self {
        Self { shared: None, own }
    }
}

/// Names and values in one buffer, since most records' headers are never looked at.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Headers(pub Bytes);

impl Headers {
    pub fn append(out: &mut impl BufMut, name: &[u8], value: Option<&[u8]>) {
        put_part(out, Some(name));
        put_part(out, value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Bytes, Option<Bytes>)> + use<> {
        let mut rest = self.0.clone();
        std::iter::from_fn(move || Some((take_part(&mut rest)??, take_part(&mut rest)?)))
    }

    pub fn get(&self, name: &str) -> Option<Bytes> {
        self.iter().find(|(found, _)| found == name)?.1
    }
}

/// A hash that may be stored: it is the same in every release and on every machine.
pub fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> i64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().as_slice().get_i64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_keeps_null_apart_from_empty() {
        let mut headers = Vec::new();
        Headers::append(&mut headers, b"null", None);
        Headers::append(&mut headers, b"empty", Some(b""));
        let record = Record {
            origin: Origin { partition: Partition::new("t", 3), offset: 7, row: 1 },
            timestamp: Some(5),
            key: None,
            value: Some(Bytes::new().into()),
            headers: Headers(headers.into()),
            correction: Some(
                Correction { bytes: Some((None, Some("v".into()))), cells: [("c".into(), None)].into() }
                    .into(),
            ),
        };
        let mut packed = Vec::new();
        record.pack(&mut packed);
        assert_eq!(Record::unpack(&mut Bytes::copy_from_slice(&packed[..packed.len() - 1])), None);
        assert_eq!(Record::unpack(&mut packed.into()).as_ref(), Some(&record));
        assert_eq!((record.headers.get("null"), record.headers.get("empty")), (None, Some(Bytes::new())));
    }
}
