//! The `{"schema": …, "payload": …}` that the JSON converter may put around a key or a value.

use std::sync::Arc;

use bytestring::ByteString;

use super::schema::Schema;
use crate::format::json::{self, Members};
use crate::format::{Unreadable, recall};
use crate::model::{Image, Value};

/// A schema is several times the size of its payload and the same on every record, so it is
/// recognised by its bytes and parsed once.
#[derive(Default)]
pub struct Wrappers {
    known: Vec<Wrapper>,
    bare: Schema,
}

struct Wrapper {
    /// Everything up to the payload, as the converter writes it.
    opening: Arc<str>,
    schema: Schema,
}

impl Wrappers {
    pub fn opening_of(&self, bytes: &[u8]) -> Option<Arc<str>> {
        self.known
            .iter()
            .rev()
            .find(|wrapper| bytes.starts_with(wrapper.opening.as_bytes()))
            .map(|wrapper| wrapper.opening.clone())
    }

    pub fn image(&mut self, value: &Value) -> Result<Option<Image>, Unreadable> {
        let Some((payload, schema)) = self.open(value)? else { return Ok(None) };
        let members = match payload.trim_start().starts_with('{') {
            true => serde_json::from_str(&payload)?,
            // A key of one column, unwrapped from its struct.
            false => Members(vec![(json::Text::default(), serde_json::from_str(&payload)?)]),
        };
        schema.image(&payload, &members).map(Some)
    }

    /// The payload and its schema. `None` when the payload is null.
    pub fn open(&mut self, value: &Value) -> Result<Option<(ByteString, &mut Schema)>, Unreadable> {
        let Value { shared, own } = value;
        let opens = |wrapper: &Wrapper| match shared {
            Some(shared) => Arc::ptr_eq(shared, &wrapper.opening) || **shared == *wrapper.opening,
            None => own.starts_with(wrapper.opening.as_bytes()),
        };
        let (payload, schema) = match self.known.iter().rposition(opens).filter(|_| own.ends_with(b"}")) {
            Some(index) => {
                self.known[index..].rotate_left(1);
                let wrapper = self.known.last_mut().expect("just found");
                // Another decoder may have recognised it. With its copy, the next record is told by its address.
                if let Some(shared) = shared.as_ref().filter(|shared| !Arc::ptr_eq(shared, &wrapper.opening))
                {
                    wrapper.opening = shared.clone();
                }
                let start = if shared.is_some() { 0 } else { wrapper.opening.len() };
                (json::as_text(own.slice(start..own.len() - 1))?, &mut wrapper.schema)
            }
            None => self.parse(json::as_text(value.whole())?)?,
        };
        Ok((payload.trim_ascii() != "null").then_some((payload, schema)))
    }

    fn parse(&mut self, text: ByteString) -> Result<(ByteString, &mut Schema), Unreadable> {
        // A wrapper has no other member that it could start with.
        let first = text.trim_start().strip_prefix('{').unwrap_or_default().trim_start();
        if !first.starts_with(r#""schema""#) && !first.starts_with(r#""payload""#) {
            return Ok((text, &mut self.bare));
        }
        let Members(members) = serde_json::from_str(&text)?;
        let member =
            |wanted: &str| members.iter().find(|(name, _)| name.0 == wanted).map(|(_, raw)| raw.get());
        let (Some(schema), Some(payload), 2) = (member("schema"), member("payload"), members.len()) else {
            return Ok((text.clone(), &mut self.bare));
        };
        let opening = format!(r#"{{"schema":{schema},"payload":"#);
        let new = || Ok(Wrapper { opening: opening.as_str().into(), schema: Schema::parse(schema)? });
        let wrapper = recall(&mut self.known, |wrapper| *wrapper.opening == *opening, new)?;
        Ok((text.slice_ref(payload), &mut wrapper.schema))
    }
}
