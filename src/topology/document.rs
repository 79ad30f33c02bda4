//! A file of settings, and the problems found in it.

use crate::model::fingerprint;
use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::node::{Complaint, Node, Place, Value};
use super::read::read;

const MAX_BYTES: u64 = 4 << 20;

/// It never quotes a line, since the next one may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub file: PathBuf,
    pub place: Option<Place>,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
        write!(f, "{}{place}: {}", self.file.display(), self.message)
    }
}

pub struct Document {
    path: PathBuf,
    root: Node,
    pub problems: Vec<Problem>,
    /// The fingerprint of the policy file that it names.
    pub included: i64,
}

impl Document {
    pub fn load<T: DeserializeOwned>(path: &Path) -> (Self, Option<T>) {
        Self::parse(path, text_of(path))
    }

    pub fn parse<T: DeserializeOwned>(path: &Path, text: Result<String, String>) -> (Self, Option<T>) {
        let mut document = Self {
            path: path.into(),
            root: Node { place: (1, 1), value: Value::Null },
            problems: Vec::new(),
            included: 0,
        };
        let mut complaints = Vec::new();
        let settings = match text.map(|text| Node::parse(&text, &mut complaints)) {
            Ok(Ok(root)) => {
                document.root = root;
                read(&document.root, &mut complaints)
            }
            Ok(Err(complaint)) => {
                complaints.push(complaint);
                None
            }
            Err(message) => {
                document.problems.push(Problem { file: path.into(), place: None, message });
                None
            }
        };
        let problem =
            |(place, message): Complaint| Problem { file: path.into(), place: Some(place), message };
        document.problems.extend(complaints.into_iter().map(problem));
        (document, settings)
    }

    /// Of what members must agree on. It leaves out layout, and where and how each of them connects.
    pub fn fingerprint(&self) -> i64 {
        const OWN: [&str; 9] = [
            ".listen",
            ".state_dir",
            ".console",
            ".policy",
            ".source.brokers",
            ".source.kafka",
            ".source.schema_registry",
            ".target.url",
            ".target.password_file",
        ];
        fn gather(node: &Node, path: &str, lines: &mut BTreeSet<String>) {
            match &node.value {
                _ if OWN.contains(&path) => {}
                Value::Scalar(text) => _ = lines.insert(format!("{path}={text}")),
                Value::List(items) => items.iter().for_each(|item| gather(item, path, lines)),
                Value::Map(members) => members
                    .iter()
                    .for_each(|member| gather(&member.node, &format!("{path}.{}", member.key), lines)),
                Value::Null | Value::Unknown => {}
            }
        }
        let mut lines = BTreeSet::new();
        gather(&self.root, "", &mut lines);
        fingerprint(lines.iter().map(String::as_bytes)) ^ self.included
    }

    /// Where its relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// For a setting that has no value. If it was given and could not be read, that has been said.
    pub fn require(&mut self, path: &[&str], advice: &str) {
        if !self.root.has(path) || self.problems.is_empty() {
            self.object(path, &format!("this is missing; {advice}"));
        }
    }

    pub fn object(&mut self, path: &[&str], reason: &str) {
        let message = format!("{}: {reason}", path.join("."));
        self.problems.push(Problem { file: self.path.clone(), place: self.root.locate(path), message });
    }
}

fn text_of(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 > MAX_BYTES => {
            Err("the file is larger than 4 MiB, so it is not a topology".into())
        }
        Ok(_) if !text.contains('\0') => Ok(text),
        Err(error) if error.kind() != std::io::ErrorKind::InvalidData => {
            Err(format!("cannot read the file: {error}"))
        }
        _ => Err("the file is not UTF-8 text; save it as UTF-8".into()),
    }
}
