//! The console, in a real browser, and whom it lets in.

use super::support::browser::Browser;
use super::support::rig::{Member, Rig, item};
use super::support::{free_port, http, share_machine};
use crate::servers::support::eventually;
use crate::support::assert_says;
use crate::support::task::Task;

#[test]
fn a_person_puts_the_demo_right_in_the_browser() {
    let _machine = share_machine();
    let (task, address) = (Task::at(String::new(), ""), format!("127.0.0.1:{}", free_port()));
    let mut demo = Member::of(&task, &["demo", "--serve", "--dir", "demo", "--listen", &address]);
    let (browser, home) = (Browser::start(), format!("http://{address}/"));
    demo.wait_for_log("Your turn");
    browser.open(&home);
    browser.wait_for(".halt", "orders is suspended");
    assert_says(&browser.text("#causes"), &["truncation", "missing_update", "CHECK"]);
    eventually("a chart shows the traffic", || {
        let page = http().get(&home).send().unwrap().text().unwrap();
        page.split("points=\"")
            .skip(1)
            .any(|rest| rest.split('"').next().unwrap().split_whitespace().count() > 3)
    });
    browser.open(&home);
    browser.screenshot("overview");

    browser.enter("header input", "too many");
    browser.click("#exceptions a");
    browser.wait_for("tr.offending", "Hilltop Bakery and Tea Rooms");
    browser.screenshot("exception");

    browser.open(&home);
    demo.press_enter();
    demo.wait_for_log("The target is repaired");
    browser.click("button.resume");
    browser.wait_for("p.notice", "orders");
    for left in [2, 1, 0] {
        browser.click("#causes button.replay");
        eventually("a cause has gone", || {
            browser.text("p.notice").contains("Still open: 0")
                && browser.text("#causes button").lines().count() == left
        });
    }
    demo.wait_for_log("The target equals the source again.");
}

#[test]
fn a_batch_is_released_and_its_exceptions_are_edited_and_discarded_in_the_browser() {
    const MARKUP: &str = "<h1>a & b</h1>";
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { on_bad_batch: await_release }");
    rig.send([item("c", 1, "a", 1), item("c", 2, MARKUP, 1), item("c", 3, "b", 0)]);
    let (member, browser) = (rig.start(&[]), Browser::start());
    member.wait_for_log("unreleased");
    browser.open(&member.url("/"));
    browser.click("button.release");
    rig.wait_for_rows("items", 1);

    browser.open(&member.url("/exceptions?class=truncation"));
    browser.click("#exceptions a");
    browser.wait_for("tr.offending", MARKUP);
    browser.enter("tr.offending input[name=value]", "ok");
    browser.wait_for("p.notice", "It is edited");
    browser.click("button.replay");
    browser.wait_for("h1", "replayed");

    browser.open(&member.url("/exceptions"));
    browser.click("details.confirm summary");
    browser.click("button.discard");
    browser.wait_for("main", "There are none");
    assert_eq!(rig.database.query("SELECT v FROM items ORDER BY id"), [["a"], ["ok"]]);
    assert_eq!(rig.task.call("exceptions list --state discarded --json").stdout.lines().count(), 1);
}

fn status(member: &Member, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
    let request = http()
        .request(method.parse().unwrap(), member.url(path))
        .header("content-type", "application/x-www-form-urlencoded");
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .send()
        .unwrap()
        .status()
        .as_u16()
}

#[test]
fn on_loopback_it_refuses_other_sites_and_other_names() {
    let _machine = share_machine();
    let rig = Rig::new(1, "");
    rig.send([item("c", 1, "toolong", 1)]);
    let member = rig.start(&[]);
    member.wait_for_log("new exceptions");
    assert_eq!(status(&member, "GET", "/", &[]), 200);
    assert_eq!(status(&member, "GET", "/exceptions", &[("host", "other.example")]), 403);
    for header in [
        ("origin", "http://other.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(status(&member, "POST", "/act/discard", &[header]), 403);
    }
    assert_eq!(["GET", "POST"].map(|method| status(&member, method, "/act/discard", &[])), [405, 200]);
    assert_eq!(rig.task.open_exceptions().len(), 1);
}

#[test]
fn on_another_address_all_but_metrics_and_health_needs_the_token() {
    let _machine = share_machine();
    let rig = Rig::new(1, "");
    let start = |settings| {
        rig.configure(settings);
        rig.task.write(
            "task.yaml",
            std::fs::read_to_string(rig.task.path("task.yaml"))
                .unwrap()
                .replace("listen: 127.0.0.1", "listen: 0.0.0.0"),
        );
        rig.start(&[])
    };
    assert_eq!(status(&start(""), "GET", "/", &[]), 403);
    let member = start("console: { token: sixteen-letters! }");
    let answers = ["/", "/exceptions", "/metrics", "/healthz"]
        .map(|path| status(&member, "GET", path, &[("authorization", "Bearer wrong")]));
    assert_eq!(answers, [401, 401, 200, 200]);
    assert_eq!(status(&member, "POST", "/act/resume", &[]), 401);
    assert_eq!(status(&member, "GET", "/", &[("authorization", "Bearer sixteen-letters!")]), 200);
    assert_eq!(
        http().get(member.url("/")).basic_auth("any", Some("sixteen-letters!")).send().unwrap().status(),
        200
    );
}
