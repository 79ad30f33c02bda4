use super::Target;
use crate::model::Failure;
use schemars::JsonSchema;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::{Connector, mongodb, mysql, postgres, sqlite};
use crate::model::named_enum;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct TargetSettings {
    pub url: Address,
    /// May use `{table}`, `{schema}` and `{topic}`.
    #[serde(default = "table_itself")]
    pub table_name: String,
    /// Read again at each connect, so the password can be rotated.
    pub password_file: Option<PathBuf>,
    pub ledger_schema: Option<String>,
    #[serde(default)]
    pub schema: SchemaChanges,
}

fn table_itself() -> String {
    "{table}".into()
}

named_enum! {
    #[derive(Default)]
    SchemaChanges {
        #[default]
        Fixed = "fixed",
 /// Create tables, add columns and widen types.
 Extend = "extend",
    }
}

/// A parsed `target.url`. It shows itself without its password.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub enum Address {
    Postgres(Box<postgres::Address>),
    MySql(Box<mysql::Address>),
    MongoDb(mongodb::Address),
    Sqlite(PathBuf),
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        match url.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((scheme, rest)) if scheme == "postgres" || scheme == "postgresql" => {
                postgres::Address::parse(rest).map(|address| Self::Postgres(address.into()))
            }
            Some((scheme, rest)) if scheme == "mysql" || scheme == "mariadb" => mysql::Address::parse(rest).map(|address| Self::MySql(address.into())),
            Some((scheme, rest)) if scheme == "mongodb" || scheme == "mongodb+srv" => mongodb::Address::parse(&format!("{scheme}://{rest}")).map(Self::MongoDb),
            Some((scheme, path)) if scheme == "sqlite" && !path.is_empty() => Ok(Self::Sqlite(path.into())),
            _ => Err("expected postgres://USER:PASSWORD@HOST/DATABASE, the same with mysql:// or mongodb://, or sqlite://PATH".into()),
        }
    }
}

impl Address {
    pub fn resolve_paths(&mut self, folder: &Path) {
        match self {
            Self::Postgres(address) => address.resolve_paths(folder),
            Self::MySql(address) => address.resolve_paths(folder),
            Self::MongoDb(address) => address.resolve_paths(folder),
            Self::Sqlite(path) => *path = folder.join(&path),
        }
    }

    pub fn has_schemas(&self) -> bool {
        !matches!(self, Self::Sqlite(_))
    }

    /// What `Capabilities` will say, for when there is no connection.
    pub fn wants_not_null_check(&self) -> bool {
        matches!(self, Self::MongoDb(_))
    }

    fn connector(&self, task: &str, password: Option<String>) -> Arc<dyn Connector> {
        match self {
            Self::Postgres(address) => Arc::new(address.for_task(task, password)),
            Self::MySql(address) => Arc::new(address.for_task(task, password)),
            Self::MongoDb(address) => Arc::new(address.for_task(task, password)),
            Self::Sqlite(path) => Arc::new(sqlite::File(path.clone())),
        }
    }
}

/// Connects as a topology says.
pub struct Login {
    pub address: Address,
    pub task: String,
    pub password_file: Option<PathBuf>,
}

#[async_trait::async_trait]
impl Connector for Login {
    async fn connect(&self) -> super::Result<Box<dyn Target>> {
        let read = |path: &PathBuf| match std::fs::read_to_string(path) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
            Err(error) => {
                Err(Failure::Fatal(format!("cannot read target.password_file, {}: {error}", path.display())))
            }
        };
        self.address.connector(&self.task, self.password_file.as_ref().map(read).transpose()?).connect().await
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Postgres(address) => address.fmt(f),
            Self::MySql(address) => address.fmt(f),
            Self::MongoDb(address) => address.fmt(f),
            Self::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
        }
    }
}
