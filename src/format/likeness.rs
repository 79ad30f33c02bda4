//! Which format a record looks like, for the message about one that cannot be read.

use super::Format;
use super::json::Members;

pub fn of(value: &[u8]) -> Option<Format> {
    let Members(mut members) = serde_json::from_slice(value).ok()?;
    if let [(schema, _), (name, payload)] = &members[..]
        && schema.0 == "schema"
        && name.0 == "payload"
    {
        Members(members) = serde_json::from_str(payload.get()).ok()?;
    }
    by_names(&Vec::from_iter(members.iter().map(|(name, _)| &*name.0)))
}

/// By the names of a value's fields.
pub fn by_names(fields: &[&str]) -> Option<Format> {
    const SIGNS: [(&[&str], Format); 9] = [
        (&["op", "source", "after"], Format::Debezium),
        (&["__op"], Format::Flat),
        (&["__deleted"], Format::Flat),
        (&["magic", "message"], Format::Qlik),
        (&["data", "beforeData", "headers"], Format::Qlik),
        (&["op_type", "table", "pos"], Format::GoldenGate),
        (&["isDdl", "table"], Format::Canal),
        (&["database", "table", "type", "ts"], Format::Maxwell),
        (&["data", "metadata"], Format::Dms),
    ];
    SIGNS.iter().find(|(names, _)| names.iter().all(|name| fields.contains(name))).map(|(_, format)| *format)
}
