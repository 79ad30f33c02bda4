//! Puts the modules' settings together, and checks what no single one of them can.

use crate::target::Login;
use schemars::JsonSchema;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use regex::Regex;
use serde::Deserialize;

use super::Topology;
use super::document::Document;
use crate::apply::{ApplySettings, Framing, Rulebook, Store, TableRules, TableSettings};
use crate::format::{Decoding, Format};
use crate::kafka::{
    ControlSettings, DeadLetterSettings, KafkaSettings, OwnTopics, Payload, Subscription, is_topic_name,
};
use crate::ledger::Ledger;
use crate::policy::{BadBatch, ErrorSettings, Layer, Layers, Mode, Policy};
use crate::source::{SchemaRegistry, SourceSettings};
use crate::target::{SchemaChanges, TargetSettings};

const DEFAULT_PORT: u16 = 9464;
const SHORTEST_TOKEN: usize = 16;
const TOPIC_NAME: &str = "use only letters, digits, dots, underscores and hyphens";

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default)]
pub struct File {
    name: Option<String>,
    source: SourceSettings,
    target: Option<TargetSettings>,
    state_dir: Option<PathBuf>,
    listen: Option<String>,
    apply: ApplySettings,
    policy: Option<PathBuf>,
    errors: ErrorSettings,
    tables: IndexMap<String, TableSettings>,
    dead_letters: DeadLetterSettings,
    control: ControlSettings,
    console: ConsoleSettings,
}

#[derive(Deserialize, Default, JsonSchema)]
struct ConsoleSettings {
    /// Needed to use the console on any address but loopback.
    token: Option<String>,
}

/// Whatever it returns is only good if the document has no problems.
pub fn resolve(mut file: File, document: &mut Document) -> Option<Topology> {
    let folder = document.folder().to_owned();
    let name = name(&file, document);
    let registry = file.source.schema_registry.take().and_then(|settings| {
        SchemaRegistry::new(settings, &folder)
            .inspect_err(|why| document.object(&["source", "schema_registry"], why))
            .ok()
            .map(Arc::new)
    });
    let framing = framing(&mut file, document);
    let wants_stamps = framing.is_some() || file.tables.values().any(|table| table.store == Store::Changelog);
    let decoding = Decoding {
        format: file.source.format,
        registry: registry.clone().map(|registry| registry as _),
        binary: file.source.binary,
        wants_stamps,
    };
    let rulebook = Rulebook { framing, ..rulebook(&mut file, decoding, document) };
    check_transactions(&rulebook, document);
    let own_topics = own_topics(&name, &file, &rulebook, document);
    let state_dir = folder.join(file.state_dir.as_deref().unwrap_or(Path::new(".sluicegate")));
    let error_file = rulebook.task_policy().file.as_ref().map(|file| {
        let default_name = || format!("{name}_error.csv");
        file.directory.as_ref().unwrap_or(&state_dir).join(file.name.clone().unwrap_or_else(default_name))
    });
    let (kafka, subscription) =
        (kafka(&name, &file.source, document), subscription(&file.source, &own_topics, document));
    let listen = listen(file.listen.as_deref(), document);
    if file.console.token.as_ref().is_some_and(|token| token.len() < SHORTEST_TOKEN) {
        document.object(
            &["console", "token"],
            &format!("it could be guessed; give it at least {SHORTEST_TOKEN} characters"),
        );
    }
    let Some(mut target) = file.target else {
        document.require(
            &["target"],
            "say where the rows go, as in `target: { url: postgres://app@localhost/app }`",
        );
        return None;
    };
    target.url.resolve_paths(&folder);
    if target.ledger_schema.is_some() && !target.url.has_schemas() {
        document.object(&["target", "ledger_schema"], "this kind of target has no schemas");
    }
    Some(Topology {
        connector: Arc::new(Login {
            address: target.url.clone(),
            task: name.clone(),
            password_file: target.password_file.map(|path| folder.join(path)),
        }),
        fingerprint: format!("{:08x}", document.fingerprint() as u32),
        console_token: file.console.token,
        ledger: Ledger::new(&name, target.ledger_schema.as_deref()),
        address: target.url,
        rulebook: rulebook.into(),
        start: file.source.start,
        name,
        kafka,
        registry,
        subscription,
        own_topics,
        state_dir,
        error_file,
        listen,
    })
}

