//! Kafka Connect with Debezium's PostgreSQL connector.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Child;

use postgres::config::{Config, Host};
use tempfile::TempDir;

use super::postgres::Postgres;
use super::{free_port, kafka};
use crate::support::database::Database;

pub struct Connect {
    process: Child,
    folder: TempDir,
    source: postgres::Client,
    slot: String,
}

impl Connect {
    /// Streams every table of `source` to topics named `prefix.public.TABLE`, with the settings of
    /// docker-compose.yml's connector and then these lines.
    pub fn start(source: &Postgres, prefix: &str, settings: &str) -> Self {
        let (folder, url) = (tempfile::tempdir().unwrap(), source.url().parse::<Config>().unwrap());
        let Host::Tcp(host) = &url.get_hosts()[0] else { panic!("the source must be reached by TCP") };
        let worker = format!(
            "bootstrap.servers={}
             listeners=http://127.0.0.1:{}
             plugin.discovery=service_load
             key.converter=org.apache.kafka.connect.json.JsonConverter
             value.converter=org.apache.kafka.connect.json.JsonConverter
             offset.storage.file.filename=offsets",
            kafka::brokers(),
            free_port(),
        );
        let shared: BTreeMap<String, String> =
            serde_json::from_str(&super::project_file("deploy/shop/connector.json")).unwrap();
        let shared: String = shared.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let connector = format!(
            "{shared}name={prefix}
             slot.name={prefix}
             topic.prefix={prefix}
             database.hostname={host}
             database.port={}
             database.user={}
             database.password={}
             database.dbname={}
             {settings}",
            url.get_ports().first().unwrap_or(&5432),
            url.get_user().unwrap(),
            String::from_utf8_lossy(url.get_password().unwrap_or_default()),
            source.name,
        );
        std::fs::write(folder.path().join("worker.properties"), worker).unwrap();
        std::fs::write(folder.path().join("connector.properties"), connector).unwrap();
        let mut java = super::java("org.apache.kafka.connect.cli.ConnectStandalone");
        java.args(["worker.properties", "connector.properties"]).current_dir(&folder);
        let process = java.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
        Self { process, folder, source: source.session(), slot: prefix.into() }
    }
}

impl Drop for Connect {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
        // A slot that is left behind keeps the server's log for ever.
        let drop_slot = format!("SELECT pg_sleep(0.2), pg_drop_replication_slot('{}')", self.slot);
        _ = (0..25).any(|_| self.source.batch_execute(&drop_slot).is_ok());
        if std::thread::panicking() {
            println!(
                "--- Kafka Connect's log:\n{}",
                std::fs::read_to_string(self.folder.path().join("log")).unwrap()
            );
        }
    }
}
