//! Reads scenario files.

use std::path::Path;

use crate::support::table::words;

#[derive(Clone)]
pub struct Script {
    pub title: String,
    pub needs: Vec<String>,
    pub steps: Vec<Step>,
}

/// A line that is not indented, with the indented ones below it.
#[derive(Clone)]
pub struct Step {
    pub place: String,
    pub verb: String,
    pub arguments: Vec<String>,
    pub lines: Vec<String>,
}

impl Script {
    pub fn sets_batch_size(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.verb == "topology" && step.lines.iter().any(|line| line.contains("batch_size")))
    }
}

pub fn all() -> Vec<Script> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios");
    let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries(root.clone()).flat_map(entries).collect();
    files.sort();
    let read = |file: &Path| {
        parse(
            &file.strip_prefix(&root).unwrap().display().to_string(),
            &std::fs::read_to_string(file).unwrap(),
        )
    };
    files.iter().flat_map(|file| read(file)).collect()
}

/// What comes before a file's first `==` is the start of each of its scenarios.
fn parse(file: &str, text: &str) -> Vec<Script> {
    let mut scripts = vec![Script { title: file.into(), needs: Vec::new(), steps: Vec::new() }];
    for (number, line) in
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'))
    {
        if let Some(title) = line.strip_prefix("== ") {
            scripts.push(Script { title: format!("{file}: {title}"), ..scripts[0].clone() });
            continue;
        }
        let (script, mut arguments) = (scripts.last_mut().unwrap(), words(line));
        match (line.strip_prefix("  "), arguments.remove(0)) {
            (Some(line), _) => script.steps.last_mut().unwrap().lines.extend(repeated(line)),
            (None, verb) if verb == "needs" => script.needs.extend(arguments),
            (None, verb) => script.steps.push(Step {
                place: format!("{file}:{number}"),
                verb,
                arguments,
                lines: Vec::new(),
            }),
        }
    }
    scripts.drain(usize::from(scripts.len() > 1)..).collect()
}

/// `3..5: a ; b` stands for both lines with `$i` as 3, 4 and 5, and `$j` as one more.
fn repeated(line: &str) -> Vec<String> {
    let range = |(range, rest): (&str, &str)| {
        let (first, last) = range.split_once("..")?;
        Some((first.parse::<u32>().ok()?..=last.parse().ok()?, rest.to_owned()))
    };
    let Some((range, rest)) = line.split_once(": ").and_then(range) else { return vec![line.into()] };
    let turn = |i: u32| rest.replace("$i", &i.to_string()).replace("$j", &(i + 1).to_string());
    range.flat_map(|i| turn(i).split(" ; ").map(String::from).collect::<Vec<_>>()).collect()
}
