//! The error file of a run on a dump.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use crate::support::assert_says;
use crate::support::records::Sent;
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

pub fn read(path: &Path) -> Vec<Vec<String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

fn set_up(settings: &str) -> (Sqlite, Task, Vec<Sent>) {
    let database = Sqlite::new();
    database.execute("CREATE TABLE items (id integer PRIMARY KEY, v varchar(3))");
    let task = Task::new(&database, settings);
    let too_long = Sent::change("c", "items", json!({"id": 1, "v": "two\nlines"}));
    (database, task, vec![too_long, Sent::new("items", None, Some("=1+1;=2\n@x".into()))])
}

#[test]
fn each_exception_is_one_line_of_text_that_only_the_owner_can_read() {
    let (_database, task, records) = set_up("errors: { preset: informatica }");
    task.run_dump(&records).exits(0);
    let path = task.path(&format!(".sluicegate/{}_error.csv", task.name));
    let [first, second] = &read(&path)[..] else { panic!("two lines") };
    assert_eq!(first[0], task.open_exceptions()[0]["id"]);
    assert_eq!(first[2..7], ["items", "insert", "cdc.public.items:0:0", "truncation", "check"]);
    assert_eq!((&*first[8], &*second[8]), (r#"{"id":1,"v":"two\nlines"}"#, r"'=1+1; =2\n@x"));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_file_that_a_crash_cut_off_is_taken_up_again_with_nothing_doubled() {
    let (_database, task, records) =
        set_up("policy: shared/policy.yaml\nerrors: { file: { name: orders.bad } }");
    std::fs::create_dir(task.path("shared")).unwrap();
    task.write("shared/policy.yaml", "file: { directory: rejects }");
    task.run_dump(&records).exits(0);
    let path = task.path("shared/rejects/orders.bad");
    let whole = std::fs::read(&path).unwrap();
    for length in [whole.len(), whole.len() - 9, 5] {
        std::fs::write(&path, &whole[..length]).unwrap();
        task.run_dump(&records).exits(0);
        assert_eq!(std::fs::read(&path).unwrap(), whole);
    }
}

#[test]
fn a_file_that_is_something_else_is_left_alone() {
    let (_database, task, records) = set_up("errors: { file: { directory: ., name: notes.txt } }");
    task.write("notes.txt", "keep this");
    assert_says(&task.run_dump(&records).exits(1).stderr, &["notes.txt", "not an error file"]);
    assert_eq!(std::fs::read_to_string(task.path("notes.txt")).unwrap(), "keep this");
}
