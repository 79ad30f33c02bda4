//! The `{"schema": …, "payload": …}` that the JSON converter may put around a key or a value.

use bytes::Bytes;
use bytestring::ByteString;

use super::recall;
use super::schema::Schema;
use crate::format::Unreadable;
use crate::format::json::{self, Members};

/// A schema is several times the size of its payload and the same on every record, so it is
/// recognised by its bytes and parsed once.
#[derive(Default)]
pub struct Wrappers {
    known: Vec<Wrapper>,
    bare: Schema,
}

struct Wrapper {
    /// Everything up to the payload, as the converter writes it.
    opening: String,
    schema: Schema,
}

impl Wrappers {
    /// The payload and its schema. `None` when the payload is null.
    pub fn open(&mut self, bytes: &Bytes) -> Result<Option<(ByteString, &mut Schema)>, Unreadable> {
        let opens =
            |wrapper: &Wrapper| bytes.starts_with(wrapper.opening.as_bytes()) && bytes.ends_with(b"}");
        let (payload, schema) = match self.known.iter().rposition(opens) {
            Some(index) => {
                self.known[index..].rotate_left(1);
                let wrapper = self.known.last_mut().expect("just found");
                (json::as_text(bytes.slice(wrapper.opening.len()..bytes.len() - 1))?, &mut wrapper.schema)
            }
            None => self.parse(json::as_text(bytes.clone())?)?,
        };
        Ok((payload.trim_ascii() != "null").then_some((payload, schema)))
    }

    fn parse(&mut self, text: ByteString) -> Result<(ByteString, &mut Schema), Unreadable> {
        if text.starts_with(r#"{"before":"#) || !text.contains(r#""payload""#) {
            return Ok((text, &mut self.bare));
        }
        let Members(members) = serde_json::from_str(&text)?;
        let member =
            |wanted: &str| members.iter().find(|(name, _)| name.0 == wanted).map(|(_, raw)| raw.get());
        let (Some(schema), Some(payload), 2) = (member("schema"), member("payload"), members.len()) else {
            return Ok((text.clone(), &mut self.bare));
        };
        let opening = format!(r#"{{"schema":{schema},"payload":"#);
        let new = || Ok(Wrapper { opening: opening.clone(), schema: Schema::parse(schema)? });
        let wrapper = recall(&mut self.known, |wrapper| wrapper.opening == opening, new)?;
        Ok((text.slice_ref(payload), &mut wrapper.schema))
    }
}
