//! MySQL and MariaDB: lists of rows in statements that are split by bytes, several to a round trip.

mod address;
mod catalog;
mod dialect;
mod errors;
mod statements;
mod values;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, ServerError, Value};

use super::sql::{self, Dialect, quote};
use super::{Alteration, Capabilities, Find, Query, Result, Rows, Target, Undone, Write};
use crate::model::{Cell, Failure, Fault, Row, Table, TableName, Type};
use crate::target::ddl_refusal;
use dialect::{Sets, Single};
use errors::{failure, refusal};
use statements::{Packets, Statements};

pub use address::Address;

struct MySql {
    connection: Conn,
    capabilities: Capabilities,
    max_packet: usize,
    is_mariadb: bool,
    /// With a session's id, the name of a lock that it holds while it is in a transaction. Members know each other by it.
    session_mark: String,
    attempts: usize,
}

impl MySql {
    async fn run(&mut self, sql: &str) -> Result<()> {
        self.connection.query_drop(sql).await.map_err(failure)
    }

    fn packets(&self) -> Packets {
        Packets {
            max_bytes: self.max_packet,
            usual_bytes: 1 << 20,
            row_keyword: if self.is_mariadb { "" } else { "ROW" },
        }
    }

    async fn execute(&mut self, table: &Table, statements: Statements<'_>) -> Result<u64> {
        let mut packets = self.packets().pack(statements);
        let (mut affected, mut next) = (0, packets.next());
        while let Some(packet) = next.transpose()? {
            let ran;
            (ran, next) = tokio::join!(biased; self.send(packet), async { packets.next() });
            affected += ran.map_err(|error| refusal(error, table))?;
        }
        Ok(affected)
    }

    /// Returns the rows affected. A warning that a value has been changed is an error.
    async fn send(&mut self, packet: String) -> mysql_async::Result<u64> {
        let (mut results, mut affected, mut altered) = (self.connection.query_iter(packet).await?, 0, None);
        while !results.is_empty() {
            affected += results.affected_rows();
            results.next().await?;
            let mut warnings = results.collect::<(String, u16, String)>().await?.into_iter();
            altered =
                altered.or(warnings.find(|(_, code, _)| [1264, 1265, 1292, 1300, 1366, 1977].contains(code)));
        }
        // The error of any statement but the first looks like the end of the results, until this is asked.
        results.drop_result().await?;
        altered.map_or(Ok(affected), |(_, code, message)| {
            Err(mysql_async::Error::Server(ServerError { code, message, state: "22000".into() }))
        })
    }

    /// Runs queries that yield numbers of rows, and returns their indexes.
    async fn indexes(&mut self, table: &Table, queries: Vec<String>) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for query in queries {
            found.extend(
                self.connection
                    .query_map(query, |number: usize| number - 1)
                    .await
                    .map_err(|error| refusal(error, table))?,
            );
        }
        Ok(found)
    }

    async fn query(
        &mut self,
        query: &Query<'_>,
        counting: bool,
        mut each: impl FnMut(Row, u64) + Send,
    ) -> Result<()> {
        let number = |value: &Value| {
            if let Value::Bytes(digits) = value {
                str::from_utf8(digits).ok()?.parse::<i64>().ok()
            } else {
                None
            }
        };
        let read = |result: mysql_async::Row| {
            let mut values = result.unwrap();
            let count = values.last().and_then(number).unwrap_or(0);
            let Ok(row) = sql::result_row(query, |place, kind| {
                Ok::<_, std::convert::Infallible>(
                    match (std::mem::replace(&mut values[place], Value::NULL), kind) {
                        (value, Type::Int { .. }) => number(&value).map_or(Cell::Null, Cell::Int),
                        (Value::Bytes(bytes), Type::Bytes) => Cell::Bytes(bytes.into()),
                        (Value::Bytes(bytes), _) => Cell::text(&*String::from_utf8_lossy(&bytes)),
                        _ => Cell::Null,
                    },
                )
            });
            each(row, count as u64);
        };
        let sql = statements::with_lists(&sql::select::<Single>(query, counting), query);
        let ask = async { self.connection.query_iter(sql).await?.for_each_and_drop(read).await };
        ask.await.map_err(|error| refusal(error, query.table))
    }

    /// DDL commits, so a named lock keeps two members from acting on the same old definition.
    async fn alter_locked(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        let table = alteration.table;
        if catalog::definition(&mut self.connection, &table.name).await.map_err(failure)?.unwrap_or_default()
            != table.version
        {
            return Err(Failure::Stale);
        }
        let collation = if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        let sql = match &alteration.widened {
            None if table.columns.is_empty() => {
                format!("{} ENGINE = InnoDB COLLATE = {collation}", dialect::ddl(alteration))
            }
            None => dialect::additions(alteration, collation),
            Some((column, kind)) => widening(table, *column, kind)?,
        };
        let made = async {
            self.create_schema(&table.name).await?;
            self.connection.query_drop(sql).await
        };
        made.await.map_err(|error| ddl_refusal(failure(error)))
    }

    async fn create_schema(&mut self, name: &TableName) -> mysql_async::Result<()> {
        let Some(schema) = &name.schema else { return Ok(()) };
        let known = format!(
            "SELECT 1 FROM information_schema.schemata WHERE schema_name = {}",
            values::literal(schema)
        );
        if self.connection.query_first::<u8, _>(known).await?.is_none() {
            self.connection.query_drop(format!("CREATE DATABASE IF NOT EXISTS {}", quote(schema))).await?;
        }
        Ok(())
    }

    async fn end(&mut self, verb: &str) -> Result<()> {
        self.attempts = 0;
        self.run(&format!(
            "{verb} AND NO CHAIN NO RELEASE; DO release_lock(concat('{}', connection_id()))",
            self.session_mark
        ))
        .await
    }
}

