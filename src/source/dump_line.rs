//! One line of a dump, as `kcat -J` prints it.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};

use crate::model::{Headers, Origin, Record, Value};

/// The part of a line that is quick to read.
#[derive(Deserialize)]
pub struct Place<'a> {
    #[serde(borrow)]
    pub topic: Cow<'a, str>,
    pub partition: u16,
    pub offset: i64,
}

#[derive(Deserialize)]
struct Contents {
    ts: Option<i64>,
    key: Option<Raw>,
    key_base64: Option<String>,
    #[serde(default, deserialize_with = "present")]
    payload: Option<Option<Raw>>,
    #[serde(default, deserialize_with = "present")]
    payload_base64: Option<Option<String>>,
    headers: Option<Vec<Option<Raw>>>,
}

/// Tells a null from a member that is missing.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// A string that need not be UTF-8, since kcat prints bytes as they are.
struct Raw(Bytes);

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Copy;

        impl Visitor<'_> for Copy {
            type Value = Raw;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Raw, E> {
                Ok(Raw(Bytes::copy_from_slice(bytes)))
            }
        }

        deserializer.deserialize_bytes(Copy)
    }
}

pub fn place(line: &[u8]) -> Result<Place<'_>, String> {
    if [b"\xff\xfe", b"\xfe\xff", b"{\0", b"\0{"].iter().any(|start| line.starts_with(*start)) {
        return Err("it is UTF-16; save the file as UTF-8".into());
    } else if !line.starts_with(b"{") || line == b"{" {
        return Err("expected one JSON object on each line, as `kcat -J` prints them".into());
    }
    let place: Place = serde_json::from_slice(line).map_err(|error| match line.contains(&b'\r') {
        true => "its lines end in CR alone; save the file with LF or CRLF".into(),
        false => explain(error),
    })?;
    match (0..i64::MAX).contains(&place.offset) {
        true => Ok(place),
        false => Err("its offset is out of range".into()),
    }
}

pub fn record(line: &[u8], origin: Origin) -> Result<Record, String> {
    let contents: Contents = serde_json::from_slice(line).map_err(explain)?;
    // Taken for a null, a misspelt member would delete the row.
    if contents.payload.is_none() && contents.payload_base64.is_none() {
        return Err(
            "it has neither `payload` nor `payload_base64`; a tombstone has `\"payload\": null`".into()
        );
    }
    let bytes = |plain: Option<Raw>, encoded: Option<String>, name: &str| match encoded {
        Some(text) => BASE64_STANDARD
            .decode(text)
            .map(|bytes| Some(bytes.into()))
            .or(Err(format!("`{name}` is not base64"))),
        None => Ok(plain.map(|raw| raw.0)),
    };
    let mut headers = Vec::new();
    for pair in contents.headers.unwrap_or_default().chunks(2) {
        let [Some(name), value] = pair else {
            return Err("`headers` is not a list of names and values".into());
        };
        Headers::append(&mut headers, &name.0, value.as_ref().map(|value| &*value.0));
    }
    Ok(Record {
        origin,
        timestamp: contents.ts.filter(|millis| *millis >= 0),
        key: bytes(contents.key, contents.key_base64, "key_base64")?,
        value: bytes(contents.payload.flatten(), contents.payload_base64.flatten(), "payload_base64")?
            .map(Value::from),
        headers: Headers(headers.into()),
        correction: None,
    })
}

fn explain(error: serde_json::Error) -> String {
    let (text, column) = (error.to_string(), error.column());
    let what = text.rsplit_once(" at line ").map_or(&*text, |(what, _)| what);
    match what.rsplit_once(", expected ") {
        _ if error.is_eof() => "it is cut off".into(),
        // What was found instead may be a row's value.
        Some((_, expected)) if error.is_data() => {
            let plain = match expected {
                "u16" => "a partition's number, from 0 to 65535,",
                "i64" => "a whole number",
                "a sequence" => "a list",
                other => other,
            };
            format!("expected {plain} at byte {column}")
        }
        _ => format!("{what} at byte {column}"),
    }
}
