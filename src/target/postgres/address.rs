//! From a URL to a connection.

use std::error::Error as _;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Error, NoTls};

use super::{Postgres, errors};
use crate::model::Failure;
use crate::target::tls::{self, Mode, Tls};
use crate::target::{Capabilities, Connector, Result, Target, sql};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Address {
    config: Config,
    tls: Tls,
}

impl Address {
    /// Takes what follows `postgres://`.
    pub fn parse(url: &str) -> std::result::Result<Self, String> {
        let (mut tls, rest) = Tls::take(url)?;
        let mut config: Config = format!("postgres://{rest}").parse().map_err(|_| tls::invalid_url())?;
        if config.get_hosts().is_empty() {
            config.host("localhost");
        }
        let is_local = |host: &Host| !matches!(host, Host::Tcp(name) if !tls::is_local(name));
        if config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(|ip| ip.is_loopback())
        {
            tls.stay_local();
        }
        Ok(Self { config, tls })
    }

    pub fn resolve_paths(&mut self, folder: &Path) {
        self.tls.resolve_paths(folder);
    }

    pub fn for_task(&self, task: &str, password: Option<String>) -> Self {
        let mut address = self.clone();
        password.into_iter().for_each(|password| _ = address.config.password(password));
        // Members know each other's sessions by this name.
        address.config.application_name(format!("sluicegate:{task}"));
        // A peer that has vanished is noticed within a minute, not after the system's two hours.
        address.config.keepalives_idle(Duration::from_secs(20)).keepalives_interval(Duration::from_secs(5));
        address.config.keepalives_retries(4).connect_timeout(CONNECT_TIMEOUT);
        address.config.ssl_mode(match self.tls.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        address
    }

    fn tls_connector(&self) -> std::result::Result<MakeTlsConnector, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        if let Some(path) = &self.tls.root_certificate {
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(path)?;
        }
        if let Some(path) = &self.tls.certificate {
            builder.set_certificate_chain_file(path)?;
            builder.set_private_key_file(self.tls.key.as_ref().unwrap_or(path), SslFiletype::PEM)?;
        }
        if self.tls.mode == Mode::NoVerify {
            builder.set_verify(SslVerifyMode::NONE);
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        let checks_name = self.tls.mode != Mode::VerifyCa;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(connector)
    }

    async fn open(&self) -> Result<Client> {
        if self.tls.mode == Mode::Disable {
            let (client, connection) = self.config.connect(NoTls).await.map_err(|e| self.explain(e))?;
            tokio::spawn(connection);
            return Ok(client);
        }
        let unreadable =
            |error| Failure::Fatal(format!("cannot load sslrootcert, sslcert or sslkey: {error}"));
        let tls = self.tls_connector().map_err(unreadable)?;
        let (client, connection) = self.config.connect(tls).await.map_err(|e| self.explain(e))?;
        tokio::spawn(connection);
        Ok(client)
    }

    fn explain(&self, error: Error) -> Failure {
        let cause = errors::describe(&error);
        let said = |words: &str| error.source().is_some_and(|source| source.to_string().contains(words));
        let advice = match error.code().map(|code| &code.code()[..2]) {
            Some("28" | "3D" | "42") => "check the user, password and database in target.url",
            _ if said("password missing") => "put the password into target.url",
            _ if said("certificate verify failed") => tls::UNVERIFIED,
            _ if said("does not support TLS") => tls::UNSUPPORTED,
            _ => return Failure::Outage(format!("cannot connect to {self}: {cause}")),
        };
        Failure::Fatal(format!("cannot connect to {self}: {cause}; {advice}"))
    }
}

#[async_trait]
impl Connector for Address {
    async fn connect(&self) -> Result<Box<dyn Target>> {
        let silent = |_| Failure::Outage(format!("cannot connect to {self}: it does not answer"));
        let client = tokio::time::timeout(2 * CONNECT_TIMEOUT, self.open()).await.map_err(silent)??;
        let sql = "SELECT current_schema()::text, current_setting('max_identifier_length')::int";
        let row = client.query_typed_one(sql, &[]).await.map_err(errors::failure)?;
        let capabilities = Capabilities {
            default_schema: row.get(0),
            max_name_bytes: row.get::<_, i32>(1) as usize,
            stores_nul: false,
            widens: true,
            ledger_ddl: super::dialect::create_ledger,
            ddl: sql::alter::<super::Dialect>,
            ..Capabilities::default()
        };
        Ok(Box::new(Postgres { client, capabilities, is_in_transaction: false }))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(f, "PostgreSQL at {host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_that_stays_on_this_machine_goes_unencrypted() {
        let mode = |url| Address::parse(url).unwrap().tls.mode;
        assert_eq!(mode("app@localhost/app"), Mode::Disable);
        for url in [
            "app@db.example.com/app",
            "app@localhost,db.example.com/app",
            "app@localhost/app?hostaddr=192.0.2.1",
        ] {
            assert_eq!(mode(url), Mode::VerifyFull, "{url}");
        }
    }
}
