//! A small shop's tables and changes, some of them faulty on purpose.

use serde_json::{Value, json};

pub const TABLES: &str = "
    CREATE TABLE customers (id integer PRIMARY KEY, name varchar(20) NOT NULL, email text UNIQUE);
    CREATE TABLE orders (
        id integer PRIMARY KEY,
        customer integer NOT NULL,
        item text NOT NULL,
        quantity integer CHECK (quantity > 0),
        total numeric(8,2)
    );";

pub struct Change {
    pub topic: String,
    pub key: String,
    pub value: String,
    /// What is wrong with it, or what it puts right.
    pub note: Option<&'static str>,
}

pub fn changes() -> Vec<Change> {
    let customer = |op, id: i32, name: &str, email: &str| {
        change("customers", op, json!({"id": id, "name": name, "email": email}))
    };
    let order = |op, id: i32, item: &str, quantity: i32, total: f64| {
        change(
            "orders",
            op,
            json!({"id": id, "customer": 1 + id % 2, "item": item, "quantity": quantity, "total": total}),
        )
    };
    let noted = |note, change: Change| Change { note: Some(note), ..change };
    let cut_off = order("c", 106, "kettle", 1, 35.0);
    vec![
        customer("r", 1, "Corner Cafe", "cafe@example.com"),
        customer("r", 2, "Harbour Books", "books@example.com"),
        noted(
            "customer 3 has a name too long for its column",
            customer("c", 3, "The Very Long Company Name Ltd", "long@example.com"),
        ),
        noted(
            "customer 4 has a name too long as well",
            customer("c", 4, "Hilltop Bakery and Tea Rooms", "bakery@example.com"),
        ),
        noted(
            "the source then shortens customer 4's name",
            customer("u", 4, "Hilltop Bakery", "bakery@example.com"),
        ),
        order("c", 101, "teapot", 1, 24.5),
        order("c", 102, "mug", 6, 39.0),
        noted("order 103 has a quantity that breaks a CHECK", order("c", 103, "tray", -2, 18.0)),
        noted("order 104 has a total with three decimals", order("c", 104, "spoon", 3, 4.125)),
        order("c", 105, "sugar bowl", 1, 12.0),
        noted("order 106 is cut off in the middle", Change { value: cut_off.value[..60].into(), ..cut_off }),
        order("u", 102, "mug", 8, 52.0),
        noted("order 99 is updated, but was never inserted", order("u", 99, "jug", 1, 9.0)),
        order("d", 105, "sugar bowl", 1, 12.0),
    ]
}

fn change(table: &str, op: &str, row: Value) -> Change {
    let key = json!({"id": row["id"]}).to_string();
    let (before, after) = if op == "d" { (row, Value::Null) } else { (Value::Null, row) };
    let value =
        json!({"before": before, "after": after, "source": {"schema": "public", "table": table}, "op": op});
    Change { topic: format!("shop.public.{table}"), key, value: value.to_string(), note: None }
}
