//! PgBouncer in transaction mode, handing each transaction to another session than the last.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use postgres::config::{Config, Host};
use tempfile::TempDir;

use super::postgres::Postgres;
use super::{eventually, free_port};
use crate::support::database::Database;

pub struct PgBouncer {
    pub url: String,
    process: Child,
    _folder: TempDir,
}

impl PgBouncer {
    pub fn start(database: &Postgres) -> Self {
        let (folder, port, server) =
            (tempfile::tempdir().unwrap(), free_port(), database.url().parse::<Config>().unwrap());
        let Host::Tcp(host) = &server.get_hosts()[0] else { panic!("the server must be reached by TCP") };
        let settings = format!(
            "[databases]\npooled = host={host} port={} dbname={} user={} password={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nmin_pool_size = 4\nserver_round_robin = 1\n",
            server.get_ports().first().unwrap_or(&5432),
            database.name,
            server.get_user().unwrap(),
            String::from_utf8_lossy(server.get_password().unwrap_or_default()),
        );
        std::fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        // It does not run as root.
        let user = if folder.path().metadata().unwrap().uid() == 0 { &["--user=nobody"][..] } else { &[] };
        let process = Command::new("pgbouncer")
            .args(user)
            .arg(folder.path().join("pgbouncer.ini"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = format!("postgres://app@127.0.0.1:{port}/pooled");
        eventually("PgBouncer answers", || postgres::Client::connect(&url, postgres::NoTls).is_ok());
        Self { url, process, _folder: folder }
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
