//! Writes a first topology from the topics and tables that there are.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::apply::Preview;
use crate::format::Format;
use crate::kafka::blocking;
use crate::member::{first_start, kafka_source};
use crate::model::Failure;
use crate::source::Source;
use crate::target::Result;
use crate::topology::Topology;

pub struct Request {
    pub name: String,
    pub brokers: String,
    pub target: String,
    /// Names and patterns. With none, every topic is looked at.
    pub topics: Vec<String>,
    pub registry: Option<String>,
    pub format: Format,
    pub kafka: Vec<(String, String)>,
}

pub struct Draft {
    pub text: String,
    /// The environment variables that stand for passwords in it.
    pub variables: Vec<String>,
}

/// `folder` is where the topology will be.
pub async fn draft(request: &Request, folder: &Path) -> Result<Draft> {
    if request.target.contains("password=") {
        return Err(Failure::Misconfigured(
            "give the password as USER:PASSWORD@HOST in --target, so that it can be left out of the file"
                .into(),
        ));
    }
    let everything = if request.topics.is_empty() { vec!["^[^_]".into()] } else { request.topics.clone() };
    let topology = Topology::parse(&request.heading(&everything, &mut |_, secret| secret.into()), folder);
    let topology = topology.map_err(|problems| {
        Failure::Misconfigured(
            problems.0.into_iter().map(|problem| problem.message).collect::<Vec<_>>().join("\n"),
        )
    })?;
    let (source, target) = (kafka_source(&topology)?, &mut *topology.connector.connect().await?);
    let asked = source.clone();
    let (mut extents, samples) = blocking(move || {
        let extents = asked.extents(&asked.partitions()?)?;
        asked.sample(&extents).map(|samples| (extents, samples))
    })
    .await?;
    // Dead letters look like changes, and applying them would put old over new.
    let letters = samples.iter().filter(|record| record.headers.get("__connect.errors.topic").is_some());
    let letters: BTreeSet<_> = letters.map(|record| &record.origin.partition.topic).collect();
    extents.retain(|partition, _| !letters.contains(&partition.topic));
    if let Some(name) = topology
        .subscription
        .names
        .iter()
        .find(|name| extents.keys().all(|partition| *partition.topic != ***name))
    {
        return Err(Failure::Misconfigured(format!(
            "the topic `{name}` does not exist, or holds dead letters"
        )));
    }
    let mut previews = first_start::survey(&topology, &source, &extents, target).await?;
    // An empty topic counts if the target has a table of its name.
    previews.retain(|preview| preview.is_seen || preview.table.is_some());
    let topics: BTreeSet<_> = previews.iter().map(|preview| preview.topic.to_string()).collect();
    if topics.is_empty() {
        return Err(Failure::Fatal("no topic holds changes; start the connector first, and give --format or --schema-registry if they are not Debezium's JSON".into()));
    }

    let (topics, mut variables) =
        (if request.topics.is_empty() { Vec::from_iter(topics) } else { everything }, Vec::new());
    let heading = request.heading(&topics, &mut |name, _| {
        variables.push(name.to_owned());
        format!("${{{name}}}")
    });
    let has =
        |code: &str| previews.iter().flat_map(|preview| &preview.faults).any(|fault| fault.code == code);
    let filled = first_start::filled_tables(&previews, target).await?;
    let (source, target) = heading.split_at(heading.find("target:\n").expect("it has one"));
    let choices = [
        (true, source),
        (
            !filled.is_empty(),
            "  # The target holds rows, so say where to begin: earliest, latest, a time, or group:OLD_SINK.\n  # start: earliest\n",
        ),
        (
            has("unknown_encoding"),
            "  # The records have no schemas. If the source's columns have the target's types, say so:\n  # same_types_as_target: true\n",
        ),
        (true, target),
        (
            has("no_table") || has("no_column"),
            "  # Creates the tables and columns that are missing. With `fixed`, you make them.\n  schema: extend\n",
        ),
        (
            true,
            "errors:\n  # A table with this many bad rows waits in Kafka until you resume it.\n  escalate: { data: { after: 1000, action: suspend } }\n",
        ),
        (true, "# Each may have `into`, `key`, `skip`, `where`, `columns` and its own `errors`.\ntables:\n"),
    ];
    let mut text: String =
        choices.into_iter().filter(|(is_due, _)| *is_due).map(|(_, lines)| lines).collect();
    let mut listed = BTreeSet::new();
    for Preview { source, table, .. } in
        previews.iter().filter(|preview| listed.insert(preview.source.spellings().into_iter().nth_back(1)))
    {
        let name = source.spellings().into_iter().nth_back(1).unwrap_or(source.name.clone());
        _ = writeln!(
            text,
            "  {}: {{}}{}",
            quoted(&name),
            if table.is_some() { "" } else { "  # not in the target yet" }
        );
    }
    Ok(Draft { text, variables })
}

impl Request {
    /// `secret` is given a variable's name and a password, and returns what to write.
    fn heading(&self, topics: &[String], secret: &mut dyn FnMut(&str, &str) -> String) -> String {
        static PASSWORD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^([^/]+//[^:/?@]*:)([^?]+)(@.*)$").expect("a pattern"));
        let mut url = |variable: &str, list: &str| {
            let hide = |(url, number): (&str, usize)| match PASSWORD.captures(url) {
                Some(parts) => {
                    let variable = if number == 1 { variable.into() } else { format!("{variable}_{number}") };
                    [&parts[1], &secret(&variable, &parts[2]), &parts[3]].concat()
                }
                None => url.replace("${", "$${"),
            };
            // A registry may have several addresses.
            Value::from(Vec::from_iter(list.split(",http").zip(1..).map(hide)).join(",http")).to_string()
        };
        let (target, registry) = (
            url("DB_PASSWORD", &self.target),
            self.registry.as_ref().map(|registry| url("REGISTRY_PASSWORD", registry)),
        );
        let mut text = format!(
            "name: {}\nsource:\n  brokers: {}\n  # A pattern, such as '^cdc', also takes the topics of tables that come later.\n  topics:\n",
            quoted(&self.name),
            quoted(&self.brokers)
        );
        topics.iter().for_each(|topic| _ = writeln!(text, "    - {}", quoted(topic)));
        _ = writeln!(text, "  format: {}", self.format);
        registry.iter().for_each(|url| _ = writeln!(text, "  schema_registry: {{ url: {url} }}"));
        text += if self.kafka.is_empty() { "" } else { "  kafka:\n" };
        for (name, value) in &self.kafka {
            let variable =
                format!("KAFKA_{}", name.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_"));
            _ = writeln!(
                text,
                "    {}: {}",
                quoted(name),
                if crate::model::is_secret(name) {
                    Value::from(secret(&variable, value)).to_string()
                } else {
                    quoted(value)
                }
            );
        }
        text + &format!("target:\n  url: {target}\n")
    }
}

/// Names come from records, and must stay text in the file.
fn quoted(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphabetic)
        && text != "null"
        && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    if is_plain { text.into() } else { Value::from(text.replace("${", "$${")).to_string() }
}
