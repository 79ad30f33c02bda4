//! Foreign keys and `references` rules, looked up for a whole plan at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::identity::Identity;
use super::job::Item;
use super::plan::{Net, Plan};
use super::route::{Destination, Router};
use crate::apply::wariness::{ByLook, Look};
use crate::ledger::{Ledger, ParkedState};
use crate::model::{Cell, Class, Fault, Need, Row, Step, Table};
use crate::target::{Find, Result, Rows, Target};

/// Columns of a table whose values are also those of another's.
#[derive(Clone)]
pub struct Link {
    /// The name of the `references` rule. `None` for a foreign key, which the target enforces itself.
    pub rule: Option<String>,
    pub columns: Vec<usize>,
    pub other: Arc<Table>,
    pub other_columns: Vec<usize>,
}

#[derive(Default)]
pub struct Orphans {
    /// Items whose parent is neither in the target nor in the plan.
    pub certain: Vec<(usize, Box<Fault>)>,
    /// Items whose parent the plan itself deletes or changes, so that only writing them in order can tell.
    pub possible: Vec<usize>,
}

impl Link {
    /// `None` if a column is missing.
    pub fn new(
        rule: Option<String>,
        table: &Table,
        columns: &[String],
        other: Arc<Table>,
        other_columns: &[String],
    ) -> Option<Self> {
        let places = |table: &Table, names: &[String]| -> Option<Vec<usize>> {
            let find = |name: &String| {
                table
                    .column(name)
                    .or_else(|| table.columns.iter().position(|c| c.name.eq_ignore_ascii_case(name)))
            };
            names.iter().map(find).collect()
        };
        let (columns, other_columns) = (
            places(table, columns)?,
            if other_columns.is_empty() { other.primary_key.clone() } else { places(&other, other_columns)? },
        );
        (columns.len() == other_columns.len() && !columns.is_empty()).then_some(Self {
            rule,
            columns,
            other,
            other_columns,
        })
    }

    /// A row of the other table with this row's values. `None` if one is NULL or not sent, as that refers to nothing.
    fn probe(&self, row: &[Cell]) -> Option<Row> {
        let mut probe = vec![Cell::Absent; self.other.columns.len()];
        for (column, other) in self.columns.iter().zip(&self.other_columns) {
            probe[*other] = Some(&row[*column]).filter(|cell| cell.is_value())?.clone();
        }
        Some(probe)
    }

    /// The items whose probe finds a row, and those whose probe finds none.
    async fn look_up(&self, target: &mut dyn Target, probes: Vec<(usize, Row)>) -> Result<[Vec<usize>; 2]> {
        let (items, rows): (Vec<_>, Vec<_>) = probes.into_iter().unzip();
        let find = Find::all(Rows::new(self.other_columns.clone(), &rows));
        let found = if rows.is_empty() { Vec::new() } else { target.find(&self.other, &find).await? };
        Ok([true, false].map(|wanted| {
            items.iter().zip(&found).filter(|(_, found)| **found == wanted).map(|(item, _)| *item).collect()
        }))
    }

    fn orphan_fault(&self, table: &Table) -> Box<Fault> {
        let (code, what) = match &self.rule {
            Some(name) => (format!("references.{name}"), format!("the rule `references.{name}`")),
            None => ("foreign_key".into(), "a foreign key".into()),
        };
        let message = format!("the row breaks {what}: `{}` has no row that it refers to", self.other.name);
        let column =
            if let [only] = self.columns[..] { Some(table.columns[only].name.clone()) } else { None };
        Fault { column, ..Fault::new(Class::Data, Step::Write, &code, message).needing(Need::Parent) }.into()
    }
}

/// Rules are always looked up. Foreign keys are only where a table is `wary`, to save refusing its rows one by one.
pub async fn orphans(
    target: &mut dyn Target,
    plan: &Plan,
    destinations: &[Destination],
    wary: &[ByLook<bool>],
) -> Result<Orphans> {
    let mut orphans = Orphans::default();
    for (index, destination) in destinations.iter().enumerate() {
        for link in
            destination.parents.iter().filter(|link| link.rule.is_some() || wary[index][Look::Parents])
        {
            let children = plan.nets.iter().filter(|net| net.destination == index);
            let mut probes: Vec<_> =
                children.filter_map(|net| Some((net.item, link.probe(net.row.as_ref()?)?))).collect();
            if probes.is_empty() {
                continue;
            }
            let identity = |row: &[Cell]| Identity::over(row, &link.other_columns, &link.other);
            let parents: Vec<&Net> = plan
                .nets
                .iter()
                .filter(|net| net.is_written && destinations[net.destination].table.name == link.other.name)
                .collect();
            // Whether the plan leaves a parent with these values. It may take away others that it does not name.
            let mut leaves: HashMap<_, _> =
                parents.iter().filter_map(|net| Some((identity(net.finder.as_ref()?)?, false))).collect();
            leaves.extend(parents.iter().filter_map(|net| Some((identity(net.row.as_ref()?)?, true))));
            let is_in_doubt =
                link.other_columns != link.other.primary_key && parents.iter().any(|net| net.existed);
            probes.retain(|(item, probe)| match identity(probe).and_then(|parent| leaves.get(&parent)) {
                Some(true) => false,
                None if !is_in_doubt => true,
                _ if plan.involved.len() == 1 => true,
                _ => {
                    orphans.possible.extend(link.rule.as_ref().map(|_| *item));
                    false
                }
            });
            let ([_, missing], fault) =
                (link.look_up(target, probes).await?, link.orphan_fault(&destination.table));
            orphans.certain.extend(missing.into_iter().map(|item| (item, fault.clone())));
        }
    }
    Ok(orphans)
}

/// Of the destinations with deletes that wait no longer, those that a table with parked changes refers to.
pub async fn guarded(
    ledger: &Ledger,
    target: &mut dyn Target,
    router: &Router,
    items: &[Item<'_>],
) -> Result<Vec<usize>> {
    let is_due = |item: &&Item| {
        !item.waits_for(Need::NoChildren) && item.edit().is_some_and(|edit| edit.operation.removes())
    };
    let due: BTreeSet<_> =
        items.iter().filter(is_due).map(|item| router.routes[item.route].destination).collect();
    let mut guarded = Vec::new();
    for (index, parent) in due.into_iter().map(|index| (index, &router.destinations[index])) {
        for child in parent.children.iter().map(|link| &link.other.name) {
            // In a table that refers to itself, the delete is itself among those waiting.
            let states: &[_] =
                if *child == parent.table.name { &[ParkedState::Open] } else { &ParkedState::PENDING };
            guarded.extend(ledger.has_any(target, Some(&child.to_string()), states).await?.then_some(index));
        }
    }
    Ok(guarded)
}

/// Those of these deletes whose rows others still refer to.
pub async fn referred_to(
    target: &mut dyn Target,
    destination: &Destination,
    deletes: &[(usize, &[Cell])],
) -> Result<Vec<(usize, Box<Fault>)>> {
    let mut early = Vec::new();
    for link in &destination.children {
        let [found, _] = link
            .look_up(
                target,
                deletes.iter().filter_map(|(item, row)| Some((*item, link.probe(row)?))).collect(),
            )
            .await?;
        let message = format!("rows of `{}` still refer to the row", link.other.name);
        let fault =
            Box::new(Fault::new(Class::Data, Step::Write, "foreign_key", message).needing(Need::NoChildren));
        early.extend(found.into_iter().map(|item| (item, fault.clone())));
    }
    Ok(early)
}
