//! Dead letters: the original record, with headers that say what became of it.

use crate::apply::Incident;
use crate::kafka::{OwnTopics, Payload};
use crate::ledger::Message;
use crate::model::{Class, Headers, Step};
use crate::policy::Action;

const OMITTED: &[u8] = b"sluicegate.omitted";
const ALL_OMITTED: &[u8] = b"key, value, headers";

/// `None` for an error that the policy lets pass, and for an exception that has had its letter.
pub fn letter(incident: &Incident, task: &str, topics: &OwnTopics) -> Option<Message> {
    let Incident { id, record, table, fault, action, .. } = incident;
    if *action < Action::Log || incident.is_known {
        return None;
    }
    let has_payload = topics.payload == Payload::Full;
    let added = [
        ("__connect.errors.topic", &*record.origin.partition.topic),
        ("__connect.errors.partition", &record.origin.partition.index.to_string()),
        ("__connect.errors.offset", &record.origin.offset.to_string()),
        ("__connect.errors.connector.name", task),
        ("__connect.errors.stage", if fault.step == Step::Decode { "VALUE_CONVERTER" } else { "TASK_PUT" }),
        (
            "__connect.errors.exception.message",
            &if has_payload { fault.in_full() } else { fault.message.clone() },
        ),
        ("sluicegate.id", id),
        ("sluicegate.row", &record.origin.row.to_string()),
        ("sluicegate.class", fault.class.name()),
        ("sluicegate.step", fault.step.name()),
        ("sluicegate.table", table),
        ("sluicegate.column", fault.column.as_deref().unwrap_or_default()),
        ("sluicegate.code", &fault.code),
        ("sluicegate.action", action.name()),
    ];
    let mut headers = Vec::new();
    // A record that has been a dead letter before has these names already.
    for (name, value) in
        record.headers.iter().filter(|(name, _)| has_payload && !added.iter().any(|(ours, _)| name == ours))
    {
        Headers::append(&mut headers, &name, value.as_deref());
    }
    for (name, value) in added {
        Headers::append(&mut headers, name.as_bytes(), Some(value.as_bytes()));
    }
    if !has_payload {
        Headers::append(&mut headers, OMITTED, Some(ALL_OMITTED));
    }
    Some(Message {
        topic: if fault.class == Class::Undecodable {
            topics.opaque.clone()
        } else {
            topics.letters_of(table)
        },
        key: record.key.clone().filter(|_| has_payload),
        value: record.whole_value().filter(|_| has_payload),
        headers: Headers(headers.into()),
    })
}

/// Makes a letter smaller for a topic that cannot take it: first without its value, then with
/// nothing but the start of our own headers. The ledger still has the record whole.
pub fn shorten(letter: &Message, tries: u32) -> Message {
    let (mut headers, is_bare) = (Vec::new(), tries > 1);
    for (name, value) in letter.headers.iter() {
        let is_ours = name.starts_with(b"sluicegate.") || name.starts_with(b"__connect.errors.");
        let text = value.as_deref().map(String::from_utf8_lossy).unwrap_or_default();
        match (is_bare, is_ours) {
            _ if name == OMITTED => {}
            (false, _) => Headers::append(&mut headers, &name, value.as_deref()),
            (true, true) => {
                Headers::append(&mut headers, &name, Some(&text.as_bytes()[..text.floor_char_boundary(256)]))
            }
            (true, false) => {}
        }
    }
    Headers::append(&mut headers, OMITTED, Some(if is_bare { ALL_OMITTED } else { b"value" }));
    let key = letter.key.clone().filter(|_| !is_bare);
    Message { topic: letter.topic.clone(), key, value: None, headers: Headers(headers.into()) }
}
