//! What each of SQLite's errors means for the batch.

use rusqlite::{Error, ErrorCode, ffi};

use crate::model::{Class, Failure, Fault, Need, Step, Table};

pub fn failure(error: Error) -> Failure {
    use ErrorCode::*;
    let message = format!("SQLite says: {error}");
    match error.sqlite_error_code() {
        Some(
            DatabaseBusy | DatabaseLocked | ReadOnly | DiskFull | SystemIoFailure | CannotOpen | OutOfMemory,
        ) => Failure::Outage(message),
        Some(NotADatabase | DatabaseCorrupt) => Failure::Fatal(message),
        _ => Failure::Unknown(message),
    }
}

/// A function's message may quote a row, and this goes into logs and control events.
pub fn among_rows(error: Error) -> Failure {
    let unquoted =
        |said: String| said.split(['\'', '"']).next().map(|start| start.trim_end_matches([' ', ':']).into());
    match error {
        Error::SqliteFailure(cause, said) => failure(Error::SqliteFailure(cause, said.and_then(unquoted))),
        other => failure(other),
    }
}

pub fn refusal(error: Error, table: &Table) -> Failure {
    let Some(&ffi::Error { code, extended_code }) = error.sqlite_error() else { return failure(error) };
    let extended_code = extended_code.get();
    let is_duplicate =
        matches!(extended_code, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY);
    let (class, message) = match (code, extended_code) {
        (_, ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => return broken_foreign_key().into(),
        (_, ffi::SQLITE_CONSTRAINT_NOTNULL) => (Class::Data, "a NOT NULL column would be NULL"),
        (_, ffi::SQLITE_CONSTRAINT_TRIGGER) => (Class::Data, "a trigger or a restriction refused the row"),
        _ if is_duplicate => (Class::Data, "another row has the same value in a unique key"),
        (ErrorCode::ConstraintViolation, _) => (Class::Data, "the row breaks a constraint"),
        (ErrorCode::TypeMismatch, _) => (Class::Data, "the target cannot take one of the values"),
        (ErrorCode::TooBig, _) => (Class::Truncation, "a value is too large for the target"),
        _ => return among_rows(error),
    };
    let detail = error.to_string();
    let is_named = |column: &&String| detail.ends_with(&format!(": {}.{column}", table.name.name));
    let column = table.columns.iter().map(|column| &column.name).find(is_named).cloned();
    Fault {
        need: is_duplicate.then_some(Need::FreeValue),
        column,
        detail: Some(detail),
        ..Fault::new(class, Step::Write, &extended_code.to_string(), message)
    }
    .into()
}

pub fn broken_foreign_key() -> Fault {
    let code = ffi::SQLITE_CONSTRAINT_FOREIGNKEY.to_string();
    let fault = Fault::new(Class::Data, Step::Write, &code, "the change breaks a foreign key");
    Fault { need: Some(Need::Parent), ..fault }
}
