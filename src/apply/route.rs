//! Where each source table's records go, and what is known of the table there.

use std::sync::Arc;

use foldhash::HashMap;

use super::bind::Bindings;
use super::check::Checks;
use super::names::{self, Listing};
use super::{Rulebook, TableRules};
use crate::ledger::{KnownRoute, Ledger};
use crate::model::{
    Cell, Change, Class, Failure, Fault, Image, SharedRow, SourceTable, Step, Table, TableName,
};
use crate::policy::{Action, Layer, Policy};
use crate::target::{Result, Target};

/// The route and the destination of records that belong to no table.
pub const NOWHERE: usize = 0;
/// Debezium adds this field to the keys of tables that share a topic.
pub const TABLE_IN_KEY: &str = "__dbz__physicalTableIdentifier";

/// One source table on one topic.
pub struct Route {
    pub source: Arc<SourceTable>,
    pub topic: Arc<str>,
    pub rules: Arc<TableRules>,
    pub destination: usize,
    /// Why none of its records can be applied.
    pub fault: Option<Fault>,
    pub checks: Checks,
    pub bindings: Bindings,
}

/// One target table.
pub struct Destination {
    pub label: String,
    /// It has no columns if the target has no such table.
    pub table: Table,
    pub key: Key,
    /// How many batches are still to look for their keys before writing, since a guess was wrong.
    pub wariness: u8,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Key {
    /// Empty for a table with no key.
    pub columns: Vec<usize>,
    /// The target itself refuses a second row with the key.
    pub is_unique: bool,
}

pub struct Router {
    rulebook: Arc<Rulebook>,
    listing: Listing,
    /// What the ledger knows, from every member and every earlier run.
    pub known: Vec<KnownRoute>,
    pub routes: Vec<Route>,
    pub destinations: Vec<Destination>,
    index: HashMap<(Arc<str>, Arc<SourceTable>), usize>,
    last: usize,
}

impl Route {
    pub fn policy(&self) -> &Policy {
        self.rules.policy()
    }
}

impl Destination {
    pub fn absent_row(&self) -> SharedRow {
        self.table.columns.iter().map(|_| Cell::Absent).collect()
    }

    pub fn exists(&self) -> bool {
        !self.table.columns.is_empty()
    }
}

impl Router {
    pub async fn load(
        rulebook: Arc<Rulebook>,
        ledger: Option<&Ledger>,
        target: &mut dyn Target,
    ) -> Result<Self> {
        let listing =
            Listing { tables: target.list_tables().await?, capabilities: target.capabilities().clone() };
        let known = match ledger {
            Some(ledger) => ledger.routes(target).await?,
            None => Vec::new(),
        };
        let (routes, destinations, index) = Default::default();
        let mut router = Self { rulebook, listing, known, routes, destinations, index, last: NOWHERE };
        router.add_destination(Table::new(TableName::bare(""), vec![], vec![]));
        router.add_route(Arc::default(), "".into(), NOWHERE, None);
        Ok(router)
    }

    /// The route of the last call, if it is plainly this change's too.
    pub fn same_as_last(&self, topic: &Arc<str>, change: &Change) -> Option<usize> {
        let last = &self.routes[self.last];
        (change.table.as_ref().is_some_and(|table| *table == last.source) && last.topic == *topic)
            .then_some(self.last)
    }

    pub async fn route(
        &mut self,
        target: &mut dyn Target,
        topic: &Arc<str>,
        source: Arc<SourceTable>,
    ) -> Result<usize> {
        let key = (topic.clone(), source);
        self.last = match self.index.get(&key) {
            Some(route) => *route,
            None => {
                let (destination, fault) = self.resolve(target, topic, &key.1).await?;
                self.add_route(key.1.clone(), topic.clone(), destination, fault);
                *self.index.entry(key).or_insert(self.routes.len() - 1)
            }
        };
        Ok(self.last)
    }

    /// A tombstone has no envelope, so it goes by what its topic has carried, or else by the topic's name.
    pub fn source_of(
        &self,
        topic: &str,
        change: &Change,
    ) -> std::result::Result<Arc<SourceTable>, Box<Fault>> {
        if let Some(table) = &change.table {
            return Ok(table.clone());
        }
        let is_hint = |key: &Image| key.shape.fields.iter().position(|field| field.name == TABLE_IN_KEY);
        let hint =
            change.key.as_ref().and_then(|key| key.cells[is_hint(key)?].as_str()).map(SourceTable::guess);
        let here = self.routes.iter().filter(|route| *route.topic == *topic).map(|route| &*route.source);
        let known =
            self.known.iter().filter(|route| *route.partition.topic == *topic).map(|route| &route.source);
        let mut seen =
            here.chain(known).filter(|seen| !seen.guessed && hint.as_ref().is_none_or(|hint| hint.is(seen)));
        match seen.next() {
            None => Ok(hint.clone().unwrap_or_else(|| SourceTable::guess(topic)).into()),
            Some(first) if seen.all(|other| other == first) => Ok(first.clone().into()),
            Some(_) => {
                let message = "the record names no table, and its topic carries several";
                Err(Fault::new(Class::Undecodable, Step::Decode, "no_table", message).into())
            }
        }
    }

