//! A table declared in a way that suits any target.

use super::database::TextRow;

/// One line for each column: `name type [key] [source-key] [not-null] [unique] [positive] [default=V] [references=T]`.
///
/// `key` is the primary key, and the key of the table's records. `source-key` is only the latter.
/// `positive` is a CHECK. A name in backticks may hold spaces.
#[derive(Debug, Clone)]
pub struct TableSpec {
    pub name: String,
    pub columns: Vec<ColumnSpec>,
}

#[derive(Debug, Clone)]
pub struct ColumnSpec {
    pub name: String,
    /// As PostgreSQL spells it.
    pub kind: String,
    flags: Vec<String>,
}

impl TableSpec {
    pub fn new<'a>(name: &str, columns: impl IntoIterator<Item = &'a str>) -> Self {
        let column = |line| {
            let mut words = words(line).into_iter();
            ColumnSpec { name: words.next().unwrap(), kind: words.next().unwrap(), flags: words.collect() }
        };
        Self { name: name.into(), columns: columns.into_iter().map(column).collect() }
    }

    pub fn flagged(&self, flag: &str) -> Vec<usize> {
        (0..self.columns.len()).filter(|index| self.columns[*index].has(flag)).collect()
    }

    /// `kind` spells a type for the database at hand.
    pub fn create_statement(&self, kind: impl Fn(&str) -> String) -> String {
        let definition = |column: &ColumnSpec| {
            let name = quote(&column.name);
            let clauses = column.flags.iter().map(|flag| match flag.split_once('=').unwrap_or((flag, "")) {
                ("key" | "source-key", _) => String::new(),
                ("not-null", _) => " NOT NULL".into(),
                ("unique", _) => " UNIQUE".into(),
                ("positive", _) => format!(" CHECK ({name} > 0)"),
                ("default", value) => format!(" DEFAULT '{value}'"),
                ("references" | "cascade", _) => String::new(),
                ("deferred", _) if column.value_of("references").is_some() => String::new(),
                ("deferred", _) => " DEFERRABLE INITIALLY DEFERRED".into(),
                ("identity", _) => " GENERATED ALWAYS AS IDENTITY".into(),
                ("double-of", other) => format!(" GENERATED ALWAYS AS ({other} * 2) STORED"),
                _ => panic!("unknown flag {flag}"),
            });
            format!("{name} {}{}", kind(&column.kind), clauses.collect::<String>())
        };
        let key: Vec<_> = self.flagged("key").iter().map(|index| quote(&self.columns[*index].name)).collect();
        let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
        // MySQL before version 9 passes over a REFERENCES beside its column.
        let foreign_key = |column: &ColumnSpec| {
            let action = if column.has("cascade") { " ON DELETE CASCADE ON UPDATE CASCADE" } else { "" };
            let timing = if column.has("deferred") { " DEFERRABLE INITIALLY DEFERRED" } else { "" };
            Some(format!(
                "FOREIGN KEY ({}) REFERENCES {} (id){action}{timing}",
                quote(&column.name),
                quote(column.value_of("references")?)
            ))
        };
        let parts: Vec<_> = self
            .columns
            .iter()
            .map(definition)
            .chain(key)
            .chain(self.columns.iter().filter_map(foreign_key))
            .collect();
        format!("CREATE TABLE {} ({})", quote(&self.name), parts.join(", "))
    }

    /// Sorted, and written the same way for every target.
    pub fn usual(&self, rows: Vec<TextRow>) -> Vec<TextRow> {
        let usual = |(value, kind): (String, &str)| match kind {
            _ if kind.ends_with("[]") || kind.starts_with("json") => {
                value.replace(", ", ",").replace("\": ", "\":")
            }
            _ if kind.starts_with("numeric") && value.contains('.') => {
                value.trim_end_matches('0').trim_end_matches('.').into()
            }
            "timestamptz" => value.trim_end_matches(":00").into(),
            _ => value,
        };
        let kinds = || self.columns.iter().map(|column| column.kind.as_str());
        let mut rows: Vec<TextRow> =
            rows.into_iter().map(|row| row.into_iter().zip(kinds()).map(usual).collect()).collect();
        rows.sort();
        rows
    }

    pub fn insert_statement(&self, row: &[String]) -> String {
        let literal = |value: &String| {
            if value == "null" { "NULL".into() } else { format!("'{}'", value.replace('\'', "''")) }
        };
        format!(
            "INSERT INTO {} VALUES ({})",
            quote(&self.name),
            row.iter().map(literal).collect::<Vec<_>>().join(", ")
        )
    }
}

impl ColumnSpec {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    pub fn value_of(&self, flag: &str) -> Option<&str> {
        self.flags.iter().find_map(|own| own.strip_prefix(flag)?.strip_prefix('='))
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Splits at spaces that are not between backticks, and drops the backticks.
pub fn words(line: &str) -> Vec<String> {
    let mut is_quoted = false;
    let is_gap = |character| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted
    };
    line.split(is_gap).filter(|word| !word.is_empty()).map(|word| word.replace('`', "")).collect()
}
