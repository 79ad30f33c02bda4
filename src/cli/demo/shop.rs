//! A small shop: its changes, a target that is not quite fit for them, and the repair.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const TABLES: &str = "
    CREATE TABLE customers (id integer PRIMARY KEY, name varchar(20) NOT NULL);
    CREATE TABLE orders (id integer PRIMARY KEY, item text NOT NULL, quantity integer CHECK (quantity > 0));";

pub const MISHAP: &str = "DELETE FROM customers WHERE id = 2";

/// SQLite changes a column only by making its table anew.
pub const REPAIR: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE wider (id integer PRIMARY KEY, name varchar(60) NOT NULL);
    CREATE TABLE looser (id integer PRIMARY KEY, item text NOT NULL, quantity integer);
    INSERT INTO wider SELECT * FROM customers;
    INSERT INTO looser SELECT * FROM orders;
    DROP TABLE customers;
    DROP TABLE orders;
    ALTER TABLE wider RENAME TO customers;
    ALTER TABLE looser RENAME TO orders;
    INSERT OR IGNORE INTO customers VALUES (2, 'Harbour Books');
    COMMIT";

pub const POLICY: &str = "errors:\n  escalate: { data: { after: 3, action: suspend } }\n";

pub struct Change {
    pub table: &'static str,
    op: &'static str,
    row: Value,
}

/// The source's rows, by table and id.
#[derive(Default)]
pub struct Source(pub BTreeMap<(&'static str, i64), Value>);

fn customer(op: &'static str, id: i64, name: &str) -> Change {
    Change { table: "customers", op, row: json!({"id": id, "name": name}) }
}

fn order(op: &'static str, id: i64, item: &str, quantity: i64) -> Change {
    Change { table: "orders", op, row: json!({"id": id, "item": item, "quantity": quantity}) }
}

pub fn snapshot() -> Vec<Change> {
    vec![
        customer("r", 1, "Corner Cafe"),
        customer("r", 2, "Harbour Books"),
        order("r", 101, "teapot", 1),
        order("r", 102, "mug", 6),
    ]
}

pub fn a_bad_day() -> Vec<Change> {
    vec![
        customer("c", 3, "Hilltop Bakery and Tea Rooms"),
        customer("u", 2, "Harbour Bookshop"),
        customer("c", 4, "Station Kiosk"),
        order("c", 103, "tray", 2),
        order("c", 104, "teapot", -1),
        order("c", 105, "mug", -2),
        order("c", 106, "tray", -1),
        order("u", 102, "mug", 8),
        order("d", 101, "teapot", 1),
    ]
}

/// What goes on while a person looks around.
pub fn traffic() -> Vec<Change> {
    let order = |_| order("u", 103, "tray", fastrand::i64(1..10));
    (0..fastrand::u8(..6))
        .map(order)
        .chain(fastrand::bool().then(|| customer("u", 4, "Station Kiosk")))
        .collect()
}

impl Source {
    /// Returns the change's key and value, as Debezium sends them.
    pub fn make(&mut self, Change { table, op, row }: &Change) -> (String, String) {
        let key = (*table, row["id"].as_i64().expect("it has an id"));
        let (before, after) = if *op == "d" { (self.0.remove(&key), None) } else { (None, Some(row)) };
        self.0.extend(after.map(|row| (key, row.clone())));
        let value = json!({"before": before, "after": after, "source": {"schema": "public", "table": table}, "op": op});
        (json!({"id": key.1}).to_string(), value.to_string())
    }
}
