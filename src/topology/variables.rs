//! `${VAR}` and `${VAR:-default}`. They are expanded after parsing, so a value cannot change the file's structure.

use std::borrow::Cow;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use regex::Regex;

static WRITTEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{(\w+(?::-[^{}\n]*)?)\}").expect("valid"));
static DISGUISED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(\\$?)\\$\u{e000}(\\w+)(?::-([^\u{e001}]*))?\u{e001}").expect("valid"));
/// The text before a URL's user or password.
static BEFORE_CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\w+://[^/@]*$").expect("valid"));
const ENDS_CREDENTIALS: &AsciiSet = &CONTROLS.add(b'@').add(b'/').add(b'?').add(b'#').add(b' ').add(b'%');

/// Swaps a variable's braces for other characters, since YAML would take them for a map's in `{ a: ${B} }`.
pub fn disguise(text: &str) -> Cow<'_, str> {
    WRITTEN.replace_all(text, "$$\u{e000}${1}\u{e001}")
}

pub fn expand(text: &str) -> Result<String, String> {
    expand_from(text, |name| std::env::var(name).ok())
}

fn expand_from(text: &str, environment: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut expanded, mut done) = (String::new(), 0);
    for found in DISGUISED.captures_iter(text) {
        let (whole, name) = (found.get_match(), &found[2]);
        expanded += &text[done..whole.start()];
        done = whole.end();
        if !found[1].is_empty() {
            expanded += &whole.as_str()[1..].replace('\u{e000}', "{").replace('\u{e001}', "}");
            continue;
        }
        let value = environment(name).or_else(|| found.get(3).map(|default| default.as_str().into()));
        let value = value.ok_or_else(|| format!("the environment variable {name} is not set"))?;
        match BEFORE_CREDENTIALS.is_match(&expanded) && text[done..].contains('@') {
            true => expanded.extend(utf8_percent_encode(&value, ENDS_CREDENTIALS)),
            false => expanded += &value,
        }
    }
    Ok(expanded + &text[done..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand_from(&disguise(text), |name| (name == "SET").then(|| "p@ss/w".into()))
    }

    #[test]
    fn a_password_in_a_url_stays_a_password() {
        assert_eq!(expanded("postgres://app:${SET}@db/app").unwrap(), "postgres://app:p%40ss%2Fw@db/app");
        assert_eq!(expanded("sqlite://${SET}").unwrap(), "sqlite://p@ss/w");
    }

    #[test]
    fn a_variable_may_have_a_default_or_be_escaped() {
        assert_eq!(expanded("${UNSET:-1}, $${SET}").unwrap(), "1, ${SET}");
        assert_eq!(expanded("${UNSET}").unwrap_err(), "the environment variable UNSET is not set");
    }
}
