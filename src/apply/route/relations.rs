//! The other tables and the columns that a route's rules and its table's foreign keys name.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Route, Router};
use crate::apply::links::Link;
use crate::model::{Fault, Relation, Table, TableName};
use crate::target::{Alteration, Result, Target};

impl Router {
    /// Resolves the last route's rules and its table's foreign keys against the catalog.
    pub(super) async fn add_rules(&mut self, target: &mut dyn Target) -> Result<()> {
        let index = self.routes.len() - 1;
        let Route { rules, destination, .. } = self.routes[index].clone();
        let settings = &rules.settings;
        let named = || {
            settings
                .columns
                .compute
                .keys()
                .chain(settings.assert.values().flat_map(|condition| &condition.inputs))
                .chain(&rules.policy().stack_key)
        };
        let referring = settings.references.values().flat_map(|reference| &reference.columns);
        let table = &mut self.destinations[destination].table;
        let width = table.columns.len();
        let own_fields = settings.store.fields();
        table.learn(
            named().chain(referring).chain(&settings.key).chain(own_fields.iter().map(|field| &field.name)),
        );
        if table.columns.len() > width {
            self.grown.push(destination);
            self.routes.iter_mut().for_each(|route| route.bindings.forget());
        }
        let table = self.destinations[destination].table.clone();
        let (mut parents, mut children) = (self.destinations[destination].parents.clone(), Vec::new());
        parents.retain(|link| link.rule.is_some());
        for (relations, links) in [(&table.foreign_keys, &mut parents), (&table.referrers, &mut children)] {
            for Relation { other, columns, other_columns, .. } in relations {
                links.extend(
                    self.describe(target, other)
                        .await?
                        .and_then(|other| Link::new(None, &table, columns, other, other_columns)),
                );
            }
        }
        let mut unknown =
            named().find(|name| table.column(name).is_none()).map(|name| format!("the column `{name}`"));
        for (name, reference) in &settings.references {
            let other = self.describe(target, &self.listing.named(&reference.table)).await?;
            match other.and_then(|mut other| {
                Arc::make_mut(&mut other).learn(&reference.to);
                Link::new(Some(name.clone()), &table, &reference.columns, other, &reference.to)
            }) {
                Some(link) => parents.push(link),
                None => unknown = Some(format!("a table or columns in `references.{name}`")),
            }
        }
        let mut ancestors: Vec<_> =
            table.parents.iter().chain(parents.iter().map(|link| &link.other.name)).cloned().collect();
        ancestors.sort();
        ancestors.dedup();
        let mut next = 0;
        while let Some(name) = ancestors.get(next).cloned() {
            let described = self.describe(target, &name).await?;
            let new: BTreeSet<_> = described
                .iter()
                .flat_map(|table| &table.parents)
                .filter(|name| !ancestors.contains(name))
                .cloned()
                .collect();
            ancestors.extend(new);
            next += 1;
        }
        let (route, found) = (&mut self.routes[index], &mut self.destinations[destination]);
        route.fault = unknown.map(|what| {
            Fault::of_table(
                "rule",
                format!("the topology names {what} for `{}`, and the target has none such", found.label),
            )
        });
        let lacking =
            Vec::from_iter(own_fields.into_iter().filter(|field| table.column(&field.name).is_none()));
        if !lacking.is_empty() {
            let ddl = (self.listing.capabilities.ddl)(&Alteration {
                table: &table,
                added: lacking.clone(),
                key: Vec::new(),
                widened: None,
            });
            let message = format!(
                "`{}` lacks the columns of `store: {}`; add them with `{ddl}`",
                found.label, settings.store
            );
            route.fault = Some(Fault::of_table("no_column", message));
            route.bindings.unknown = lacking.into_iter().map(|field| (field.name.clone(), field)).collect();
        }
        route.stack_key = rules.policy().stack_key.iter().filter_map(|name| table.column(name)).collect();
        (found.parents, found.children, found.ancestors) = (parents, children, ancestors);
        Ok(())
    }

    async fn describe(&mut self, target: &mut dyn Target, name: &TableName) -> Result<Option<Arc<Table>>> {
        if !self.described.contains_key(name) {
            self.described.insert(name.clone(), target.describe(name).await?.map(Arc::new));
        }
        Ok(self.described[name].clone())
    }
}
