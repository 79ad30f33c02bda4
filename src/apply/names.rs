//! Finds the target's name for a source's name.

use foldhash::HashMap;

use super::Rulebook;
use crate::model::{Fault, SourceTable, Table, TableName};
use crate::target::{Capabilities, Target};

pub enum Miss {
    Unknown,
    Ambiguous,
}

/// A table's columns by name.
pub struct Columns<'t> {
    table: &'t Table,
    exact: HashMap<&'t str, usize>,
    max_bytes: usize,
}

impl<'t> Columns<'t> {
    pub fn of(table: &'t Table, max_bytes: usize) -> Self {
        Self { table, exact: table.columns.iter().map(|column| &*column.name).zip(0..).collect(), max_bytes }
    }

    /// In a collection, `name` and `Name` are two fields.
    pub fn find(&self, wanted: &str) -> Result<usize, Miss> {
        match self.exact.get(wanted) {
            Some(index) => Ok(*index),
            None if self.table.is_open => Err(Miss::Unknown),
            None => find(self.table.columns.iter().map(|column| &*column.name), wanted, self.max_bytes),
        }
    }
}

/// Exactly, then as the target would have cut it, then without regard to case.
fn find<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
    max_bytes: usize,
) -> Result<usize, Miss> {
    let cut = &wanted[..wanted.floor_char_boundary(max_bytes)];
    let lower = cut.to_lowercase();
    only(names.clone(), |name| name == cut).or_else(|_| only(names, |name| name.to_lowercase() == lower))
}

fn only<T>(items: impl Iterator<Item = T>, is_it: impl Fn(T) -> bool) -> Result<usize, Miss> {
    let mut found = items.enumerate().filter_map(|(index, item)| is_it(item).then_some(index));
    match (found.next(), found.next()) {
        (Some(index), None) => Ok(index),
        (Some(_), Some(_)) => Err(Miss::Ambiguous),
        (None, _) => Err(Miss::Unknown),
    }
}

/// The target's tables.
pub struct Listing {
    pub tables: Vec<TableName>,
    pub capabilities: Capabilities,
}

impl Listing {
    pub async fn read(target: &mut dyn Target) -> crate::target::Result<Self> {
        Ok(Self { tables: target.list_tables().await?, capabilities: target.capabilities().clone() })
    }

    /// The table that a source table's records go to. Where there is none, the name that it would have.
    pub fn table_for(
        &self,
        rulebook: &Rulebook,
        source: &SourceTable,
        topic: &str,
    ) -> (TableName, Option<Fault>) {
        let template = rulebook.rules_for(source).settings.into.as_deref().unwrap_or(&rulebook.table_name);
        let wanted = self.wanted(template, source, topic);
        let advice = match self.find_table(&wanted, source) {
            Ok(name) if !name.name.to_lowercase().starts_with(crate::ledger::PREFIX) => {
                return (name.clone(), None);
            }
            Ok(_) => "is part of Sluicegate's ledger; give it `skip: true` or another table with `into`",
            Err(Miss::Ambiguous) => {
                "could be any of several tables in the target; name the right one with `into`"
            }
            Err(Miss::Unknown) if rulebook.extends => {
                "does not exist in the target, and only a row with a schema can tell its types; create it, or give it `skip: true`"
            }
            Err(Miss::Unknown) => {
                "does not exist in the target; create it, name another with `into`, or give it `skip: true`"
            }
        };
        let fault = Fault::of_table(
            "no_table",
            format!("the table `{wanted}`, for the source's `{source}`, {advice}"),
        );
        (wanted, Some(fault))
    }

    pub fn may_create(&self, name: &TableName) -> bool {
        let is_ours = name.name.to_lowercase().starts_with(crate::ledger::PREFIX);
        !is_ours
            && !name.name.contains('\0')
            && matches!(self.find_table(name, &SourceTable::default()), Err(Miss::Unknown))
    }

    /// The table that the topology means by a name.
    pub fn named(&self, name: &str) -> TableName {
        let wanted = self.wanted(name, &SourceTable::default(), "");
        self.find_table(&wanted, &SourceTable::default()).cloned().unwrap_or(wanted)
    }

    /// Only a dot in the topology sets off a schema. One in a record's names is just a character.
    fn wanted(&self, template: &str, source: &SourceTable, topic: &str) -> TableName {
        let schema = if source.schema.is_empty() { &source.database } else { &source.schema };
        let fill = |template: &str| {
            let mut pieces = template.split('{');
            let start = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(start, |name, piece| match piece.split_once('}') {
                Some(("table", rest)) => name + &source.name + rest,
                Some(("schema", rest)) => name + schema + rest,
                Some(("topic", rest)) => name + topic + rest,
                _ => name + "{" + piece,
            })
        };
        match template.split_once('.').filter(|_| !self.tables.contains(&TableName::bare(template))) {
            Some((schema, name)) => {
                let is_default = |schema: &String| {
                    self.capabilities
                        .default_schema
                        .as_ref()
                        .is_some_and(|default| default.eq_ignore_ascii_case(schema))
                };
                TableName {
                    schema: Some(fill(schema)).filter(|schema| !is_default(schema)),
                    name: fill(name),
                }
            }
            None => TableName::bare(&fill(template)),
        }
    }

    fn find_table(&self, wanted: &TableName, source: &SourceTable) -> Result<&TableName, Miss> {
        let in_schema = |exactly: bool| -> Vec<_> {
            let fold =
                |schema: &Option<String>| schema.clone().map(|s| if exactly { s } else { s.to_lowercase() });
            self.tables.iter().filter(|table| fold(&table.schema) == fold(&wanted.schema)).collect()
        };
        let tables =
            Some(in_schema(true)).filter(|tables| !tables.is_empty()).unwrap_or_else(|| in_schema(false));
        let names = tables.iter().map(|table| table.name.as_str());
        let index = find(names.clone(), &wanted.name, self.capabilities.max_name_bytes).or_else(|miss| {
            let guess = SourceTable { name: wanted.name.clone(), ..source.clone() };
            if source.guessed { only(names, |name| guess.answers_to(name)) } else { Err(miss) }
        });
        Ok(tables[index?])
    }
}
