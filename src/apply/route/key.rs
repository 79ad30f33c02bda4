//! The columns by which a table's rows are found.

use super::{Destination, Key, Router, TABLE_IN_KEY};
use crate::apply::Store;
use crate::apply::names;
use crate::model::{Change, Fault, Image};
use crate::policy::{Action, Layer};

impl Router {
    /// The target's primary key, else the topology's `key`, else the record's.
    pub fn key_for(&self, route: usize, change: Option<&Change>) -> std::result::Result<Key, Box<Fault>> {
        let route = &self.routes[route];
        if route.rules.settings.store == Store::Changelog {
            return Ok(Key::default());
        }
        let change = change.map(|change| route.view(change));
        let change = change.as_deref();
        let Destination { table, label, .. } = &self.destinations[route.destination];
        let columns = names::Columns::of(table, self.listing.capabilities.max_name_bytes);
        let column = |name: &str| {
            columns.find(name).map_err(|_| {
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
            named.filter_map(|field| route.bindings.renamed(&field.name)).map(column).collect()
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
}
