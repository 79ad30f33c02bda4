//! MongoDB as a target.

use bson::doc;
use serde_json::{Value, json};
use sluicegate::model::limits::COLUMNS;

use super::support::mongodb::{MongoDb, text};
use super::support::share_machine;
use crate::captures::{EXTEND, FORMS, apply, copied_rows, expected, faults, folder};
use crate::support::database::Database;
use crate::support::records::Sent;
use crate::support::table::TableSpec;
use crate::support::task::Task;
use crate::{one_at_a_time, recovery, scenario};

#[test]
fn scenarios_and_properties_on_mongodb() {
    let (_machine, database) = (share_machine(), MongoDb::new());
    scenario::run_all(scenario::BATCH_SIZES_ON_A_SERVER, || database.emptied());
    one_at_a_time::holds(one_at_a_time::seeds(20), || database.emptied());
    recovery::ends_equal(one_at_a_time::seeds(10), || database.emptied());
}

/// A change from Debezium's MongoDB connector. `fields` are members of its envelope.
fn change(op: &str, id: i32, mut fields: Value) -> Sent {
    (fields["op"], fields["source"]) = (op.into(), json!({"db": "app", "collection": "people"}));
    Sent::new("people", Some(json!({"id": id.to_string()}).to_string()), Some(fields.to_string().into()))
}

fn whole(op: &str, document: Value) -> Sent {
    change(op, document["_id"].as_i64().unwrap() as i32, json!({"after": document.to_string()}))
}

fn partial(id: i32, updated: Value, removed: &[&str], truncated: Value) -> Sent {
    let description =
        json!({"updatedFields": updated.to_string(), "removedFields": removed, "truncatedArrays": truncated});
    change("u", id, json!({"after": null, "updateDescription": description}))
}

#[test]
fn updates_without_their_documents_change_only_what_they_name() {
    let history = [
        whole(
            "c",
            json!({"_id": 1, "name": "a", "Name": "b", "home": {"city": "Köln", "zip": 1}, "tags": [1, 2, 3]}),
        ),
        partial(
            1,
            json!({"home.city": "Bonn", "n": {"$numberLong": "5"}}),
            &["name"],
            json!([{"field": "tags", "size": 1}]),
        ),
        partial(1, json!({"tags.2": "x"}), &["home.zip"], Value::Null),
        whole("c", json!({"_id": 2, "old": true})),
        whole("u", json!({"_id": 2, "new": null})),
        whole("c", json!({"_id": 3})),
        // Compaction has taken its delete.
        Sent { value: None, ..change("d", 3, json!({})) },
        partial(4, json!({"n": 1}), &[], Value::Null),
    ];
    // Where the dump is cut decides which changes meet in a batch, and which fields a member has seen.
    for cut in 0..history.len() {
        let database = MongoDb::new();
        let task = Task::new(&database, &format!("{EXTEND}\nerrors: {{ missing_update: insert }}"));
        for records in [&history[..=cut], &history] {
            task.run_dump(records).exits(0);
        }
        let first =
            doc! { "_id": 1, "Name": "b", "home": { "city": "Bonn" }, "tags": [1, null, "x"], "n": 5_i64 };
        assert_eq!(database.documents("people"), [first, doc! { "_id": 2, "new": null }], "{cut}");
        assert_eq!(faults(&task), ["people {_id:4} missing_update null"]);
    }
}

#[test]
fn documents_with_ever_new_fields_all_arrive() {
    let (_machine, database) = (share_machine(), MongoDb::new());
    let records: Vec<_> = (0..2500).map(|id| whole("c", json!({"_id": id, format!("f{id}"): id}))).collect();
    Task::new(&database, EXTEND).run_dump(&records).exits(0);
    let documents = database.documents("people");
    assert!(documents.len() == 2500 && documents.iter().all(|document| document.len() == 2));
}

#[test]
fn so_do_documents_with_as_many_new_fields_as_they_may_have() {
    let (_machine, database) = (share_machine(), MongoDb::new());
    let document = |id: i32| {
        let fields = (1..COLUMNS).map(|number| (format!("f{id}_{number}"), id));
        whole("c", Value::from_iter(fields.chain([("_id".into(), id)])))
    };
    Task::new(&database, EXTEND).run_dump(&Vec::from_iter((0..20).map(document))).exits(0);
    assert_eq!(Vec::from_iter(database.documents("people").iter().map(bson::Document::len)), [COLUMNS; 20]);
}

#[test]
fn rows_become_documents_with_bsons_own_types() {
    let database = MongoDb::new();
    apply("postgres-types", FORMS[0], &database, EXTEND, 0);
    let row =
        database.documents("scalars").into_iter().find(|row| row.get_i64("id").ok() == Some(1)).unwrap();
    let types = ["flag", "small", "big", "twice", "price", "raw", "uid", "doc"]
        .map(|name| format!("{:?}", row.get(name).unwrap().element_type()));
    assert_eq!(
        types,
        ["Boolean", "Int64", "Int64", "Double", "Decimal128", "Binary", "String", "EmbeddedDocument"]
    );
}

