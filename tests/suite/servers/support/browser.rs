//! Headless Chromium, through WebDriver.

use std::process::{Child, Command, Stdio};

use base64::prelude::*;
use serde_json::{Value, json};

use super::{eventually, free_port, http};

pub struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub fn start() -> Self {
        let port = free_port();
        let driver =
            Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap();
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session") };
        eventually("the driver listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // As root, it starts in no other way.
        arguments.extend(
            (Command::new("id").arg("-u").output().unwrap().stdout == b"0\n").then_some("--no-sandbox"),
        );
        let made = browser
            .post("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}}));
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap_or_else(|| panic!("{made}")));
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        http().post(self.session.clone() + path).json(&body).send().unwrap().json::<Value>().unwrap()["value"]
            .take()
    }

    pub fn open(&self, url: &str) {
        assert_eq!(self.post("/url", json!({"url": url})), Value::Null);
    }

    pub fn text(&self, selector: &str) -> String {
        let script = "return [...document.querySelectorAll(arguments[0])].map(element => element.innerText).join('\\n')";
        self.post("/execute/sync", json!({"script": script, "args": [selector]}))
            .as_str()
            .unwrap_or_default()
            .into()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, text: &str) {
        eventually(&format!("`{selector}` says `{text}`"), || self.text(selector).contains(text));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Then presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": format!("{text}\u{e007}")}));
    }

    /// The page may be refreshing itself.
    #[track_caller]
    fn act(&self, selector: &str, verb: &str, body: Value) {
        eventually(&format!("`{selector}` can be used"), || {
            let found = self.post("/element", json!({"using": "css selector", "value": selector}));
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str();
            id.is_some_and(|id| self.post(&format!("/element/{id}/{verb}"), body.clone()).is_null())
        });
    }

    /// Into `target/tmp`, for a person to look at.
    pub fn screenshot(&self, name: &str) {
        let answer: Value = http().get(self.session.clone() + "/screenshot").send().unwrap().json().unwrap();
        let picture = BASE64_STANDARD.decode(answer["value"].as_str().unwrap()).unwrap();
        std::fs::write(format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR")), picture).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the page:\n{}", self.text("body"));
        }
        _ = http().delete(&self.session).send();
        _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}