/// In a list of rows that stands for a table, MariaDB cuts these without a word.
fn has_long_bytes(rows: &Rows) -> bool {
    let is_long = |cell: &Cell| matches!(cell, Cell::Bytes(bytes) if bytes.len() > 60_000);
    rows.rows.iter().any(|row| rows.columns.iter().any(|column| is_long(&row[*column])))
}

fn widening(table: &Table, index: usize, kind: &Type) -> Result<String> {
    let (column, spelled) = (&table.columns[index], Sets::spell(kind, table.primary_key.contains(&index)));
    let spelled = match spelled.split_once(" COMMENT") {
        Some((name, _)) if column.declared.starts_with("timestamp") => name.replace("datetime", "timestamp"),
        parts => parts.map_or(&*spelled, |(name, _)| name).into(),
    };
    // The nearest type that MySQL has may hold less than the column does.
    let is_exact = match kind {
        Type::Decimal { limits } => limits.is_some() && spelled.starts_with("decimal"),
        Type::Text { length: None, .. } => spelled == "longtext",
        _ => true,
    };
    if !is_exact {
        return Err(Fault::of_table(
            "ddl",
            "MySQL has no type for this column that holds both its values and all of the source's",
        )
        .into());
    }
    // Whatever is not said again is lost: NOT NULL, the default, the collation.
    let start = format!("  {} {}", quote(&column.name), column.declared);
    let line = table.version.lines().find_map(|line| line.strip_prefix(&start));
    let rest =
        line.ok_or_else(|| Fault::of_table("ddl", "its definition cannot be read"))?.trim_end_matches(',');
    Ok(format!("ALTER TABLE {} MODIFY {} {spelled}{rest}", sql::table_name(&table.name), quote(&column.name)))
}

#[async_trait]
impl Target for MySql {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn list_tables(&mut self) -> Result<Vec<TableName>> {
        catalog::list(&mut self.connection).await.map_err(failure)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(&mut self.connection, name).await.map_err(failure)
    }

