//! What each of PostgreSQL's errors means for the batch.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::DbError;

use crate::model::{Class, Constraint, Failure, Fault, Step, Table};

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
    let Some((db, fault)) = error.as_db_error().and_then(|db| Some((db, fault(db)?))) else {
        return failure(error);
    };
    let by_constraint = table.constraint_columns.iter().find(|(name, _)| db.constraint() == Some(name));
    let in_copy =
        |column: &&str| db.where_().is_some_and(|context| context.contains(&format!(", column {column}: ")));
    let column = db
        .column()
        .or(by_constraint.map(|(_, column)| table.columns[*column].name.as_str()))
        .or_else(|| table.columns.iter().map(|column| column.name.as_str()).find(in_copy));
    Fault { column: column.map(String::from), ..fault }.into()
}

pub fn deferred_refusal(error: Error) -> Failure {
    error.as_db_error().and_then(fault).map_or_else(|| failure(error), Failure::from)
}

pub fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db), _) => format!("PostgreSQL says: {} ({})", db.message(), db.code().code()),
        (None, Some(cause)) => format!("PostgreSQL: {error}: {cause}"),
        (None, None) => format!("PostgreSQL: {error}"),
    }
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
    let (class, message) = match code {
        _ if is_outage(error) => return None,
        _ if error.routine() == Some("exec_stmt_raise") => (Class::Data, "a trigger refused the row".into()),
        "22001" | "22003" | "54000" => (Class::Truncation, "a value is too large for the target".into()),
        "23502" => (Class::Data, "a NOT NULL column would be NULL".into()),
        "23503" | "23001" => (Class::Data, format!("the change breaks the foreign key{constraint}")),
        "23505" => (Class::Data, format!("another row has the same value in the unique key{constraint}")),
        _ if code.starts_with("23") || code == "44000" => {
            (Class::Data, format!("the row breaks the constraint{constraint}"))
        }
        _ if code.starts_with("22") || code == "54001" => {
            (Class::Data, "the target cannot take one of the values".into())
        }
        _ if code.starts_with("P0") => (Class::Data, "a trigger refused the row".into()),
        // These speak of names and privileges, never of values.
        "0A000" | "3F000" | "42501" | "42703" | "42804" | "42809" | "42846" | "42883" | "428C9" | "42P01" => {
            return Some(Fault::new(
                Class::Table,
                Step::Write,
                code,
                format!("PostgreSQL says: {}", error.message()),
            ));
        }
        _ => return None,
    };
    let detail = error.detail().map(|detail| format!(". {detail}")).unwrap_or_default();
    let constraint = match code {
        "23505" => Some(Constraint::Unique),
        "23503" | "23001" => Some(Constraint::ForeignKey),
        _ => None,
    };
    Some(Fault {
        constraint,
        detail: Some(error.message().to_owned() + &detail),
        ..Fault::new(class, Step::Write, code, message)
    })
}
