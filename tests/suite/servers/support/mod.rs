pub mod browser;
pub mod connect;
pub mod full_disk;
pub mod kafka;
pub mod mongodb;
pub mod mysql;
pub mod own;
pub mod pgbouncer;
pub mod postgres;
pub mod proxy;
pub mod rig;

use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

static MACHINE: RwLock<()> = RwLock::new(());

pub fn server(variable: &str) -> String {
    own::address(variable)
        .ok_or(())
        .or_else(|()| std::env::var(variable))
        .unwrap_or_else(|_| panic!("{variable} names no server: run the tests with tests/run"))
}

pub fn share_machine() -> RwLockReadGuard<'static, ()> {
    MACHINE.read().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// For a test of a deadline, which another test's load could spoil.
pub fn have_machine() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write().unwrap_or_else(|poisoned| poisoned.into_inner())
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn eventually(what: &str, is_so: impl FnMut() -> bool) {
    within(Duration::from_secs(90), what, is_so);
}

#[track_caller]
pub fn within(patience: Duration, what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < patience, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(50).min(began.elapsed()));
    }
}

pub fn signal(process: u32, name: &str) {
    let kill = format!("kill -{name} {process}");
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

pub fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn project_file(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Runs one of Kafka's or Kafka Connect's programs.
pub fn java(class: &str) -> std::process::Command {
    let mut java = std::process::Command::new("java");
    java.args([
        "-Xmx768m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    ]);
    java.args(["-cp", &(server("SLUICEGATE_TEST_JARS") + "/*"), class]);
    java
}
