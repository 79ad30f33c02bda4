//! Inserts, updates and deletes. Statements go out together, which spares many small ones their round trips.

use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{join_all, maybe_done};
use futures_util::{FutureExt, SinkExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::array::{self, Array};
use super::dialect::{self, Dialect};
use super::errors::refusal;
use super::{Postgres, binary, parameters, text};
use crate::model::{Failure, Table};
use crate::target::{Result, Rows, Target, Write, sql};

/// The server reads a whole message before it parses any of it.
const COPY_PIECE_BYTES: usize = 64 * 1024;
/// Up to this many rows, COPY's three round trips cost more than it saves.
const FEW_ROWS: usize = 200;
/// After a refusal the server still fails, and logs, each statement that has been sent.
const STATEMENTS_AT_ONCE: usize = 64;

struct Statement<'a> {
    table: &'a Table,
    sql: String,
    arrays: Vec<Array>,
}

/// Each with its text and its parameters' types.
type Prepared = Vec<(String, Vec<Type>, tokio_postgres::Statement)>;

impl<'a> Statement<'a> {
    /// `None` for an insert that goes by COPY.
    fn of(table: &'a Table, write: &Write) -> Option<Self> {
        let (sql, sets) = match write {
            Write::Insert(rows) if rows.columns.is_empty() => {
                let (name, count) = (sql::table_name(&table.name), rows.rows.len());
                (format!("INSERT INTO {name} SELECT FROM generate_series(1, {count})"), vec![])
            }
            Write::Insert(rows) if rows.rows.len() <= FEW_ROWS && is_same_as_copy(table, rows) => {
                (dialect::insert(table, &rows.columns), vec![rows])
            }
            Write::Insert(_) => return None,
            Write::Update { find, set } => (sql::update::<Dialect>(table, find, set), vec![set, &find.by]),
            Write::Delete(find) => (sql::delete::<Dialect>(table, find), vec![&find.by]),
            Write::DeleteAll => (sql::delete_all(table), vec![]),
        };
        Some(Self { table, sql, arrays: array::of_rows(table, &sets) })
    }

    fn types(&self) -> impl Iterator<Item = &Type> {
        self.arrays.iter().map(|array| &array.kind)
    }

    fn among<'p>(&self, prepared: &'p Prepared) -> Option<&'p tokio_postgres::Statement> {
        prepared
            .iter()
            .find(|(sql, types, _)| *sql == self.sql && self.types().eq(types))
            .map(|(.., statement)| statement)
    }
}

/// Unlike INSERT, COPY obeys no rule, checks no domain of a column left out, and names a column that it cannot read.
fn is_same_as_copy(table: &Table, rows: &Rows) -> bool {
    table.is_predictable
        && rows.columns.len() == table.columns.iter().filter(|column| !column.generated).count()
        && binary::Columns::of(table, rows).is_some()
}

impl Postgres {
    pub(super) async fn send(&mut self, writes: &[(&Table, &Write<'_>)]) -> Vec<Result<u64>> {
        // They are closed within the transaction, since a pooler may swap the session after it.
        let (mut results, mut prepared) = (Vec::new(), Prepared::new());
        while let Some((table, write)) =
            writes.get(results.len()).filter(|_| results.iter().all(Result::is_ok))
        {
            let next = writes[results.len()..].iter().take(STATEMENTS_AT_ONCE);
            let statements = Vec::from_iter(next.map_while(|(table, write)| Statement::of(table, write)));
            match write {
                Write::Insert(rows) if statements.is_empty() => {
                    results.push(self.copy_in_transaction(table, rows).await)
                }
                _ => results.extend(self.execute(&statements, &mut prepared).await),
            }
        }
        results
    }

    async fn execute(&self, statements: &[Statement<'_>], prepared: &mut Prepared) -> Vec<Result<u64>> {
        for (index, statement) in statements.iter().enumerate() {
            if statement.among(prepared).is_none()
                && statements[index + 1..].iter().any(|later| later.sql == statement.sql)
            {
                let types = Vec::from_iter(statement.types().cloned());
                match self.client.prepare_typed(&statement.sql, &types).await {
                    Ok(made) => prepared.push((statement.sql.clone(), types, made)),
                    Err(error) => return vec![Err(refusal(error, statement.table))],
                }
            }
        }
        let mut sent = Vec::new();
        for statement in statements {
            let mut reply = Box::pin(maybe_done(self.execute_one(statement, prepared)));
            // A statement is sent as it is first polled, so this fixes their order.
            reply.as_mut().now_or_never();
            sent.push(reply);
        }
        join_all(sent.iter_mut()).await;
        sent.iter_mut().filter_map(|reply| reply.as_mut().take_output()).collect()
    }

    async fn execute_one(&self, statement: &Statement<'_>, prepared: &Prepared) -> Result<u64> {
        let affected = match statement.among(prepared) {
            Some(made) => self.client.execute_raw(made, &statement.arrays).await,
            None => self.client.execute_typed(&statement.sql, &parameters(&statement.arrays)).await,
        };
        affected.map_err(|error| refusal(error, statement.table))
    }

    /// COPY is prepared first, and a pooler keeps two steps on one session only within a transaction.
    async fn copy_in_transaction(&mut self, table: &Table, rows: &Rows<'_>) -> Result<u64> {
        let needs_own = !self.is_in_transaction;
        if needs_own {
            self.begin().await?;
        }
        let copied = self.copy(table, rows).await.map_err(|error| match error.code() {
            // A column has another type than when the catalog was read.
            Some(&SqlState::INVALID_BINARY_REPRESENTATION) => Failure::Stale,
            _ => refusal(error, table),
        });
        if needs_own { self.commit().await.and(copied) } else { copied }
    }

    async fn copy(&self, table: &Table, rows: &Rows<'_>) -> std::result::Result<u64, tokio_postgres::Error> {
        let (name, columns) = (sql::table_name(&table.name), sql::column_list(table, &rows.columns));
        let binary = binary::Columns::of(table, rows);
        let (format, start, end) = if binary.is_some() {
            ("binary", binary::HEADER, binary::TRAILER)
        } else {
            ("text", &[][..], &[][..])
        };
        let mut sink = pin!(
            self.client.copy_in(&format!("COPY {name} ({columns}) FROM STDIN (FORMAT {format})")).await?
        );
        let (mut piece, mut line) = (start.to_vec(), String::new());
        for row in &rows.rows {
            match &binary {
                Some(columns) => columns.put_row(row, &mut piece),
                None => text::put_row(row, &rows.columns, &mut line, &mut piece),
            }
            if piece.len() >= COPY_PIECE_BYTES {
                sink.send(Bytes::from(std::mem::replace(
                    &mut piece,
                    Vec::with_capacity(COPY_PIECE_BYTES + 1024),
                )))
                .await?;
            }
        }
        sink.feed([&piece, end].concat().into()).await?;
        sink.finish().await
    }
}
