//! `target.schema: extend`: the tables, columns and wider types that a batch's records call for.
//! A type is widened only when a value does not fit, so no table is rewritten for nothing.

use std::collections::BTreeMap;

use super::job::{Item, Work};
use super::names::Listing;
use super::route::{NOWHERE, Route, Router, TABLE_IN_KEY};
use crate::apply::route::Destination;
use crate::apply::{Outcome, Store};
use crate::model::{Change, Class, Failure, Fault, Field, Image, Type};
use crate::target::{Alteration, Result, Target};

#[derive(Default)]
struct Wish {
    added: Vec<Field>,
    key: Vec<String>,
    widened: Option<(usize, Type)>,
}

/// Whether the catalog has changed. What the target refuses becomes the fault of the items that needed it.
pub async fn extend(router: &mut Router, target: &mut dyn Target, items: &mut [Item<'_>]) -> Result<bool> {
    let mut has_changed = false;
    for (index, Wish { added, key, widened }) in wishes(router, items) {
        let destination = &mut router.destinations[index];
        let (what, alteration) =
            (describe(destination, &widened), Alteration { table: &destination.table, added, key, widened });
        let refuse = |why| Err(Fault::of_table("ddl", why).into());
        let altered = match alteration.added.iter().any(|field| field.name.contains('\0')) {
            true => refuse("a column's name holds a NUL"),
            false => target.alter(&alteration).await,
        };
        let altered = match altered {
            // No other member has made it meanwhile.
            Err(Failure::Stale)
                if !destination.exists()
                    && Listing::read(target).await?.may_create(&destination.table.name) =>
            {
                refuse("something that is no table has that name")
            }
            other => other,
        };
        match (altered, alteration.widened) {
            (Ok(()), _) => tracing::info!("the records made it necessary to {what}"),
            (Err(Failure::Stale), _) => {}
            (Err(Failure::Refused(refusal)), Some((column, _))) => {
                tracing::warn!("cannot {what}: {refusal}");
                destination.stays_narrow.push(column);
                continue;
            }
            (Err(Failure::Refused(mut refusal)), None) => {
                refusal.message = format!("cannot {what}: {refusal}; do it yourself");
                for item in items.iter_mut().filter(|item| router.routes[item.route].destination == index) {
                    if let Work::Faulty(fault, _) = &mut item.work
                        && ["no_table", "no_column"].contains(&&*fault.code)
                    {
                        fault.clone_from(&refusal);
                    }
                }
                continue;
            }
            (Err(failure), _) => return Err(failure),
        }
        has_changed = true;
    }
    Ok(has_changed)
}

pub fn is_due(router: &Router, items: &[Item]) -> bool {
    !wishes(router, items).is_empty()
}

/// For a dry run: what `extend` would do first. The records of those tables cannot be tried.
pub fn foresee(router: &Router, items: &mut [Item]) -> Vec<String> {
    let wishes = wishes(router, items);
    for item in items.iter_mut().filter(|item| wishes.contains_key(&router.routes[item.route].destination)) {
        item.work = Work::Settled(Outcome::Deferred);
    }
    wishes.iter().map(|(index, wish)| describe(&router.destinations[*index], &wish.widened)).collect()
}

fn describe(destination: &Destination, widened: &Option<(usize, Type)>) -> String {
    match widened {
        Some((column, _)) => {
            format!("widen `{}` of `{}`", destination.table.columns[*column].name, destination.label)
        }
        None if destination.exists() => format!("add columns to `{}`", destination.label),
        None => format!("create `{}`", destination.label),
    }
}

/// At most one for each destination.
fn wishes(router: &Router, items: &[Item]) -> BTreeMap<usize, Wish> {
    let mut wishes = BTreeMap::new();
    for item in items {
        let (route, change) = (&router.routes[item.route], item.entry.change());
        let destination = &router.destinations[route.destination];
        let wish = match (&item.work, change) {
            (Work::Edit(edit), _) if edit.fault.is_none() => continue,
            _ if route.destination == NOWHERE || wishes.contains_key(&route.destination) => continue,
            (Work::Faulty(fault, _), Some(change)) if fault.code == "no_table" => {
                new_table(router, route, change)
            }
            (Work::Faulty(fault, _), _) if fault.code == "no_column" => {
                let added: Vec<_> =
                    route.bindings.unknown.values().filter(|field| field.kind.is_some()).cloned().collect();
                (!added.is_empty()).then(|| Wish { added, ..Wish::default() })
            }
            (Work::Edit(edit), Some(change)) if router.capabilities().widens => {
                let fault = edit.fault.as_ref().filter(|fault| fault.class == Class::Truncation);
                let column = fault.and_then(|fault| destination.table.column(fault.column.as_ref()?));
                column.filter(|column| !destination.stays_narrow.contains(column)).and_then(|column| {
                    let sent = route.bindings.kind_for(change.after.as_ref()?, column)?;
                    let kind = &destination.table.columns[column].kind;
                    let wider = kind.joined(sent).filter(|wider| wider != kind)?;
                    Some(Wish { widened: Some((column, wider)), ..Wish::default() })
                })
            }
            _ => None,
        };
        wishes.extend(wish.map(|wish| (route.destination, wish)));
    }
    wishes
}

fn new_table(router: &Router, route: &Route, change: &Change) -> Option<Wish> {
    let change = route.view(change);
    let fields = |image: &Image| -> Vec<_> {
        let kept =
            image.shape.fields.iter().filter(|field| field.name != TABLE_IN_KEY && !field.name.is_empty());
        kept.filter_map(|field| {
            Some(Field { name: route.bindings.renamed(&field.name)?.into(), ..field.clone() })
        })
        .collect()
    };
    let added = [fields(change.image()?), route.rules.settings.store.fields()].concat();
    let key = match &route.rules.settings.key[..] {
        _ if route.rules.settings.store == Store::Changelog => Vec::new(),
        [] => change.key.iter().flat_map(fields).map(|field| field.name).collect(),
        named => named.to_vec(),
    };
    let has_types = router.capabilities().stores_documents || added.iter().all(|field| field.kind.is_some());
    (has_types && router.may_create(route.destination)).then_some(Wish { added, key, widened: None })
}
