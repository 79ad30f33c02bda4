//! Where each source table's records go, and what is known of the table there.

mod key;
mod relations;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::apply::bind::{Bindings, Part};
use crate::apply::check::Checks;
use crate::apply::identity::Identity;
use crate::apply::links::Link;
use crate::apply::names::Listing;
use crate::apply::stack::Pending;
use crate::apply::wariness::Wariness;
use crate::apply::{Rulebook, TableRules};
use crate::format::debezium::mongodb;
use crate::ledger::{KnownRoute, Ledger};
use crate::model::limits::{NAME_BYTES, TABLES};
use crate::model::{
    Cell, Change, Class, Failure, Fault, Image, SharedRow, SourceTable, Step, Table, TableName,
};
use crate::policy::Policy;
use crate::target::{Capabilities, Result, Target};

/// The route and the destination of records that belong to no table.
pub const NOWHERE: usize = 0;
/// Debezium adds this field to the keys of tables that share a topic.
pub const TABLE_IN_KEY: &str = "__dbz__physicalTableIdentifier";

/// One source table on one topic.
#[derive(Clone)]
pub struct Route {
    pub source: Arc<SourceTable>,
    pub topic: Arc<str>,
    pub rules: Arc<TableRules>,
    pub destination: usize,
    /// Why none of its records can be applied.
    pub fault: Option<Fault>,
    pub checks: Checks,
    pub bindings: Bindings,
    /// The columns of `stack.key`.
    pub stack_key: Vec<usize>,
}

/// One target table.
#[derive(Clone)]
pub struct Destination {
    pub label: String,
    /// It has no columns if the target has no such table.
    pub table: Table,
    pub key: Key,
    /// Changes with the key, and when the catalog is read again.
    pub stamp: u64,
    /// Its foreign keys and `references` rules, and the foreign keys that refer to it.
    pub parents: Vec<Link>,
    pub children: Vec<Link>,
    /// Its parents, theirs, and so on. A table in a cycle is among its own.
    pub ancestors: Vec<TableName>,
    pub pending: Pending,
    pub wariness: Wariness,
    /// The columns that the target has refused to widen.
    pub stays_narrow: Vec<usize>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Key {
    /// Empty for a table with no key.
    pub columns: Vec<usize>,
    /// The target itself refuses a second row with the key.
    pub is_unique: bool,
}

pub struct Router {
    pub rulebook: Arc<Rulebook>,
    listing: Listing,
    /// What the ledger knows, from every member and every earlier run.
    pub known: Vec<KnownRoute>,
    pub routes: Vec<Route>,
    pub destinations: Vec<Destination>,
    index: HashMap<(Arc<str>, Arc<SourceTable>), usize>,
    /// The collections that have gained columns since rows were last made.
    grown: Vec<usize>,
    described: HashMap<TableName, Option<Arc<Table>>>,
}

pub fn too_many_tables() -> Failure {
    Failure::Fatal(format!(
        "the records name more than {TABLES} tables; share their topics among several tasks"
    ))
}

impl Route {
    pub fn policy(&self) -> &Policy {
        self.rules.policy()
    }

    /// The change with its key in the table's terms. Only the route can tell that a tombstone's key is MongoDB's.
    pub fn view<'a>(&self, change: &'a Change) -> Cow<'a, Change> {
        match change.key.as_ref().filter(|_| self.source.is_collection) {
            Some(key) => Cow::Owned(Change { key: mongodb::key(key), ..change.clone() }),
            None => Cow::Borrowed(change),
        }
    }

    /// The row that a change is about, by its key alone.
    pub fn row_of(&mut self, change: &Change, destination: &Destination) -> Option<Identity> {
        let change = self.view(change);
        let images = [&change.key, &change.after, &change.before]
            .into_iter()
            .flatten()
            .filter(|_| !destination.key.columns.is_empty());
        let mut rows =
            images.filter_map(|image| self.bindings.row(image, Part::Key, destination, &mut None).ok());
        rows.find_map(|mut row| {
            self.checks.fit(&mut row, &destination.table);
            Identity::of(&row, destination)
        })
    }
}

impl Destination {
    pub fn set_key(&mut self, key: Key) {
        if key != self.key {
            (self.key, self.stamp) = (key, fastrand::u64(..));
        }
    }

    pub fn absent_row(&self) -> SharedRow {
        self.table.columns.iter().map(|_| Cell::Absent).collect()
    }

