//! Lets the reader turn changes into edits while the target is busy with the batch before.
//! It goes by what the applier last knew of each table, and the applier ignores an edit that is out of date.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::edit::Edit;
use super::route::{Destination, Route, Router};
use crate::model::{Entry, Operation, SourceTable};

pub struct Prefit {
    route: usize,
    stamp: u64,
    edit: Edit,
}

#[derive(Clone)]
struct Recipe {
    index: usize,
    route: Route,
    destination: Destination,
}

/// Written by the applier and read by its readers.
#[derive(Clone, Default)]
pub struct Recipes(Arc<Mutex<Arc<Vec<Recipe>>>>);

#[derive(Default)]
pub struct Prefitter {
    shared: Recipes,
    seen: Arc<Vec<Recipe>>,
    own: Vec<Recipe>,
    places: HashMap<(Arc<str>, Arc<SourceTable>), usize>,
    last: usize,
}

impl Prefit {
    /// It keeps the row, so that freeing that is not the writer's work.
    pub fn edit(&self, route: usize, destination: &Destination) -> Option<Edit> {
        (self.route == route && self.stamp == destination.stamp).then(|| self.edit.clone())
    }
}

impl Recipes {
    pub(super) fn publish(&self, router: &Router) {
        let usable =
            || {
                router.routes.iter().enumerate().filter(|(_, route)| {
                    route.fault.is_none() && router.destinations[route.destination].exists()
                })
            };
        let mut published = self.0.lock().expect("never poisoned");
        let stamps = usable().map(|(index, route)| (index, router.destinations[route.destination].stamp));
        if !stamps.eq(published.iter().map(|recipe| (recipe.index, recipe.destination.stamp))) {
            let recipe = |(index, route): (usize, &Route)| Recipe {
                index,
                route: route.clone(),
                destination: router.destinations[route.destination].clone(),
            };
            *published = Arc::new(usable().map(recipe).collect());
        }
    }

    pub fn prefitter(&self) -> Prefitter {
        Prefitter { shared: self.clone(), ..Prefitter::default() }
    }
}

impl Prefitter {
    pub fn refresh(&mut self) {
        let published = self.shared.0.lock().expect("never poisoned").clone();
        if !Arc::ptr_eq(&published, &self.seen) {
            self.own = published.to_vec();
            self.places = published
                .iter()
                .map(|recipe| (recipe.route.topic.clone(), recipe.route.source.clone()))
                .zip(0..)
                .collect();
            self.seen = published;
        }
    }

    pub fn fit(&mut self, entry: &Entry) -> Option<Prefit> {
        let change = entry.change().filter(|change| change.operation != Operation::Truncate)?;
        let (topic, table) = (&entry.record.origin.partition.topic, change.table.as_ref()?);
        if !self
            .own
            .get(self.last)
            .is_some_and(|last| last.route.source == *table && last.route.topic == *topic)
        {
            self.last = *self.places.get(&(topic.clone(), table.clone()))?;
        }
        let Recipe { index, route, destination } = &mut self.own[self.last];
        Some(Prefit {
            route: *index,
            stamp: destination.stamp,
            edit: Edit::of(change, route, destination).ok()??,
        })
    }
}