/// The transaction topic is read like any other.
fn framing(file: &mut File, document: &mut Document) -> Option<Framing> {
    let (source, is_transactional) = (&mut file.source, file.apply.mode == Mode::Transactional);
    let Some(topic) = source.transaction_topic.clone() else {
        return (is_transactional && source.format.marks_transactions()).then_some(Framing::Marks);
    };
    if !is_transactional || source.format != Format::Debezium || !is_topic_name(&topic) {
        document.object(
            &["source", "transaction_topic"],
            "this takes a topic's name, and needs `apply.mode: transactional` and the format `debezium`",
        );
    }
    let is_pattern = |wanted: &&String| wanted.starts_with('^');
    let patterns =
        source.topics.iter().filter(is_pattern).filter_map(|pattern| Regex::new(pattern).ok()).collect();
    let names = source.topics.iter().filter(|name| !is_pattern(name)).cloned().collect();
    source.topics.extend((!source.topics.is_empty()).then(|| topic.clone()));
    Some(Framing::Topic { topic: topic.into(), read: Subscription { names, patterns } })
}

fn check_transactions(rulebook: &Rulebook, document: &mut Document) {
    let is_plain =
        |policy: &Policy| policy.stack_key.is_empty() && policy.on_bad_batch != BadBatch::RejectBulk;
    let reason = match (&rulebook.framing, rulebook.rejects_transactions()) {
        (None, true) => {
            "`reject_all` needs `apply.mode: transactional`, and `source.transaction_topic` or a format that marks transactions"
        }
        (_, true) if !rulebook.policies().all(is_plain) => {
            "`reject_all` groups exceptions itself, so it cannot go with `stack.key` or `reject_bulk`"
        }
        _ => return,
    };
    document.object(&["errors", "on_bad_transaction"], reason);
}

fn name(file: &File, document: &mut Document) -> String {
    match &file.name {
        Some(name) if is_topic_name(name) && name.len() <= 200 => return name.clone(),
        Some(_) => {
            document.object(&["name"], &format!("it also names topics, so {TOPIC_NAME}, at most 200 of them"))
        }
        None => document.require(&["name"], "give the task a name, which is also its consumer group"),
    }
    "unnamed".into()
}

fn rulebook(file: &mut File, decoding: Decoding, document: &mut Document) -> Rulebook {
    let apply = &file.apply;
    if apply.optimize_inserts && apply.mode != Mode::Merge {
        document.object(&["apply", "optimize_inserts"], "this needs `apply.mode: merge`");
    }
    if apply.bulk_size.is_some_and(|bulk| bulk.0 > apply.batch_size.0) {
        document.object(
            &["apply", "bulk_size"],
            &format!("a bulk is part of a batch, and `batch_size` is {}", apply.batch_size),
        );
    }
    let table_name = file.target.as_ref().map_or("{table}", |target| &target.table_name);
    check_template(table_name, &["target", "table_name"], document);

    let mut global =
        file.policy.as_ref().map(|path| Document::load::<ErrorSettings>(&document.folder().join(path)));
    let mut global_settings = global.as_mut().and_then(|(_, settings)| settings.take()).unwrap_or_default();
    let mut global = global.map(|(document, _)| document);
    for (settings, folder) in [
        (&mut global_settings, global.as_ref().map(Document::folder)),
        (&mut file.errors, Some(document.folder())),
    ] {
        if let (Some(directory), Some(folder)) =
            (settings.file.as_mut().and_then(|file| file.directory.as_mut()), folder)
        {
            *directory = folder.join(&directory);
        }
    }
    let (mode, optimize_inserts) = (apply.mode, apply.optimize_inserts);
    let layers = Layers { global: &global_settings, task: &file.errors, table: None, mode, optimize_inserts };
    let mut rules = |name: &str, settings: &TableSettings| {
        let errors = Layers { table: Some(&settings.errors), ..layers }.resolve();
        for objection in &errors.objections {
            let (document, section) = match (objection.layer, &mut global) {
                (Layer::Table, _) => (&mut *document, vec!["tables", name, "errors"]),
                (Layer::Global, Some(global)) => (global, vec![]),
                _ => (&mut *document, vec!["errors"]),
            };
            document.object(&[section, objection.key.split('.').collect()].concat(), &objection.reason);
        }
        if let Some(field) =
            settings.columns.drop.iter().find(|field| settings.columns.rename.contains_key(*field))
        {
            document.object(&["tables", name, "columns", "drop"], &format!("`{field}` is renamed too"));
        }
        for (rule, _) in settings
            .references
            .iter()
            .filter(|(_, r)| r.columns.is_empty() || ![0, r.columns.len()].contains(&r.to.len()))
        {
            document.object(
                &["tables", name, "references", rule],
                "it needs some `columns`, and as many in `to` if that is given",
            );
        }
        if let Some(into) = &settings.into {
            check_template(into, &["tables", name, "into"], document);
        }
        Arc::new(TableRules { name: name.into(), settings: settings.clone(), errors })
    };
    let unlisted = rules("", &TableSettings::default());
    let tables = file.tables.iter().map(|(name, settings)| rules(name, settings)).collect();
    document.included = global.as_ref().map_or(0, Document::fingerprint);
    document.problems.extend(global.into_iter().flat_map(|global| global.problems));
    let extends = file.target.as_ref().is_some_and(|target| target.schema == SchemaChanges::Extend);
    let same_types = file.source.same_types_as_target;
    Rulebook {
        apply: apply.clone(),
        framing: None,
        decoding,
        same_types,
        extends,
        table_name: table_name.into(),
        unlisted,
        tables,
    }
}

