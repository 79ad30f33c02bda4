//! Schema Registry. Only its own word that it has no such id is a record's fault; all else is an outage.

use schemars::JsonSchema;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use reqwest::{Certificate, Identity};
use schema_registry_converter::blocking::schema_registry::{
    SrSettings, get_referenced_schema, get_schema_by_id,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RegisteredSchema, SchemaType};
use serde::Deserialize;
use url::Url;

use crate::format::Registry;
use crate::model::Failure;
use crate::target::Result;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A replica may not have heard of a new schema yet. Once a few ids have stayed unknown, the records
/// are more likely junk, and each must not cost a second.
const SECOND_LOOK: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(20)];
const PATIENT_LOOKS: usize = 3;
const STAYS_UNKNOWN: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 1000;
const SCHEMA_NOT_FOUND: &str = "40403";

/// `source.schema_registry`.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RegistrySettings {
    /// Several are tried in turn.
    pub url: Vec<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

pub struct SchemaRegistry {
    settings: RegistrySettings,
    urls: Vec<Url>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    known: HashMap<u32, std::result::Result<Arc<[String]>, String>>,
    unknown: HashMap<u32, Instant>,
}

impl SchemaRegistry {
    /// Its error never quotes a URL, which may hold a password.
    pub fn new(mut settings: RegistrySettings, folder: &Path) -> std::result::Result<Self, &'static str> {
        let parse = |url: &str| {
            Url::parse(url.trim())
                .ok()
                .filter(|url| ["http", "https"].contains(&url.scheme()) && !url.path().contains('@'))
        };
        let urls =
            settings.url.iter().flat_map(|list| list.split(',')).map(parse).collect::<Option<Vec<_>>>();
        let urls = urls
            .filter(|urls| !urls.is_empty())
            .ok_or("expected a `url` such as https://registry.example.com:8081")?;
        for path in [&mut settings.ca_file, &mut settings.certificate_file, &mut settings.key_file]
            .into_iter()
            .flatten()
        {
            *path = folder.join(&path);
        }
        Ok(Self { settings, urls, cache: Mutex::default() })
    }

    /// Whether it answers, and lets us in.
    pub fn reach(&self) -> Result<()> {
        self.ask(i32::MAX as u32).map(drop)
    }

    /// `None` if the registry has no such id.
    fn ask(&self, id: u32) -> Result<Option<std::result::Result<Arc<[String]>, String>>> {
        let ask = || {
            let client = self.client()?;
            let schema = match get_schema_by_id(id, &client) {
                Err(error) if error.cause.as_ref().is_some_and(|cause| cause.contains(SCHEMA_NOT_FOUND)) => {
                    return Ok(None);
                }
                answer => answer.map_err(|error| self.outage(&error))?,
            };
            if schema.schema_type != SchemaType::Avro {
                return Ok(Some(Err("is not an Avro schema".into())));
            }
            let mut schemas = Vec::new();
            self.gather(schema, &client, &mut Vec::new(), &mut schemas)?;
            if schemas.len() > MAX_REFERENCES {
                return Ok(Some(Err(format!("refers to {MAX_REFERENCES} others or more"))));
            }
            Ok(Some(Ok(schemas.into())))
        };
        // The client has a runtime of its own, which cannot start within ours.
        std::thread::scope(|scope| scope.spawn(ask).join().expect("it does not panic"))
    }

    fn gather(
        &self,
        schema: RegisteredSchema,
        client: &SrSettings,
        seen: &mut Vec<(String, u32)>,
        schemas: &mut Vec<String>,
    ) -> Result<()> {
        for reference in &schema.references {
            let name = (reference.subject.clone(), reference.version);
            if !seen.contains(&name) && seen.len() < MAX_REFERENCES {
                seen.push(name);
                let other = get_referenced_schema(client, reference).map_err(|error| self.outage(&error))?;
                self.gather(other, client, seen, schemas)?;
            }
        }
        schemas.push(schema.schema);
        Ok(())
    }

    /// Made for each question, which is rare, so that renewed certificates are read.
    fn client(&self) -> Result<SrSettings> {
        let RegistrySettings { username, password, token, ca_file, certificate_file, key_file, .. } =
            &self.settings;
        let unusable = |error: &dyn std::fmt::Display| {
            Failure::Misconfigured(format!("source.schema_registry: cannot use its TLS files: {error}"))
        };
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| unusable(&format!("{}: {error}", path.display())))
        };
        let mut http = reqwest::blocking::Client::builder();
        if let Some(path) = ca_file {
            http = http.tls_certs_only(
                Certificate::from_pem_bundle(&read(path)?).map_err(|error| unusable(&error))?,
            );
        }
        if let Some(path) = certificate_file {
            let identity = Identity::from_pkcs8_pem(&read(path)?, &read(key_file.as_ref().unwrap_or(path))?);
            http = http.identity(identity.map_err(|error| unusable(&error))?);
        }
        let mut urls = self.urls.iter().map(|url| url.as_str().trim_end_matches('/').to_owned());
        let mut builder = SrSettings::new_builder(urls.next().expect("there is one"));
        urls.for_each(|url| _ = builder.add_url(url));
        username
            .iter()
            .for_each(|username| _ = builder.set_basic_authorization(username, password.as_deref()));
        token.iter().for_each(|token| _ = builder.set_token_authorization(token));
        builder.set_timeout(TIMEOUT).build_with(http).map_err(|error| self.outage(&error))
    }

    fn outage(&self, error: &SRCError) -> Failure {
        let root =
            std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
        let (cause, advice) = match error.error.split_once("with status ") {
            Some((_, status)) if status.starts_with("401") || status.starts_with("403") => {
                (status.into(), "; check its username and password, or token")
            }
            Some((_, status)) => (status.to_owned(), ""),
            None => (root.expect("there is one").to_string(), ""),
        };
        let advice = if cause.contains("certificate verify failed") {
            "; name its authority in `ca_file`"
        } else {
            advice
        };
        let place = self.urls[0].origin().ascii_serialization();
        Failure::Outage(format!("cannot read the schema registry at {place}: {cause}{advice}"))
    }
}

impl Registry for SchemaRegistry {
    fn schemas(&self, id: u32) -> Result<std::result::Result<Arc<[String]>, String>> {
        let mut cache = self.cache.lock().expect("never poisoned");
        cache.unknown.retain(|_, asked| asked.elapsed() < STAYS_UNKNOWN);
        // An id beyond the registry's range would be answered like a wrong address.
        let may_exist = !cache.unknown.contains_key(&id) && i32::try_from(id).is_ok();
        if may_exist && !cache.known.contains_key(&id) {
            let mut answer = self.ask(id)?;
            if answer.is_none() {
                std::thread::sleep(SECOND_LOOK[usize::from(cache.unknown.len() >= PATIENT_LOOKS)]);
                answer = self.ask(id)?;
            }
            match answer {
                Some(answer) => _ = cache.known.insert(id, answer),
                None => _ = cache.unknown.insert(id, Instant::now()),
            }
        }
        Ok(cache.known.get(&id).cloned().unwrap_or_else(|| Err("the registry does not have".into())))
    }
}
