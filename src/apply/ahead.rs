//! Where updates may miss their rows, looking each up first takes half as long again as writing it. So the updates are
//! written ahead of their plan, and the target says which have found a row.

use foldhash::HashMap;

use super::isolate::Isolator;
use super::plan::{self, Net, Plan};
use super::route::Destination;
use super::wariness::Look;
use crate::model::{SharedRow, Type};
use crate::target::{Find, Result, Rows};

/// The updates that have been written, by their last item: the row, and whether it is whole.
#[derive(Default)]
pub struct Ahead(HashMap<usize, (SharedRow, bool)>);

impl Ahead {
    /// Takes them out of the plan, as one of their own. `None` if it does not have them all, so that they must be undone.
    pub fn take_from(self, plan: &mut Plan) -> Option<Plan> {
        let is_written = |net: &Net| {
            self.0.get(&net.item).zip(net.updated_row()).is_some_and(|((row, is_whole), planned)| {
                *is_whole == net.is_whole && (SharedRow::ptr_eq(row, planned) || row == planned)
            })
        };
        let nets = Vec::from_iter(plan.nets.extract_if(.., |net| is_written(net)));
        (nets.len() == self.0.len()).then(|| Plan { nets, ..Plan::default() })
    }
}

impl Isolator<'_, '_> {
    /// What it learns goes into the findings.
    pub(super) async fn update_ahead(&mut self, plan: &Plan) -> Result<Option<Ahead>> {
        let (job, mut ahead) = (self.job, None);
        for (index, destination) in job.destinations.iter().enumerate() {
            if !(self.wary[index][Look::Keys] && job.hides_order[index] && has_exact_key(destination)) {
                continue;
            }
            let Some((find, set, nets)) = updates(plan, index, job.destinations) else { continue };
            let Some(found) =
                self.transaction.target.update_existing(&destination.table, &find, &set).await?
            else {
                break;
            };
            let Ahead(written) = ahead.get_or_insert_default();
            written.reserve(nets.len());
            self.findings.exists.reserve(nets.len());
            for (net, exists) in nets.into_iter().zip(found) {
                self.findings.exists.extend(net.guess.map(|row| ((index, row), exists)));
                match exists {
                    true => written.extend(net.row.clone().map(|row| (net.item, (row, net.is_whole)))),
                    false => self.needs(index, Look::Keys),
                }
            }
        }
        Ok(ahead)
    }
}

/// The destination's updates of rows that are only guessed to exist, as far as they make one statement.
fn updates<'p>(
    plan: &'p Plan,
    index: usize,
    destinations: &'p [Destination],
) -> Option<(Find<'p>, Rows<'p>, Vec<&'p Net>)> {
    let destination = &destinations[index];
    let guessed = plan.nets.iter().filter(|net| net.destination == index && net.guess.is_some());
    let updates = guessed.filter_map(|net| Some((net, net.set_columns(net.updated_row()?, destination))));
    let columns = Vec::from_iter(updates.clone().next()?.1);
    // With a column that cannot be set, a row that is there may go uncounted.
    if columns.is_empty() || columns.iter().any(|column| destination.table.columns[*column].immutable) {
        return None;
    }
    let alike = updates.filter(|(_, own)| own.clone().eq(columns.iter().copied()));
    let (find, nets) = plan::lookups(alike.map(|(net, _)| net).collect(), destinations).pop()?;
    Some((find, Rows { columns, rows: nets.iter().filter_map(|net| net.row.as_deref()).collect() }, nets))
}

/// Keys that differ here differ in the target too, where a collation may hold two texts equal.
fn has_exact_key(Destination { key, table, .. }: &Destination) -> bool {
    let is_exact = |column: &usize| matches!(table.columns[*column].kind, Type::Int { .. } | Type::Uuid);
    key.is_unique && !key.columns.is_empty() && key.columns.iter().all(is_exact)
}
