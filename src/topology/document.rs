//! A file of settings, and the problems found in it.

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
}

impl Document {
    pub fn load<T: DeserializeOwned>(path: &Path) -> (Self, Option<T>) {
        let mut document = Self {
            path: path.into(),
            root: Node { place: (1, 1), value: Value::Null },
            problems: Vec::new(),
        };
        let mut complaints = Vec::new();
        let settings = match text_of(path).map(|text| Node::parse(&text, &mut complaints)) {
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
