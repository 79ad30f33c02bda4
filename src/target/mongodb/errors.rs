//! What each of MongoDB's errors means for the batch.

use bson::{Bson, Document};
use mongodb::error::{Error, ErrorKind, TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT};

use crate::model::{Check, Class, Failure, Fault, Need, Step, Table};

const UNAUTHORIZED: i32 = 13;
const WRITE_CONFLICT: i32 = 112;
/// The network, a timeout, an election, shutdown, a kill, and a full disk.
const OUTAGES: &[i32] = &[
    6, 7, 24, 43, 50, 64, 89, 91, 117, 189, 237, 246, 251, 262, 9001, 10107, 11600, 11601, 11602, 13435,
    13436, 14031,
];

const INVALID: &str = "the collection's validator refuses the document";

/// The refusal that a write would get.
pub fn breach(Check { name, condition, .. }: &Check) -> Box<Fault> {
    let detail = Some(format!("`{name}` must satisfy {condition}"));
    Fault { detail, ..Fault::new(Class::Data, Step::Write, "121", INVALID) }.in_column(name).into()
}

pub fn code(error: &Error) -> Option<i32> {
    if let ErrorKind::Command(command) = &*error.kind { Some(command.code) } else { None }
}

/// For commands that carry no documents.
pub fn failure(error: Error) -> Failure {
    let is_passing = error.contains_label(TRANSIENT_TRANSACTION_ERROR)
        || error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT)
        || matches!(
            *error.kind,
            ErrorKind::Io(_)
                | ErrorKind::ServerSelection { .. }
                | ErrorKind::ConnectionPoolCleared { .. }
                | ErrorKind::DnsResolve { .. }
        );
    match code(&error) {
        // Where a SQL server would wait for the other transaction, this one loses at once.
        Some(WRITE_CONFLICT) => Failure::Stale,
        code if is_passing || code.is_some_and(|code| OUTAGES.contains(&code)) => {
            Failure::Outage(describe(&error))
        }
        _ => Failure::Unknown(describe(&error)),
    }
}

pub fn describe(error: &Error) -> String {
    match &*error.kind {
        ErrorKind::Command(command) => format!("MongoDB says: {} ({})", command.message, command.code),
        // The whole of it describes each server at length.
        ErrorKind::ServerSelection { message, .. } => {
            let cause = message
                .split_once("Error: Kind: ")
                .map_or("there is no primary", |(_, rest)| rest.split(", labels").next().unwrap_or(rest));
            format!("MongoDB: {cause}")
        }
        other => format!("MongoDB: {other}"),
    }
}

pub fn refusal(error: Error, table: &Table) -> Failure {
    match &*error.kind {
        ErrorKind::Command(command) if !error.contains_label(TRANSIENT_TRANSACTION_ERROR) => {
            write_error(&bson::doc! { "code": command.code, "errmsg": &command.message }, table)
        }
        _ => failure(error),
    }
}

pub fn write_error(error: &Document, table: &Table) -> Failure {
    let (code, said) = (error.get_i32("code").unwrap_or(0), error.get_str("errmsg").unwrap_or_default());
    let (class, message) = match code {
        WRITE_CONFLICT => return Failure::Stale,
        _ if OUTAGES.contains(&code) => return Failure::Outage(format!("MongoDB says: {said} ({code})")),
        UNAUTHORIZED => {
            return Fault::new(
                Class::Table,
                Step::Write,
                "13",
                format!("this user may not read and write `{}`", table.name),
            )
            .into();
        }
        11000 => (Class::Data, "another document has the same value in a unique index"),
        121 => (Class::Data, INVALID),
        10334 | 17280 | 17419 | 17420 => (Class::Truncation, "the document is too large for the target"),
        2 | 14 | 15 | 28 | 52 | 53 | 55 | 56 | 57 | 61 | 66 | 171 | 16755 | 16766 | 17261 | 17262 => {
            (Class::Data, "the target cannot take one of the values")
        }
        // The server's message may quote a document, and this goes into logs and control events.
        _ => return Failure::Unknown(format!("MongoDB gives the error {code}")),
    };
    let details = error.get("errInfo");
    let in_index = error
        .get_document("keyPattern")
        .ok()
        .filter(|index| index.len() == 1)
        .and_then(|index| index.keys().next().cloned());
    Fault {
        need: (code == 11000).then_some(Need::FreeValue),
        column: in_index.or_else(|| details.and_then(property)),
        detail: Some(details.map_or(said.into(), |details| format!("{said}: {details}"))),
        ..Fault::new(class, Step::Write, &code.to_string(), message)
    }
    .into()
}

/// The first property that a validator's report names.
fn property(report: &Bson) -> Option<String> {
    match report {
        Bson::Array(items) => items.iter().find_map(property),
        Bson::Document(members) => {
            let missing = members.get_array("missingProperties").ok().and_then(|names| names.first());
            let named = members.get("propertyName").or(missing).and_then(Bson::as_str).map(String::from);
            named.or_else(|| members.values().find_map(property))
        }
        _ => None,
    }
}