fn check_template(template: &str, path: &[&str], document: &mut Document) {
    let rest = ["{table}", "{schema}", "{topic}"]
        .iter()
        .fold(template.to_owned(), |rest, known| rest.replace(known, "x"));
    if rest.is_empty() || rest.contains(['{', '}']) {
        document.object(path, "expected a table's name, which may hold {table}, {schema} and {topic}");
    }
}

fn own_topics(name: &str, file: &File, rulebook: &Rulebook, document: &mut Document) -> OwnTopics {
    let traces = rulebook.policies().filter_map(|policy| policy.trace.as_ref());
    let keep = traces.map(|trace| trace.keep.map_or(Duration::from_secs(86_400), |keep| keep.0)).min();
    let topics = OwnTopics::new(name, file.dead_letters.clone(), file.control.clone(), keep);
    if keep.is_some() && topics.payload == Payload::None {
        document.object(
            &["dead_letters", "payload"],
            "this keeps row data out of Kafka, and `trace` would put it there",
        );
    }
    let letters = topics.letters_of("table");
    for (path, topic) in [
        (["dead_letters", "topic"], &letters),
        (["dead_letters", "opaque_topic"], &topics.opaque),
        (["control", "topic"], &topics.control),
    ] {
        if !is_topic_name(topic) {
            document.object(&path, &format!("this is not a topic's name: {TOPIC_NAME}"));
        }
    }
    if topics.letters == "{table}" {
        document.object(
            &["dead_letters", "topic"],
            "put a prefix or a suffix to {table}, or any topic could be one of these",
        );
    }
    if [&letters, &topics.opaque].contains(&&topics.control) {
        document.object(&["control", "topic"], "events and dead letters cannot share a topic");
    }
    topics
}

fn kafka(task: &str, source: &SourceSettings, document: &mut Document) -> Option<KafkaSettings> {
    for (name, value) in &source.kafka {
        if let Some(reason) = KafkaSettings::objection(name, value) {
            document.object(&["source", "kafka", name], &reason);
        }
    }
    if source.brokers.is_empty() {
        return None;
    } else if source.topics.is_empty() {
        document.require(&["source", "topics"], "list the topics to read, or patterns that start with ^");
    }
    let brokers = source.brokers.join(",").replace(' ', "");
    let mut settings = KafkaSettings { task: task.into(), brokers, properties: source.kafka.clone() };
    if source.transaction_topic.is_some() {
        // Otherwise a fetch holds one partition, which runs ahead of the others and must be paused and fetched again.
        settings.properties.entry("max.partition.fetch.bytes".into()).or_insert("32768".into());
    }
    settings.resolve_paths(document.folder());
    Some(settings)
}

fn subscription(source: &SourceSettings, own: &OwnTopics, document: &mut Document) -> Subscription {
    let mut subscription = Subscription::default();
    for topic in &source.topics {
        let reason = match topic.starts_with('^').then(|| Regex::new(topic)) {
            Some(Ok(pattern)) => {
                subscription.patterns.push(pattern);
                continue;
            }
            Some(Err(error)) => {
                format!("is not a valid pattern: {}", error.to_string().lines().last().unwrap_or_default())
            }
            None if !is_topic_name(topic) => {
                "is not a topic's name; a pattern starts with ^, and a list is [a, b]".into()
            }
            None if own.includes(topic) => "is one of the task's own topics".into(),
            None => {
                subscription.names.push(topic.clone());
                continue;
            }
        };
        document.object(&["source", "topics"], &format!("`{topic}` {reason}"));
    }
    subscription
}

fn listen(address: Option<&str>, document: &mut Document) -> SocketAddr {
    let parsed = address.map(|address| address.to_socket_addrs().ok().and_then(|found| found.min()));
    if parsed == Some(None) {
        document.object(&["listen"], "expected an address and a port, such as 127.0.0.1:9464");
    }
    parsed.flatten().unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into())
}
