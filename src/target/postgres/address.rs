//! From a URL to a connection.

use std::error::Error as _;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Error, NoTls};

use super::{Postgres, errors};
use crate::model::{Failure, named_enum};
use crate::target::{Capabilities, Connector, Result, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

named_enum! {
    /// Unlike libpq's, `prefer` and `require` verify the server.
    Tls {
        Disable = "disable",
        Prefer = "prefer",
        Require = "require",
        VerifyFull = "verify-full",
        VerifyCa = "verify-ca",
        NoVerify = "no-verify",
    }
}

#[derive(Clone)]
pub struct Address {
    config: Config,
    tls: Tls,
    root_certificate: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Address {
    /// Takes what follows `postgres://`. Its errors never quote that, since it holds a password.
    pub fn parse(url: &str) -> std::result::Result<Self, String> {
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let mut options: Vec<_> = query.split('&').filter(|option| !option.is_empty()).collect();
        let mut take = |name: &str| {
            let index = options.iter().position(|option| option.split('=').next() == Some(name))?;
            Some(
                percent_decode_str(options.remove(index).split_once('=')?.1).decode_utf8_lossy().into_owned(),
            )
        };
        let tls = take("sslmode")
            .map(|mode| mode.parse().map_err(|error| format!("sslmode: {error}")))
            .transpose()?;
        let root_certificate = take("sslrootcert").filter(|path| path != "system").map(PathBuf::from);
        let [certificate, key] = ["sslcert", "sslkey"].map(|name| take(name).map(PathBuf::from));
        let invalid =
            "not a PostgreSQL URL with known options; in a password, write @ as %40, / as %2F and ? as %3F";
        let mut config: Config =
            format!("postgres://{place}?{}", options.join("&")).parse().map_err(|_| invalid)?;
        // A stray character in the password shifts a part of it into the host, which messages show.
        let host_and_database = place.split_once('@').map_or("", |(_, rest)| rest);
        if host_and_database.contains('@')
            || (!place.contains('@') && query.contains('@') && place.contains(':'))
        {
            return Err(invalid.into());
        }
        if config.get_hosts().is_empty() {
            config.host("localhost");
        }
        let stays_local = config.get_hosts().iter().all(is_local) && root_certificate.is_none();
        let tls = tls.unwrap_or(if stays_local { Tls::Disable } else { Tls::VerifyFull });
        Ok(Self { config, tls, root_certificate, certificate, key })
    }

    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in [&mut self.root_certificate, &mut self.certificate, &mut self.key].into_iter().flatten() {
            *path = folder.join(&path);
        }
    }

    pub fn for_task(&self, task: &str) -> Self {
        let mut address = self.clone();
        // Members know each other's sessions by this name.
        address.config.application_name(format!("sluicegate:{task}"));
        // A peer that has vanished is noticed within a minute, not after the system's two hours.
        address.config.keepalives_idle(Duration::from_secs(20)).keepalives_interval(Duration::from_secs(5));
        address.config.keepalives_retries(4).connect_timeout(CONNECT_TIMEOUT);
        address.config.ssl_mode(match self.tls {
            Tls::Disable => SslMode::Disable,
            Tls::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        address
    }

    fn tls_connector(&self) -> std::result::Result<MakeTlsConnector, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        if let Some(path) = &self.root_certificate {
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(path)?;
        }
        if let Some(path) = &self.certificate {
            builder.set_certificate_chain_file(path)?;
            builder.set_private_key_file(self.key.as_ref().unwrap_or(path), SslFiletype::PEM)?;
        }
        if self.tls == Tls::NoVerify {
            builder.set_verify(SslVerifyMode::NONE);
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        let checks_name = self.tls != Tls::VerifyCa;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(connector)
    }

    async fn open(&self) -> Result<Client> {
        if self.tls == Tls::Disable {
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
            _ if said("certificate verify failed") => {
                "name its authority with ?sslrootcert=FILE in target.url, or do without with ?sslmode=no-verify"
            }
            _ if said("does not support TLS") => "to connect unencrypted, add ?sslmode=disable to target.url",
            _ => return Failure::Outage(format!("cannot connect to {self}: {cause}")),
        };
        Failure::Fatal(format!("cannot connect to {self}: {cause}; {advice}"))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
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
            wants_not_null_check: false,
        };
        Ok(Box::new(Postgres { client, capabilities }))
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
