//! What each error of MySQL and MariaDB means for the batch.

use mysql_async::{DriverError, Error, ServerError};

use crate::model::{Class, Failure, Fault, Need, Step, Table};

/// Space, memory, connections, shutdown, read-only, a lock timeout, a deadlock, a kill, and a cluster that is not ready.
const OUTAGES: &[u16] = &[
    3, 1021, 1030, 1037, 1038, 1040, 1041, 1047, 1053, 1114, 1135, 1158, 1159, 1160, 1161, 1180, 1197, 1203,
    1205, 1206, 1213, 1226, 1290, 1317, 1792, 1836, 1927, 1969, 3024, 3100, 3101, 3572, 4031,
];

/// For statements that carry no rows.
pub fn failure(error: Error) -> Failure {
    match &error {
        Error::Server(server) if OUTAGES.contains(&server.code) => Failure::Outage(describe(&error)),
        Error::Io(_) | Error::Driver(DriverError::ConnectionClosed) => Failure::Outage(describe(&error)),
        _ => Failure::Unknown(describe(&error)),
    }
}

pub fn describe(error: &Error) -> String {
    match error {
        // A trigger's own message may quote a row.
        Error::Server(server) if server.state.starts_with("45") => {
            format!("a trigger in MySQL signals the error {}", server.code)
        }
        Error::Server(server) => format!("MySQL says: {} ({})", server.message, server.code),
        Error::Io(cause) => format!("MySQL: {cause}"),
        other => format!("MySQL: {other}"),
    }
}

pub fn refusal(error: Error, table: &Table) -> Failure {
    match &error {
        // The server's message may quote a row, and this goes into logs and control events.
        Error::Server(server) if !OUTAGES.contains(&server.code) => fault(server, table).map_or_else(
            || Failure::Unknown(format!("MySQL gives the error {} ({})", server.code, server.state)),
            Failure::from,
        ),
        _ => failure(error),
    }
}

pub fn fault(ServerError { code, message: said, state }: &ServerError, table: &Table) -> Option<Fault> {
    let (class, message, need) = match code {
        1062 | 1586 => (Class::Data, "another row has the same value in a unique key", Some(Need::FreeValue)),
        1216 | 1217 | 1451 | 1452 | 1761 | 1762 => {
            (Class::Data, "the change breaks a foreign key", Some(Need::Parent))
        }
        1048 | 1263 | 1364 => (Class::Data, "a NOT NULL column would be NULL", None),
        1118 | 1264 | 1301 | 1406 | 1690 => (Class::Truncation, "a value is too large for the target", None),
        3819 | 4025 | 1526 => (Class::Data, "the row breaks a constraint", None),
        1642..=1644 => (Class::Data, "a trigger refused the row", None),
        // These speak of names and privileges, never of values. In 1467, an auto-increment has run out.
        1044 | 1049 | 1054 | 1142 | 1143 | 1146 | 1442 | 1449 | 1467 | 3105 => {
            return Some(Fault::new(
                Class::Table,
                Step::Write,
                &code.to_string(),
                format!("MySQL says: {said}"),
            ));
        }
        1265 | 1300 | 1366 | 1416 | 1977 | 3643 | 3854 | 3988 => {
            (Class::Data, "the target cannot take one of the values", None)
        }
        _ if state.starts_with("22") => (Class::Data, "the target cannot take one of the values", None),
        _ if state.starts_with("45") => (Class::Data, "a trigger refused the row", None),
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
