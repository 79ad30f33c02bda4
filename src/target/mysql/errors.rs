//! What each error of MySQL and MariaDB means for the batch.

use mysql_async::{DriverError, Error, ServerError};

use crate::model::{Class, Failure, Fault, Need, Step, Table};

/// What an outage's code stands for.
fn outage(code: u16) -> Option<&'static str> {
    Some(match code {
        3 | 1021 | 1030 | 1114 | 1180 | 1197 => "it cannot write, and its disk may be full",
        1037 | 1038 | 1041 | 1135 | 1206 => "it is out of memory",
        1040 | 1203 | 1226 => "there are too many connections or statements",
        1047 | 3100 | 3101 => "its cluster is not ready, or has refused the commit",
        1053 | 1158..=1161 | 1317 | 1927 | 4031 => "it has ended the connection or the statement",
        1205 | 3572 => "a lock is held for too long",
        1213 => "there has been a deadlock",
        1290 | 1792 | 1836 => "it is read-only",
        1969 | 3024 => "the statement has run out of time",
        _ => return None,
    })
}

/// What the code of an error that is no row's fault stands for.
fn of_table(code: u16) -> Option<&'static str> {
    Some(match code {
        1044 | 1142 | 1143 => "a privilege is missing, for the statement or for a trigger",
        1049 | 1146 => "the statement or a trigger names a table that does not exist",
        1054 => "the statement or a trigger names a column that does not exist",
        1442 => "a trigger writes to a table that its statement uses",
        1449 => "the definer of a trigger or a view does not exist",
        1467 => "an auto-increment has run out",
        3105 => "a generated column cannot be set",
        _ => return None,
    })
}

/// For statements that carry no rows.
pub fn failure(error: Error) -> Failure {
    match &error {
        Error::Server(server) if outage(server.code).is_some() => Failure::Outage(describe(&error)),
        Error::Io(_) | Error::Driver(DriverError::ConnectionClosed) => Failure::Outage(describe(&error)),
        _ => Failure::Unknown(describe(&error)),
    }
}

pub fn describe(error: &Error) -> String {
    match error {
        Error::Server(server) => format!("MySQL says: {} ({})", server.message, server.code),
        Error::Io(cause) => format!("MySQL: {cause}"),
        other => format!("MySQL: {other}"),
    }
}

/// This goes into logs and control events. So it has words of its own, for the server's may quote a row,
/// and a trigger can put any message under any code.
pub fn refusal(error: Error, table: &Table) -> Failure {
    let Error::Server(server @ ServerError { code, state, .. }) = &error else { return failure(error) };
    match (outage(*code), fault(server, table)) {
        (Some(why), _) => Failure::Outage(format!("MySQL gives the error {code}: {why}")),
        (None, Some(fault)) => fault.into(),
        (None, None) => Failure::Unknown(format!("MySQL gives the error {code} ({state})")),
    }
}

fn fault(ServerError { code, message: said, state }: &ServerError, table: &Table) -> Option<Fault> {
    let is_signalled = state.starts_with("45");
    if let Some(why) = of_table(*code).filter(|_| !is_signalled) {
        // The ledger's tables have no triggers.
        let message =
            format!("MySQL gives the error {code}: {}", if table.is_predictable { said } else { why });
        return Some(Fault {
            detail: Some(said.clone()),
            ..Fault::new(Class::Table, Step::Write, &code.to_string(), message)
        });
    }
    let (class, message, need) = match code {
        1062 | 1586 => (Class::Data, "another row has the same value in a unique key", Some(Need::FreeValue)),
        1216 | 1217 | 1451 | 1452 | 1761 | 1762 => {
            (Class::Data, "the change breaks a foreign key", Some(Need::Parent))
        }
        1048 | 1263 | 1364 => (Class::Data, "a NOT NULL column would be NULL", None),
        1118 | 1264 | 1301 | 1406 | 1690 => (Class::Truncation, "a value is too large for the target", None),
        3819 | 4025 | 1526 => (Class::Data, "the row breaks a constraint", None),
        1642..=1644 => (Class::Data, "a trigger refused the row", None),
        1265 | 1300 | 1366 | 1416 | 1977 | 3643 | 3854 | 3988 => {
            (Class::Data, "the target cannot take one of the values", None)
        }
        _ if state.starts_with("22") => (Class::Data, "the target cannot take one of the values", None),
        _ if is_signalled => (Class::Data, "a trigger refused the row", None),
        _ => return None,
    };
    let names =
        |name: &str| [format!("olumn '{name}'"), format!("ield '{name}'"), format!(".`{name}` at row")];
    let by_name =
        table.columns.iter().position(|column| names(&column.name).iter().any(|name| said.contains(name)));
    let is_named = |name: &String| {
        ["'", "`", "."]
            .iter()
            .any(|open| ["'", "`"].iter().any(|close| said.contains(&format!("{open}{name}{close}"))))
    };
    let by_constraint =
        || table.constraint_columns.iter().find(|(name, _)| is_named(name)).map(|(_, column)| *column);
    Some(Fault {
        need,
        column: by_name.or_else(by_constraint).map(|column| table.columns[column].name.clone()),
        detail: Some(said.clone()),
        ..Fault::new(class, Step::Write, &code.to_string(), message)
    })
}
