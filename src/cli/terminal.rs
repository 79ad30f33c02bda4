//! Text for a terminal. Names and messages come from records, so none may carry a control sequence.

use std::borrow::Cow;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::LazyLock;

use comfy_table::{ContentArrangement, Table, presets};
use regex::{Captures, Regex};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::debug_fn;

use super::args::LogFormat;
use super::progress::AboveBars;
use crate::model::one_line;

pub fn start_log(default_level: &str, format: LogFormat) {
    // A bare level is ours alone: the libraries' own logs may hold rows and passwords.
    let level = std::env::var("SLUICEGATE_LOG").unwrap_or(default_level.into());
    let filter = EnvFilter::new(if level.contains('=') { level } else { format!("sluicegate={level}") });
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| AboveBars);
    match format {
        LogFormat::Text => {
            let fields = debug_fn(|line, _, value| line.write_str(&one_line(&format!("{value:?}"))));
            log.with_ansi(std::io::stderr().is_terminal()).fmt_fields(fields).init()
        }
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

fn printable(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(one_line)).join("\n")
}

/// JSON allows these control characters unescaped.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    static CONTROL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\x7f-\x9f]").expect("a pattern"));
    CONTROL
        .replace_all(json, |found: &Captures| format!("\\u{:04x}", found[0].as_bytes()[found[0].len() - 1]))
}

/// A reader that has gone, such as `head`, ends the command quietly.
pub fn say(text: impl AsRef<str>) {
    if writeln!(std::io::stdout(), "{}", printable(text.as_ref())).is_err() {
        std::process::exit(0);
    }
}

pub fn say_json(value: &impl serde::Serialize) {
    if writeln!(std::io::stdout(), "{}", printable_json(&serde_json::to_string(value).expect("plain data")))
        .is_err()
    {
        std::process::exit(0);
    }
}

pub fn complain(text: impl AsRef<str>) {
    _ = writeln!(std::io::stderr(), "{}", printable(text.as_ref()));
}

pub fn ask(consequence: &str) -> bool {
    _ = write!(std::io::stderr(), "{} Go ahead? [y/N] ", printable(consequence));
    std::io::stdin()
        .lines()
        .next()
        .and_then(Result::ok)
        .is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(heading);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell).into_owned())));
    table.trim_fmt()
}

/// As it can be pasted into a shell.
pub fn word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "._-/:".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn command(verb: &str, topology: &Path) -> String {
    format!("sluicegate {verb} {}", word(&topology.display().to_string()))
}
