//! From a URL to a session.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder, SslOpts};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::x509::X509;

use super::{MySql, dialect, errors, values};
use crate::model::{Failure, fingerprint};
use crate::target::tls::{self, Mode, Tls};
use crate::target::{Capabilities, Connector, Result, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Whatever the server's defaults are, it refuses what it would otherwise cut or make up, and converts no time.
/// A wait for a lock ends as an outage, which makes it visible and lets frozen members be evicted.
const SESSION: &str = "SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,ERROR_FOR_DIVISION_BY_ZERO,\
    NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO,ANSI_QUOTES', time_zone = '+00:00', autocommit = 1, \
    explicit_defaults_for_timestamp = ON, foreign_key_checks = 1, unique_checks = 1, sql_safe_updates = 0, \
    sql_notes = 1, sql_select_limit = 18446744073709551615, innodb_lock_wait_timeout = 3, lock_wait_timeout = 3";

#[derive(Clone)]
pub struct Address {
    options: Opts,
    tls: Tls,
    task: String,
}

impl Address {
    /// Takes what follows `mysql://`.
    pub fn parse(url: &str) -> std::result::Result<Self, String> {
        let (mut tls, rest) = Tls::take(url)?;
        let is_stray = rest.split_once('@').is_some_and(|(user, _)| user.contains(['/', '#']));
        let options = Opts::from_url(&format!("mysql://{rest}"))
            .ok()
            .filter(|_| !is_stray)
            .ok_or_else(tls::invalid_url)?;
        if options.db_name().is_none() {
            return Err("name the database, as in mysql://USER:PASSWORD@HOST/DATABASE".into());
        }
        if options.ssl_opts().is_some() {
            return Err("write sslmode=require in place of require_ssl".into());
        }
        if options.socket().is_some() || tls::is_local(options.ip_or_hostname()) {
            tls.stay_local();
        }
        Ok(Self { options, tls, task: String::new() })
    }

    pub fn resolve_paths(&mut self, folder: &Path) {
        self.tls.resolve_paths(folder);
    }

    pub fn for_task(&self, task: &str, password: Option<String>) -> Self {
        let options = OptsBuilder::from_opts(self.options.clone())
            .pass(password.or(self.options.pass().map(String::from)));
        Self { options: options.into(), tls: self.tls.clone(), task: task.into() }
    }

    fn tls_options(&self) -> std::result::Result<SslOpts, Box<dyn std::error::Error>> {
        let Tls { mode, root_certificate, certificate, key, .. } = &self.tls;
        let mut options = SslOpts::default()
            .with_danger_accept_invalid_certs(*mode == Mode::NoVerify)
            .with_danger_skip_domain_validation(matches!(mode, Mode::NoVerify | Mode::VerifyCa));
        if let Some(path) = root_certificate {
            options =
                options.with_disable_built_in_roots(true).with_root_certs(vec![std::fs::read(path)?.into()]);
        }
        if let Some(path) = certificate {
            let key = PKey::private_key_from_pem(&std::fs::read(key.as_ref().unwrap_or(path))?)?;
            let archive =
                Pkcs12::builder().pkey(&key).cert(&*X509::from_pem(&std::fs::read(path)?)?).build2("")?;
            options = options.with_client_identity(Some(ClientIdentity::new(archive.to_der()?.into())));
        }
        Ok(options)
    }

    async fn open(&self) -> Result<MySql> {
        let unreadable =
            |error| Failure::Fatal(format!("cannot load sslrootcert, sslcert or sslkey: {error}"));
        let tls =
            (self.tls.mode != Mode::Disable).then(|| self.tls_options().map_err(unreadable)).transpose()?;
        // An update to the values that a row has must count as finding it.
        let options =
            OptsBuilder::from_opts(self.options.clone()).client_found_rows(true).prefer_socket(false);
        let options = options.tcp_keepalive(Some(Duration::from_secs(20)));
        let connected = match Conn::new(options.clone().ssl_opts(tls)).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.tls.mode == Mode::Prefer => {
                Conn::new(options).await
            }
            connected => connected,
        };
        let mut connection = connected.map_err(|error| self.explain(&error))?;
        connection.query_drop(SESSION).await.map_err(|error| self.explain(&error))?;
        let facts = connection.query_first("SELECT database(), @@max_allowed_packet, version()").await;
        let (database, max_packet, version): (String, usize, String) =
            facts.map_err(errors::failure)?.expect("it has a row");
        let is_mariadb = version.contains("MariaDB");
        Ok(MySql {
            connection,
            session_mark: format!(
                "sluicegate:{:x}:",
                fingerprint([database.as_bytes(), self.task.as_bytes()])
            ),
            capabilities: Capabilities {
                default_schema: Some(database),
                widens: true,
                misfit: Some(if is_mariadb { values::misfit } else { values::misfit_with_json }),
                ddl: dialect::ddl,
                ledger_ddl: dialect::create_ledger,
                ..Capabilities::default()
            },
            max_packet: max_packet.min(self.options.max_allowed_packet().unwrap_or(usize::MAX)),
            is_mariadb,
            attempts: 0,
        })
    }

    fn explain(&self, error: &Error) -> Failure {
        let advice = match error {
            Error::Server(server) if [1044, 1045, 1049, 1698].contains(&server.code) => {
                "check the user, password and database in target.url"
            }
            Error::Server(server) if server.code == 3159 => "add ?sslmode=require to target.url",
            Error::Server(server) if [1193, 1238].contains(&server.code) => {
                "it must be MySQL 8.0.19, MariaDB 10.11 or later"
            }
            Error::Driver(DriverError::NoClientSslFlagFromServer) => tls::UNSUPPORTED,
            _ if error.to_string().contains("certificate verify failed") => tls::UNVERIFIED,
            _ => return Failure::Outage(format!("cannot connect to {self}: {}", errors::describe(error))),
        };
        Failure::Fatal(format!("cannot connect to {self}: {}; {advice}", errors::describe(error)))
    }
}

#[async_trait]
impl Connector for Address {
    async fn connect(&self) -> Result<Box<dyn Target>> {
        let silent = |_| Failure::Outage(format!("cannot connect to {self}: it does not answer"));
        Ok(Box::new(tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await.map_err(silent)??))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.options.ip_or_hostname(), self.options.tcp_port());
        write!(f, "MySQL at {host}:{port}/{}", self.options.db_name().unwrap_or_default())
    }
}