    /// The target's primary key, else the topology's `key`, else the record's.
    pub fn key_for(&self, route: usize, change: Option<&Change>) -> std::result::Result<Key, Box<Fault>> {
        let route = &self.routes[route];
        let Destination { table, label, .. } = &self.destinations[route.destination];
        let column = |name: &str| {
            let names = table.columns.iter().map(|column| column.name.as_str());
            names::find(names, name, self.listing.capabilities.max_name_bytes).map_err(|_| {
                let message =
                    format!("`{label}` has no column `{name}` for the key; add it, or name another `key`");
                Box::new(Fault::of_table("no_column", message).in_column(name))
            })
        };
        let columns_of = |image: &Image| -> Vec<_> {
            let named = image
                .shape
                .fields
                .iter()
                .filter(|field| field.name != TABLE_IN_KEY && !field.name.is_empty());
            named.map(|field| column(&field.name)).collect()
        };
        // A primary key that the target makes up for itself cannot find the source's rows.
        let is_the_targets_own = || {
            let image = change.and_then(|c| c.after.as_ref().or(c.before.as_ref()).or(c.key.as_ref()));
            image.is_some_and(|image| {
                columns_of(image).iter().flatten().all(|sent| !table.primary_key.contains(sent))
            })
        };
        let named = &route.rules.settings.key;
        let columns: Vec<_> = if !table.primary_key.is_empty() && (named.is_empty() || !is_the_targets_own())
        {
            table.primary_key.clone()
        } else if !named.is_empty() {
            named.iter().map(|name| column(name)).collect::<std::result::Result<_, _>>()?
        } else {
            change
                .and_then(|c| c.key.as_ref())
                .into_iter()
                .flat_map(columns_of)
                .collect::<std::result::Result<_, _>>()?
        };
        let is_exactly =
            |index: &[usize]| index.len() == columns.len() && index.iter().all(|c| columns.contains(c));
        let is_unique = !columns.is_empty()
            && (is_exactly(&table.primary_key)
                || table.uniques.iter().any(|u| u.plain && is_exactly(&u.columns)));
        let chose_allow = route
            .rules
            .errors
            .settings
            .iter()
            .any(|s| s.value == Action::Allow.name() && s.layer != Layer::Merge);
        if is_unique && chose_allow {
            let message = format!(
                "`duplicate_insert: allow` cannot work while `{label}` has a unique index on its key"
            );
            return Err(Fault::of_table("unique_key", message).into());
        }
        Ok(Key { columns, is_unique })
    }

    /// The other source tables that go to the same target table.
    pub fn rivals<'a>(
        &'a self,
        source: &'a SourceTable,
        label: &'a str,
    ) -> impl Iterator<Item = &'a SourceTable> {
        let is_here = move |route: &&Route| {
            route.fault.is_none() && self.destinations[route.destination].label == label
        };
        // One that the topology now skips, or sends elsewhere, is no rival any more.
        let still_goes = move |route: &&KnownRoute| {
            route.table == label
                && !self.rulebook.rules_for(&route.source).settings.skip
                && self.listing.table_for(&self.rulebook, &route.source, &route.partition.topic).0.to_string()
                    == label
        };
        let known = self.known.iter().filter(move |route| !route.source.is(source)).filter(still_goes);
        let here =
            self.routes.iter().filter(is_here).map(|route| &*route.source).filter(|other| !other.is(source));
        here.chain(known.map(|route| &route.source))
    }

    async fn resolve(
        &mut self,
        target: &mut dyn Target,
        topic: &str,
        source: &SourceTable,
    ) -> Result<(usize, Option<Fault>)> {
        if self.rulebook.rules_for(source).settings.skip {
            return Ok((NOWHERE, None));
        }
        let (name, fault) = self.listing.table_for(&self.rulebook, source, topic);
        let destination = match self.destinations.iter().skip(1).position(|known| known.table.name == name) {
            Some(index) => index + 1,
            None => {
                let described = if fault.is_none() { target.describe(&name).await? } else { None };
                self.add_destination(described.unwrap_or_else(|| Table::new(name, vec![], vec![])))
            }
        };
        let found = &self.destinations[destination];
        if fault.is_none() && !found.exists() {
            return Err(Failure::Stale);
        }
        Ok((destination, fault.or_else(|| self.collision(source, &found.label))))
    }

    fn collision(&self, source: &SourceTable, label: &str) -> Option<Fault> {
        let says_into = |source: &SourceTable| self.rulebook.rules_for(source).settings.into.is_some();
        let rival = self.rivals(source, label).find(|rival| !says_into(source) || !says_into(rival))?;
        let message = format!(
            "the source's `{rival}` and `{source}` would both go to `{label}`; give one another table with `into`, \
             or give both the same `into` if they belong together"
        );
        Some(Fault::of_table("collision", message))
    }

    fn add_destination(&mut self, table: Table) -> usize {
        self.destinations.push(Destination {
            label: table.name.to_string(),
            table,
            key: Key::default(),
            wariness: 0,
        });
        self.destinations.len() - 1
    }

    fn add_route(
        &mut self,
        source: Arc<SourceTable>,
        topic: Arc<str>,
        destination: usize,
        fault: Option<Fault>,
    ) {
        let (rules, target) = (self.rulebook.rules_for(&source).clone(), &self.listing.capabilities);
        let checks = Checks {
            not_null: rules.policy().checks_not_null(target.wants_not_null_check),
            nul: !target.stores_nul,
        };
        let bindings = Bindings::new(self.rulebook.same_types, target.max_name_bytes);
        self.routes.push(Route { source, topic, rules, destination, fault, checks, bindings });
    }
}
