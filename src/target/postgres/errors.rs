//! What each of PostgreSQL's errors means for the batch.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::DbError;

use crate::model::{Class, Failure, Fault, Need, Step, Table};
use crate::target::Constraints;

const TAKEN: &str = "another row has the same value in the unique key";
const BROKEN: &str = "the row breaks the constraint";

/// The refusal that a write would get.
pub fn breach(table: &Table, constraints: Constraints, name: &str) -> Box<Fault> {
    let (code, what, need) = match constraints {
        Constraints::Checks => ("23514", BROKEN, None),
        Constraints::Uniques => ("23505", TAKEN, Some(Need::FreeValue)),
    };
    let column = table
        .constraint_columns
        .iter()
        .find(|(own, _)| own == name)
        .map(|(_, column)| table.columns[*column].name.clone());
    Fault { need, column, ..Fault::new(Class::Data, Step::Write, code, format!("{what} `{name}`")) }.into()
}

/// For statements that carry no rows.
pub fn failure(error: Error) -> Failure {
    match error.as_db_error() {
        Some(db) if is_outage(db) => Failure::Outage(describe(&error)),
        None if error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>()) => {
            Failure::Outage(describe(&error))
        }
        _ => Failure::Unknown(describe(&error)),
    }
}

pub fn refusal(error: Error, table: &Table) -> Failure {
    let Some(db) = error.as_db_error().filter(|db| !is_outage(db)) else { return failure(error) };
    let Some(fault) = fault(db) else { return unknown(db) };
    let by_constraint = table.constraint_columns.iter().find(|(name, _)| db.constraint() == Some(name));
    let in_copy =
        |column: &&str| db.where_().is_some_and(|context| context.contains(&format!(", column {column}: ")));
    let column = db
        .column()
        .or(by_constraint.map(|(_, column)| table.columns[*column].name.as_str()))
        .or_else(|| table.columns.iter().map(|column| column.name.as_str()).find(in_copy));
    Fault { column: column.map(String::from), ..fault }.into()
}

/// For statements that touch rows of any table.
pub fn deferred_refusal(error: Error) -> Failure {
    let Some(db) = error.as_db_error().filter(|db| !is_outage(db)) else { return failure(error) };
    fault(db).map_or_else(|| unknown(db), Failure::from)
}

/// The server's message may quote a row, and this goes into logs and control events.
fn unknown(error: &DbError) -> Failure {
    let (code, routine) = (error.code().code(), error.routine().unwrap_or_default());
    Failure::Unknown(format!("PostgreSQL gives the error {code} in {routine}; its own log has the message"))
}

pub fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db), _) if is_raised(db) => {
            format!("a function in PostgreSQL raises the error {}", db.code().code())
        }
        (Some(db), _) => format!("PostgreSQL says: {} ({})", db.message(), db.code().code()),
        (None, Some(cause)) => format!("PostgreSQL: {error}: {cause}"),
        (None, None) => format!("PostgreSQL: {error}"),
    }
}

/// By a user's function, which picks the code and may put a row into the message.
fn is_raised(error: &DbError) -> bool {
    error.routine() == Some("exec_stmt_raise")
}

fn is_outage(error: &DbError) -> bool {
    let code = error.code().code();
    // Connection, rollback, resources, shutdown, I/O; read-only, idle too long, in use, lock timeout.
    ["08", "40", "53", "57", "58"].contains(&&code[..2])
        || ["25006", "25P03", "55006", "55P03"].contains(&code)
}

fn fault(error: &DbError) -> Option<Fault> {
    let code = error.code().code();
    let constraint = error.constraint().map(|name| format!(" `{name}`")).unwrap_or_default();
    let of_table = || match error.where_().filter(|context| context.contains("function ")) {
        None => Fault::new(Class::Table, Step::Write, code, format!("PostgreSQL says: {}", error.message())),
        // A function may have made a name of a row's value.
        Some(_) => Fault {
            detail: Some(error.message().into()),
            ..Fault::new(
                Class::Table,
                Step::Write,
                code,
                format!("PostgreSQL gives the error {code}; its own log has the message"),
            )
        },
    };
    // A type's own parser may use any code for text that it cannot read. A statement's syntax error has a position.
    let is_unreadable = (code == "42601" && error.position().is_none())
        || error
            .where_()
            .is_some_and(|context| context.starts_with("COPY ") && context.contains(", column "));
    let (class, message) = match code {
        _ if is_raised(error) => (Class::Data, "a trigger refused the row".into()),
        // A sequence has run out, which is no row's fault.
        "2200H" => return Some(of_table()),
        // Wraparound has this code too.
        "54000" if !error.message().contains("size") && !error.message().contains("bytes") => return None,
        "22001" | "22003" | "54000" => (Class::Truncation, "a value is too large for the target".into()),
        "23502" => (Class::Data, "a NOT NULL column would be NULL".into()),
        "23503" | "23001" => (Class::Data, format!("the change breaks the foreign key{constraint}")),
        "23505" => (Class::Data, format!("{TAKEN}{constraint}")),
        _ if code.starts_with("23") || code == "44000" => (Class::Data, format!("{BROKEN}{constraint}")),
        _ if code.starts_with("22") || code == "54001" || is_unreadable => {
            (Class::Data, "the target cannot take one of the values".into())
        }
        _ if code.starts_with("P0") => (Class::Data, "a trigger refused the row".into()),
        // These speak of names and privileges, never of values.
        "0A000" | "3F000" | "42501" | "42601" | "42703" | "42804" | "42809" | "42846" | "42883" | "428C9"
        | "42P01" => {
            return Some(of_table());
        }
        _ => return None,
    };
    let detail = error.detail().map(|detail| format!(". {detail}")).unwrap_or_default();
    let need = match code {
        "23505" => Some(Need::FreeValue),
        "23503" | "23001" => Some(Need::Parent),
        _ => None,
    };
    Some(Fault {
        need,
        detail: Some(error.message().to_owned() + &detail),
        ..Fault::new(class, Step::Write, code, message)
    })
}
