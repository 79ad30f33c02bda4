//! One change, as each producer's documentation has it written.

use serde_json::{Value, json};

pub const FORMATS: [&str; 7] = ["debezium", "flat", "qlik", "dms", "goldengate", "maxwell", "canal"];

/// `op` is Debezium's letter, the images are whole rows or null, and the key is `id`. Numbers follow `serial`.
pub fn spell(format: &str, table: &str, op: char, [before, after]: [&Value; 2], serial: u64) -> Value {
    let (row, millis) = (if after.is_null() { before } else { after }, 1_798_896_388_000 + serial);
    let word = |words: [&'static str; 4]| words["rcud".find(op).unwrap()];
    let only = |row: &Value, keeps: &dyn Fn(&str, &Value) -> bool| -> Value {
        row.as_object().map_or(Value::Null, |row| {
            row.clone().into_iter().filter(|(name, value)| keeps(name, value)).collect()
        })
    };
    let changed = |row| only(row, &|name, _| before[name] != after[name]);
    let mut message = match format {
        "debezium" => json!({
            "before": if op == 'u' && before["id"] == after["id"] { &Value::Null } else { before }, "after": after,
            "source": {
                "version": "3.6.3.Final", "connector": "postgresql", "name": "cdc", "ts_ms": millis, "snapshot": "false", "db": "app",
                "sequence": format!("[\"{serial}\"]"), "schema": "public", "table": table, "txId": serial, "lsn": serial, "xmin": null,
            },
            "transaction": null, "op": op, "ts_ms": millis,
        }),
        "flat" => {
            let mut row = row.clone();
            (row["__deleted"], row["__op"], row["__table"]) =
                (json!((op == 'd').to_string()), json!(op), json!(table));
            row
        }
        "qlik" => {
            json!({"magic": "atMSG", "type": "DT", "headers": null, "messageSchemaId": null, "messageSchema": null, "message": {
                "data": row, "beforeData": if op == 'u' { before } else { &Value::Null },
                "headers": {
                    "operation": word(["REFRESH", "INSERT", "UPDATE", "DELETE"]), "changeSequence": format!("{serial:035}"),
                    "timestamp": "2027-01-02T13:26:28.000", "streamPosition": format!("{serial:08x}"), "transactionId": format!("{serial:032x}"),
                    "changeMask": "FF01", "columnMask": "FF01", "transactionEventCounter": 1, "transactionLastEvent": true,
                },
            }})
        }
        "dms" => json!({
            "data": only(row, &|_, value| !value.is_null()), "before-image": if op == 'u' { json!({"id": before["id"]}) } else { Value::Null },
            "metadata": {
                "timestamp": "2027-01-02T13:26:28.000000Z", "record-type": "data", "operation": word(["load", "insert", "update", "delete"]),
                "partition-key-type": "primary-key", "schema-name": "public", "table-name": table, "transaction-id": serial,
            },
        }),
        "goldengate" => json!({
            "table": format!("PUBLIC.{}", table.to_uppercase()), "op_type": word(["I", "I", "U", "D"]), "op_ts": "2027-01-02 13:26:28.000000",
            "current_ts": "2027-01-02T13:26:29.000000", "pos": format!("{serial:020}"), "primary_keys": ["id"],
            "before": if op == 'u' { json!({"id": before["id"]}) } else { before.clone() }, "after": changed(after),
        }),
        "maxwell" => json!({
            "database": "app", "table": table, "type": word(["bootstrap-insert", "insert", "update", "delete"]), "ts": millis / 1000,
            "xid": serial, "commit": true, "data": row, "old": if op == 'u' { changed(before) } else { Value::Null },
        }),
        _ => {
            let text = |(name, value): (String, Value)| {
                (name, if value.is_number() { value.to_string().into() } else { value })
            };
            let strings = |row: Value| {
                row.as_object().into_iter().flat_map(|row| row.clone()).map(text).collect::<Value>()
            };
            let each = |value: Value| {
                row.as_object().unwrap().keys().map(|name| (name.clone(), value.clone())).collect::<Value>()
            };
            json!({
                "data": [strings(row.clone())], "database": "app", "es": millis, "id": serial, "isDdl": false, "mysqlType": each("varchar(40)".into()),
                "old": if op == 'u' { json!([strings(changed(before))]) } else { Value::Null }, "pkNames": ["id"], "sql": "", "sqlType": each(12.into()),
                "table": table, "ts": millis, "type": word(["INSERT", "INSERT", "UPDATE", "DELETE"]),
            })
        }
    };
    if ["dms", "goldengate", "maxwell"].contains(&format) {
        message.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }
    message
}
