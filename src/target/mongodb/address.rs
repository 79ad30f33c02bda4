//! From a URL to a session on a replica set.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bson::doc;
use mongodb::Client;
use mongodb::error::{Error, ErrorKind};
use mongodb::options::{
    ClientOptions, ConnectionString, HostInfo, ReadConcern, ReadPreference, ServerAddress, Tls, TlsOptions,
    WriteConcern,
};

use super::{MongoDb, errors, values};
use crate::model::Failure;
use crate::target::{Capabilities, Connector, Result, Target, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Address {
    url: String,
    folder: PathBuf,
    task: String,
    password: Option<String>,
}

impl Address {
    pub fn parse(url: &str) -> std::result::Result<Self, String> {
        tls::refuse_stray_characters(url.split_once("://").map_or(url, |(_, rest)| rest))?;
        if ConnectionString::parse(url).map_err(|_| tls::invalid_url())?.default_database.is_none() {
            return Err("name the database, as in mongodb://USER:PASSWORD@HOST/DATABASE".into());
        }
        Ok(Self { url: url.into(), folder: PathBuf::new(), task: String::new(), password: None })
    }

    pub fn resolve_paths(&mut self, folder: &Path) {
        self.folder = folder.into();
    }

    pub fn for_task(&self, task: &str, password: Option<String>) -> Self {
        Self { task: task.into(), password, ..self.clone() }
    }

    async fn open(&self) -> mongodb::error::Result<Option<MongoDb>> {
        let mut options = ClientOptions::parse(&self.url).await?;
        let is_local =
            |host: &ServerAddress| !matches!(host, ServerAddress::Tcp { host, .. } if !tls::is_local(host));
        match &mut options.tls {
            None if !options.hosts.iter().all(is_local) => {
                options.tls = Some(Tls::Enabled(TlsOptions::default()))
            }
            // It could otherwise discover a primary on another machine.
            None if options.hosts.len() == 1 && options.repl_set_name.is_none() => {
                options.direct_connection.get_or_insert(true);
            }
            Some(Tls::Enabled(tls)) => {
                [&mut tls.ca_file_path, &mut tls.cert_key_file_path]
                    .into_iter()
                    .flatten()
                    .for_each(|path| *path = self.folder.join(&path));
            }
            _ => {}
        }
        if let Some(password) = &self.password {
            options.credential.get_or_insert_default().password = Some(password.clone());
        }
        // Members know each other's sessions by this name.
        let name = format!("sluicegate:{:.100}", self.task);
        options.app_name = Some(name.clone());
        // What a failover could take back must be neither believed nor published.
        (options.read_concern, options.write_concern) =
            (Some(ReadConcern::majority()), Some(WriteConcern::majority()));
        options.selection_criteria = Some(ReadPreference::Primary.into());
        options.server_selection_timeout.get_or_insert(CONNECT_TIMEOUT);
        let client = Client::with_options(options)?;
        let database = client.default_database().expect("the URL names one");
        let hello = database.run_command(doc! { "hello": 1 }).await?;
        if !hello.contains_key("setName") && hello.get_str("msg").ok() != Some("isdbgrid") {
            return Ok(None);
        }
        let capabilities = Capabilities {
            default_schema: Some(database.name().into()),
            wants_not_null_check: true,
            stores_documents: true,
            ledger_ddl: |table, indexes| {
                format!(
                    "db.runCommand({});",
                    bson::Bson::from(super::catalog::create_ledger(table, indexes)).into_relaxed_extjson()
                )
            },
            misfit: Some(values::misfit),
            ..Capabilities::default()
        };
        let session = client.start_session().await?;
        Ok(Some(MongoDb {
            client,
            session,
            name,
            capabilities,
            is_in_transaction: false,
            commands: 0,
            attempts: Vec::new(),
        }))
    }

    fn explain(&self, error: &Error) -> Failure {
        let cause = errors::describe(error);
        let advice = match *error.kind {
            ErrorKind::Authentication { .. } => "check the user, password and authSource in target.url",
            ErrorKind::InvalidTlsConfig { .. } | ErrorKind::InvalidArgument { .. } => {
                "check the options in target.url"
            }
            _ if cause.contains("certificate verify failed") => {
                "name its authority with ?tlsCAFile=FILE in target.url"
            }
            _ => return Failure::Outage(format!("cannot connect to {self}: {cause}")),
        };
        Failure::Fatal(format!("cannot connect to {self}: {cause}; {advice}"))
    }
}

#[async_trait]
impl Connector for Address {
    async fn connect(&self) -> Result<Box<dyn Target>> {
        let alone = || {
            Failure::Fatal(format!(
                "{self} is not a replica set, so it has no transactions; start it with --replSet, and one node will do"
            ))
        };
        Ok(Box::new(self.open().await.map_err(|error| self.explain(&error))?.ok_or_else(alone)?))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = ConnectionString::parse(&self.url).or(Err(fmt::Error))?;
        let host = match &url.host_info {
            HostInfo::HostIdentifiers(hosts) => hosts.first().map(ToString::to_string).unwrap_or_default(),
            HostInfo::DnsRecord(name) => name.clone(),
            _ => String::new(),
        };
        write!(f, "MongoDB at {host}/{}", url.default_database.unwrap_or_default())
    }
}
