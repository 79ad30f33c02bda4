//! The two halves of a key change. Side by side they are one update of the key; a half by itself
//! waits for the other, which may be on another partition and with another member.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::edit::Edit;
use super::identity::Identity;
use super::job::{Item, Job, Work};
use super::{Outcome, books::Books, fold::Findings, stack::Provenance};
use crate::ledger::ParkedState;
use crate::model::{Fault, Need};

/// Links each delete to its insert, where that is the next thing to be done.
pub fn link(items: &mut [Item], is_retry: bool) {
    for delete in 0..items.len() {
        if half(&items[delete]).is_none() {
            continue;
        }
        let next = (delete + 1..items.len()).find(|next| !matches!(items[*next].work, Work::Settled(_)));
        // A pair that has not got through in all its wait goes on as two changes, unless that would lose unchanged cells.
        let was_refused =
            items[delete].parked.as_ref().is_some_and(|parked| parked.0.summary.state == ParkedState::Open);
        let is_overdue = was_refused || (is_retry && !items[delete].waits_for(Need::Twin));
        let lacks_cells = |insert: &Item| insert.edit().is_some_and(Edit::lacks_cells);
        let belongs =
            |insert: &Item| are_pair(&items[delete], insert) && (!is_overdue || lacks_cells(insert));
        if let Some(insert) = next.filter(|insert| belongs(&items[*insert])) {
            (items[delete].twin, items[insert].twin) = (Some(insert), Some(delete));
        }
    }
}

/// Reorders parked changes so that each pair stands side by side, after all that comes before either half on its own key.
pub fn bring_together(items: &mut Vec<Item>) {
    if items.iter().all(|item| half(item).is_none()) {
        return;
    }
    let (mut queues, mut keys) = (HashMap::<_, VecDeque<usize>>::default(), Vec::new());
    for (index, item) in items.iter().enumerate() {
        let key = (item.route, item.edit().and_then(|edit| edit.finds));
        queues.entry(key).or_default().push_back(index);
        keys.push(key);
    }
    keys.reverse();
    let mut order = Vec::new();
    while let Some(key) = keys.pop() {
        while let Some(&first) = queues[&key].front() {
            let mut ready = vec![(first, key)];
            let is_twin =
                |i: &usize| are_pair(&items[first], &items[*i]) || are_pair(&items[*i], &items[first]);
            // A half whose twin is not here must not keep a later pair of its key apart.
            let other = half(&items[first]).map(|(_, other)| (key.0, Some(other)));
            if let Some(other) =
                other.filter(|other| queues.get(other).is_some_and(|q| q.iter().any(is_twin)))
            {
                let twin = queues[&other][0];
                match (are_pair(&items[first], &items[twin]), are_pair(&items[twin], &items[first])) {
                    (true, _) => ready.push((twin, other)),
                    (_, true) => ready.insert(0, (twin, other)),
                    _ => break,
                }
                keys.push(other);
            }
            for (index, key) in ready {
                queues.get_mut(&key).and_then(VecDeque::pop_front);
                order.push(index);
            }
        }
    }
    let mut rest: Vec<_> = items.drain(..).map(Some).collect();
    items.extend(order.into_iter().filter_map(|index| rest[index].take()));
    items.extend(rest.into_iter().flatten());
}

/// A delete that has moved a row with open exceptions, whose insert has then not taken them over, and that insert's fault.
/// Left under the old key, they could bring it back.
pub fn torn(job: &Job, books: &Books, findings: &Findings) -> Option<(usize, Box<Fault>)> {
    (0..books.next()).find_map(|delete| {
        let insert = job.items[delete].twin.filter(|insert| *insert > delete)?;
        let is_torn = books.outcomes[delete] == Outcome::Applied
            && matches!(books.outcomes.get(insert), None | Some(Outcome::Deferred | Outcome::Ignored))
            && !findings.of_twin.contains_key(&delete);
        let left = books.stack.met_by(job.route(delete).destination, job.items[delete].edit()?, false);
        let is_earlier = |index: &usize| !matches!(books.stack.exceptions[*index].provenance, Provenance::Batch { item, .. } if item > delete);
        if !is_torn || !left.iter().any(is_earlier) {
            return None;
        }
        let ruled = books.rulings.iter().find(|ruling| ruling.item == insert).map(|ruling| &ruling.fault);
        Some((delete, ruled.or(findings.refused.get(&insert))?.clone()))
    })
}

fn half<'a>(item: &'a Item) -> Option<(&'a Edit, Identity)> {
    item.edit().and_then(|edit| Some((edit, edit.twin.as_ref()?.0)))
}

fn are_pair(delete: &Item, insert: &Item) -> bool {
    half(delete).zip(half(insert)).is_some_and(|((old, new_key), (new, old_key))| {
        delete.route == insert.route
            && old.operation.removes()
            && !new.operation.removes()
            && (old.finds, new.finds) == (Some(old_key), Some(new_key))
    })
}