    async fn are_current(&mut self, tables: &[&Table]) -> Result<bool> {
        for table in tables {
            if catalog::definition(&mut self.connection, &table.name).await.map_err(failure)?.as_ref()
                != Some(&table.version)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn create(&mut self, table: &Table, indexes: &[&[usize]]) -> Result<()> {
        self.create_schema(&table.name).await.map_err(|error| refusal(error, table))?;
        self.connection
            .query_drop(dialect::create_ledger(table, indexes))
            .await
            .map_err(|error| refusal(error, table))
    }

    async fn alter(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        if self.connection.query_first("SELECT get_lock('sluicegate:ddl', 10)").await.map_err(failure)?
            != Some(Some(1))
        {
            return Err(Failure::Outage("another member is still altering a table".into()));
        }
        let altered = self.alter_locked(alteration).await;
        self.run("DO release_lock('sluicegate:ddl')").await.and(altered)
    }

    /// A statement is checked for its privileges as it is prepared.
    async fn may_use(&mut self, table: &Table) -> Result<Option<bool>> {
        let (name, column) = (sql::table_name(&table.name), quote(&table.columns[0].name));
        let verbs = [
            format!("SELECT * FROM {name}"),
            format!("INSERT INTO {name} () VALUES ()"),
            format!("UPDATE {name} SET {column} = DEFAULT"),
            sql::delete_all(table),
        ];
        for statement in verbs {
            if matches!(self.connection.prep(statement).await, Err(mysql_async::Error::Server(error)) if [1142, 1143].contains(&error.code))
            {
                return Ok(Some(false));
            }
        }
        Ok(Some(true))
    }

    /// A working member never keeps the server waiting this long inside a transaction.
    async fn evict_frozen(&mut self) -> Result<usize> {
        let frozen = format!(
            "SELECT id FROM information_schema.processlist WHERE command = 'Sleep' AND time >= 5 AND is_used_lock(concat('{}', id)) = id",
            self.session_mark
        );
        let ids: Vec<u64> = self.connection.query(frozen).await.map_err(failure)?;
        for id in &ids {
            // It may have ended by now.
            _ = self.connection.query_drop(format!("KILL {id}")).await;
        }
        Ok(ids.len())
    }

    async fn begin(&mut self) -> Result<()> {
        self.run(&format!(
            "START TRANSACTION; DO get_lock(concat('{}', connection_id()), 0)",
            self.session_mark
        ))
        .await
    }

    async fn commit(&mut self) -> Result<()> {
        self.end("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    /// A savepoint replaces any of its name, so it needs no release.
    async fn begin_attempt(&mut self) -> Result<()> {
        self.attempts += 1;
        self.run(&format!("SAVEPOINT attempt{}", self.attempts)).await
    }

    async fn keep_attempt(&mut self) -> Result<()> {
        self.attempts -= 1;
        Ok(())
    }

    async fn undo_attempt(&mut self) -> Result<Undone> {
        self.run(&format!("ROLLBACK TO attempt{}", self.attempts)).await?;
        self.attempts -= 1;
        Ok(Undone::Attempt)
    }

    async fn find(&mut self, table: &Table, find: &Find<'_>) -> Result<Vec<bool>> {
        if !find.one_twin && !has_long_bytes(&find.by) {
            let queries = self.packets().sets(&sql::find::<Sets>(table, find), table, &[&find.by])?;
            return Ok(find.flags(self.indexes(table, queries).await?));
        }
        let mut exists = Vec::new();
        for query in self.packets().each_row(&sql::find::<Single>(table, find), table, &[&find.by])? {
            exists.push(!self.indexes(table, vec![query]).await?.is_empty());
        }
        Ok(exists)
    }

    async fn screen(&mut self, table: &Table, key: &[usize], rows: &[&[Cell]]) -> Result<Vec<usize>> {
        let mut suspects = Vec::new();
        for unique in table.uniques.iter().filter(|unique| unique.columns != key) {
            let claims = Rows { columns: [&unique.columns, key].concat(), rows: rows.to_vec() };
            let is_sent =
                unique.plain && unique.columns.iter().all(|column| !table.columns[*column].generated);
            // Only within one statement are the rows held against each other.
            let whole = Packets { usual_bytes: self.max_packet, ..self.packets() };
            match is_sent.then(|| whole.sets(&dialect::screen(table, unique, key), table, &[&claims])) {
                Some(Ok(queries)) if queries.len() == 1 => {
                    suspects.extend(self.indexes(table, queries).await?)
                }
                _ => return Ok((0..rows.len()).collect()),
            }
        }
        Ok(suspects)
    }

    async fn write(&mut self, table: &Table, write: &Write<'_>) -> Result<u64> {
        let packets = self.packets();
        let statements = match write {
            Write::Insert(rows) => return self.execute(table, packets.inserts(table, rows)).await,
            Write::Update { find, set }
                if find.one_twin
                    || set.rows.len() == 1
                    || has_long_bytes(set)
                    || has_long_bytes(&find.by) =>
            {
                packets.each_row(&sql::update::<Single>(table, find, set), table, &[set, &find.by])?
            }
            Write::Update { find, set } => {
                packets.sets(&sql::update::<Sets>(table, find, set), table, &[set, &find.by])?
            }
            Write::Delete(find) if find.one_twin || has_long_bytes(&find.by) => {
                packets.each_row(&sql::delete::<Single>(table, find), table, &[&find.by])?
            }
            Write::Delete(find) => packets.sets(&sql::delete::<Sets>(table, find), table, &[&find.by])?,
            Write::DeleteAll => vec![sql::delete_all(table)],
        };
        self.execute(table, Box::new(statements.into_iter().map(Ok))).await
    }

    /// In the session's own mode, a string in double quotes would be a name.
    async fn run_statement(&mut self, statement: &str) -> Result<()> {
        self.run("SET @own_mode = @@sql_mode, sql_mode = DEFAULT").await?;
        let ran =
            self.connection.query_drop(statement).await.map_err(|error| refusal(error, &Table::nameless()));
        self.run("SET sql_mode = @own_mode").await.and(ran)
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut (dyn FnMut(Row) + Send)) -> Result<()> {
        self.query(query, false, |row, _| each(row)).await
    }

    async fn count(&mut self, query: &Query<'_>) -> Result<Vec<(Row, u64)>> {
        let mut counts = Vec::new();
        self.query(query, true, |row, count| counts.push((row, count))).await?;
        Ok(counts)
    }
}
