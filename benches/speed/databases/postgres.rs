use std::cell::RefCell;
use std::io::{Read, Write};
use std::rc::Rc;

use postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use postgres::{Client, NoTls};

use super::{Database, Prepared};
use crate::model::{Statement, Workload};
use crate::{server, unique_name};

pub struct Postgres {
    pub url: String,
    client: Rc<RefCell<Client>>,
}

/// An array in the server's own binary form.
#[derive(Debug)]
struct Array(Vec<u8>);

impl ToSql for Array {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut bytes::BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Postgres {
    pub fn new() -> Self {
        let (home, name) = (server("POSTGRES"), unique_name());
        Client::connect(&home, NoTls).unwrap().batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        let url = format!("{}/{name}", home.rsplit_once('/').unwrap().0);
        Self { client: Rc::new(Client::connect(&url, NoTls).unwrap().into()), url }
    }

    pub fn execute(&self, sql: &str) {
        self.client.borrow_mut().batch_execute(sql).unwrap();
    }

    pub fn number(&self, sql: &str) -> i64 {
        self.client.borrow_mut().query_typed_one(sql, &[]).unwrap().get(0)
    }

    /// The server itself turns the rows into its binary forms, by way of a temporary table.
    fn statement(&self, (table, op, rows): &Statement) -> Box<dyn FnOnce(&mut Client)> {
        let (client, name, key) = (&mut *self.client.borrow_mut(), &table.name, &table.columns[0].0);
        client.batch_execute(&format!("BEGIN; CREATE TEMP TABLE staged (LIKE {name})")).unwrap();
        let lines: String = rows.iter().map(|row| table.texts(row).join("\t") + "\n").collect();
        copy(client, "COPY staged FROM STDIN", lines.as_bytes());
        let write: Box<dyn FnOnce(&mut Client)> = if *op == 'c' {
            let (mut data, sql) = (Vec::new(), format!("COPY {name} FROM STDIN (FORMAT binary)"));
            client.copy_out("COPY staged TO STDOUT (FORMAT binary)").unwrap().read_to_end(&mut data).unwrap();
            Box::new(move |client| copy(client, &sql, &data))
        } else {
            let columns = &table.columns[..if *op == 'd' { 1 } else { table.columns.len() }];
            let all = client
                .query_one(
                    &format!(
                        "SELECT {} FROM staged",
                        table.list(|name, _| format!("array_send(array_agg({name}))"))
                    ),
                    &[],
                )
                .unwrap();
            let arrays: Vec<_> = (0..columns.len()).map(|index| Array(all.get(index))).collect();
            let parameters: Vec<_> = (1..)
                .zip(columns)
                .map(|(number, (_, kind))| format!("${number}::{}[]", kind.sql()))
                .collect();
            let sent = format!("unnest({}) AS s", parameters.join(", "));
            let set: Vec<_> = columns[1..].iter().map(|(name, _)| format!("{name} = s.{name}")).collect();
            let sql = match op {
                'd' => format!("DELETE FROM {name} t USING {sent}({key}) WHERE t.{key} = s.{key}"),
                _ => format!(
                    "UPDATE {name} t SET {} FROM {sent}({}) WHERE t.{key} = s.{key}",
                    set.join(", "),
                    table.list(|name, _| name.into())
                ),
            };
            Box::new(move |client| {
                _ = client.execute(&sql, &Vec::from_iter(arrays.iter().map(|array| array as _))).unwrap()
            })
        };
        client.batch_execute("ROLLBACK").unwrap();
        write
    }
}

fn copy(client: &mut Client, sql: &str, data: &[u8]) {
    let mut writer = client.copy_in(sql).unwrap();
    data.chunks(64 << 10).for_each(|piece| writer.write_all(piece).unwrap());
    writer.finish().unwrap();
}

impl Database for Postgres {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn create(&self, workload: &Workload) {
        let tables: String = workload.tables.iter().map(|table| table.create()).collect();
        self.execute(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {tables} {}", workload.ddl));
    }

    fn prepare(&self, batch: &[Statement]) -> Prepared {
        let (statements, client) =
            (Vec::from_iter(batch.iter().map(|statement| self.statement(statement))), self.client.clone());
        Box::new(move || {
            let client = &mut *client.borrow_mut();
            client.batch_execute("BEGIN; SET LOCAL jit = off; SET LOCAL random_page_cost = 1.1; SET LOCAL cpu_tuple_cost = 0.05").unwrap();
            statements.into_iter().for_each(|write| write(client));
            client.batch_execute("COMMIT").unwrap();
        })
    }

    fn digest(&self, workload: &Workload) -> String {
        let sum = |name| self.number(&format!("SELECT coalesce(sum(hashtext(t::text)), 0) FROM {name} t"));
        format!("{:?}", Vec::from_iter(workload.tables.iter().map(|table| sum(&table.name))))
    }

    fn settle(&self) {
        let filled = "SELECT format('VACUUM ANALYZE %s', oid::regclass) FROM pg_class
                      WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND pg_relation_size(oid) > 0 AND relname !~ '^sluicegate'";
        let statements = self.client.borrow_mut().query(filled, &[]).unwrap();
        statements.iter().for_each(|row| self.execute(row.get(0)));
        self.execute("CHECKPOINT");
    }

    fn unpublished_letters(&self) -> usize {
        self.number("SELECT count(*) FROM sluicegate_parcels WHERE shelf = 'letters'") as usize
    }
}