    pub fn has_key(&self) -> bool {
        !self.key.columns.is_empty() || !self.table.primary_key.is_empty()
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
        let listing = Listing::read(target).await?;
        let known = match ledger {
            Some(ledger) => ledger.routes(target).await?,
            None => Vec::new(),
        };
        let (routes, destinations, index, described) = Default::default();
        let mut router =
            Self { rulebook, listing, known, routes, destinations, index, grown: Vec::new(), described };
        router.add_destination(Table::nameless());
        router.add_route(Arc::default(), "".into(), NOWHERE, None);
        Ok(router)
    }

    pub async fn route(
        &mut self,
        target: &mut dyn Target,
        topic: &Arc<str>,
        source: Arc<SourceTable>,
    ) -> Result<usize> {
        let key = (topic.clone(), source);
        Ok(match self.index.get(&key) {
            Some(route) => *route,
            None if self.routes.len() > TABLES => return Err(too_many_tables()),
            None => {
                let (destination, fault) = self.resolve(target, topic, &key.1).await?;
                self.add_route(key.1.clone(), topic.clone(), destination, fault);
                if destination != NOWHERE && self.routes[self.routes.len() - 1].fault.is_none() {
                    self.add_rules(target).await?;
                }
                *self.index.entry(key).or_insert(self.routes.len() - 1)
            }
        })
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
        let hint = change.key.as_ref().and_then(|key| key.cells[is_hint(key)?].as_str());
        if hint.is_some_and(|name| name.len() > NAME_BYTES) {
            let message = format!("the record's key names its table with more than {NAME_BYTES} bytes");
            return Err(Fault::new(Class::Undecodable, Step::Decode, "no_table", message).into());
        }
        let hint = hint.map(SourceTable::guess);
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

    pub fn capabilities(&self) -> &Capabilities {
        &self.listing.capabilities
    }

    pub fn may_create(&self, destination: usize) -> bool {
        self.listing.may_create(&self.destinations[destination].table.name)
    }

    /// Notes the change's fields that have no column.
    pub fn meet(&mut self, route: usize, change: &Change) {
        let (change, route) = (self.routes[route].view(change), &mut self.routes[route]);
        for image in [&change.after, &change.key].into_iter().flatten() {
            route.bindings.bind(&image.shape, &self.destinations[route.destination]);
        }
    }

    /// Gives each collection a column for the fields that have come for it. Whether there were any, so that rows must be made again.
    pub fn learn_fields(&mut self) -> bool {
        let mut grown = std::mem::take(&mut self.grown);
        for route in &self.routes {
            let destination = &mut self.destinations[route.destination];
            if destination.table.is_open && !route.bindings.unknown.is_empty() {
                destination.table.learn(route.bindings.unknown.keys());
                grown.push(route.destination);
            }
        }
        self.routes
            .iter_mut()
            .filter(|route| grown.contains(&route.destination))
            .for_each(|route| route.bindings.forget());
        grown.iter().for_each(|destination| self.destinations[*destination].stamp = fastrand::u64(..));
        !grown.is_empty()
    }

    /// See `Job::hides_order`.
    pub fn hides_order(&self) -> Vec<bool> {
        let parents: BTreeSet<_> =
            self.destinations.iter().flat_map(|destination| &destination.ancestors).collect();
        let hides = |Destination { table, key, ancestors, .. }: &Destination| {
            let is_linked =
                !ancestors.is_empty() || !table.referrers.is_empty() || parents.contains(&table.name);
            table.is_predictable
                && table.uniques.is_empty()
                && !is_linked
                && (key.is_unique || key.columns.is_empty())
        };
        self.destinations.iter().map(hides).collect()
    }

    /// The most fields that any collection has shown.
    pub fn most_fields(&self) -> usize {
        let open = self.destinations.iter().filter(|destination| destination.table.is_open);
        open.map(|destination| destination.table.columns.len()).max().unwrap_or(1)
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
        let objection =
            found.table.objection.as_ref().map(|why| {
                Fault::of_table("unsuitable", format!("`{}` cannot be a target: {why}", found.label))
            });
        Ok((destination, fault.or(objection).or_else(|| self.collision(source, &found.label))))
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
        let (label, stamp, (key, parents, children, ancestors, pending)) =
            (table.name.to_string(), fastrand::u64(..), Default::default());
        self.destinations.push(Destination {
            label,
            table,
            key,
            stamp,
            parents,
            children,
            ancestors,
            pending,
            wariness: Wariness::default(),
            stays_narrow: Vec::new(),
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
            keeps_documents: target.stores_documents,
            of_target: target.misfit,
        };
        let bindings = Bindings::new(&rules, self.rulebook.same_types, target);
        self.routes.push(Route {
            source,
            topic,
            rules,
            destination,
            fault,
            checks,
            bindings,
            stack_key: Vec::new(),
        });
    }
}