#[test]
fn a_key_that_is_the_documents_id_can_change() {
    let database = MongoDb::new();
    let task = Task::new(
        &database,
        &format!("{EXTEND}\ntables: {{ customers: {{ columns: {{ rename: {{ id: _id }} }} }} }}"),
    );
    std::fs::copy(folder("postgres-shop").join(FORMS[0]), task.path("dump.jsonl")).unwrap();
    task.call("run --input dump.jsonl").exits(0);
    let mut rows: Vec<Vec<_>> =
        database.documents("customers").iter().map(|row| row.values().map(text).collect()).collect();
    let mut wanted =
        copied_rows(&expected("postgres-shop").into_iter().find(|(name, _)| name == "customers").unwrap().1);
    [&mut rows, &mut wanted].into_iter().for_each(|rows| rows.sort());
    assert_eq!(rows, wanted);
}

#[test]
fn p10_a_document_of_17_mb_is_an_exception_and_stays_whole_in_the_ledger() {
    let (_machine, database) = (share_machine(), MongoDb::new());
    let task = Task::new(&database, &format!("{EXTEND}\napply: {{ batch_bytes: 64MiB }}"));
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(17_000_000));
    let change =
        |(id, length): (i32, usize)| Sent::change("c", "items", json!({"id": id, "v": noise[..length]}));
    task.run_dump(&[(1, 9_000_000), (2, 17_000_000), (3, 9_000_000)].map(change)).exits(0);
    assert_eq!((database.count("items"), faults(&task)), (2, vec!["items {id:2} truncation null".into()]));
    assert!(task.call("exceptions show --json").exits(0).stdout.contains(&noise));
}

#[test]
fn an_odd_document_arrives_as_it_is_or_is_an_exception() {
    let database = MongoDb::new();
    let task = Task::new(&database, EXTEND);
    let records = [
        whole(
            "c",
            json!({"_id": 1, "a.b": 1, "$others": 1, "r": {"$regex": "a", "$options": "i", "more": 1}}),
        ),
        whole("c", json!({"_id": 2, "at": {"$timestamp": {"t": 0, "i": 0}}})),
        whole("c", json!({"_id": 3, "": 1})),
        partial(1, json!({"$others": 2}), &[], Value::Null),
        partial(1, json!({"a.b": 2}), &[], Value::Null),
    ];
    (1..=records.len()).for_each(|count| drop(task.run_dump(&records[..count]).exits(0)));
    assert_eq!(
        database.documents("people"),
        [doc! { "_id": 1, "a.b": 1, "$others": 2, "r": { "$regex": "a", "$options": "i", "more": 1 } }]
    );
    assert_eq!(task.open_exceptions().len(), 3);
}

#[test]
fn a_value_does_not_find_an_array_that_holds_it() {
    let database = MongoDb::new();
    let task = Task::new(&database, EXTEND);
    let change = |(op, a)| Sent { key: None, ..Sent::change(op, "items", json!({"a": a})) };
    let records = [("c", json!(["x", null])), ("c", json!("x")), ("d", json!("x"))].map(change);
    (2..=3).for_each(|count| drop(task.run_dump(&records[..count]).exits(0)));
    assert_eq!(
        Vec::from_iter(database.documents("items").iter().map(|row| row.get_array("a").is_ok())),
        [true]
    );
}

#[test]
fn documents_that_a_validator_refuses_are_screened_out_and_the_rest_go_in_bulk() {
    let mut database = MongoDb::new();
    database.create(&TableSpec::new("items", ["id int key", "n int positive"]));
    let item = |id: usize| Sent::change("c", "items", json!({"id": id, "n": id % 10}));
    let task = Task::new(&database, "");
    // It is older than the validator, and a snapshot that leaves it as it is does no harm.
    database.run(
        doc! { "insert": "items", "documents": [{ "id": 5000, "n": 0 }], "bypassDocumentValidation": true },
    );
    database.run(doc! { "profile": 2 });
    let older = Sent::change("r", "items", json!({"id": 5000, "n": 0}));
    task.run_dump(&Vec::from_iter((0..1000).map(item).chain([older]))).exits(0);
    let exceptions = task.open_exceptions();
    assert_eq!((database.count("items"), exceptions.len()), (901, 100));
    assert!(exceptions.iter().all(|exception| exception["column"] == "n"));
    let writes = database
        .documents("system.profile")
        .iter()
        .filter(|step| {
            step.get_document("command").is_ok_and(|command| command.get_str("insert").ok() == Some("items"))
        })
        .count();
    assert!((1..20).contains(&writes), "{writes}");
}
