//! Reads from the ledger the pending changes that a batch may meet.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::{Exception, Part, Pending, Provenance, Stack};
use crate::apply::identity::Identity;
use crate::apply::job::{Item, Work};
use crate::apply::revive::{self, Revived, revive};
use crate::apply::route::{Destination, Route, Router};
use crate::format::Decoder;
use crate::ledger::{Keys, Ledger, Parked, ParkedState, Sieve};
use crate::model::Content;
use crate::policy::LaterChanges;
use crate::target::{Result, Target};

/// Counting a million open exceptions takes too long to do for every batch.
const RECOUNT_EVERY: Duration = Duration::from_secs(5);

impl Stack {
    /// Reads the pending changes of the items' keys. With a sieve, a table that has none costs nothing.
    pub async fn load(
        ledger: &Ledger,
        sieve: Option<&Sieve>,
        target: &mut dyn Target,
        router: &mut Router,
        decoder: &mut Decoder,
        items: &[Item<'_>],
    ) -> Result<Self> {
        let known: HashSet<_> =
            items.iter().filter_map(|item| Some(item.parked.as_ref()?.0.summary.slot)).collect();
        let mut routes = HashMap::default();
        for run in items
            .chunk_by(|a, b| a.route == b.route)
            .filter(|run| run.iter().any(|item| item.edit().is_some() || faulty_row(item).is_some()))
        {
            routes.insert(router.routes[run[0].route].destination, run[0].route);
        }
        let mut stack = Self::new(router);
        for (destination, route) in routes {
            let (label, mut pending) = (&router.destinations[destination].label, stack.pending[destination]);
            if sieve.is_some_and(|sieve| !sieve.may_have(label))
                || (pending.all <= 0 && !ledger.has_any(target, Some(label), &ParkedState::PENDING).await?)
            {
                stack.pending[destination] = Pending::default();
                continue;
            }
            let is_near_limit = (pending.all as u64).saturating_add(items.len() as u64)
                >= router.routes[route].policy().stack_limit;
            if known.is_empty()
                && (is_near_limit || pending.counted_at.is_none_or(|at| at.elapsed() > RECOUNT_EVERY))
            {
                let (all, waiting) = ledger.count_pending(target, label).await?;
                pending =
                    Pending { all: all as i64, waiting: waiting as i64, counted_at: Some(Instant::now()) };
            } else if known.is_empty() && pending.waiting > 0 {
                let waiting = ledger.count_parked(target, ParkedState::Waiting).await?.remove(label);
                let change = waiting.unwrap_or(0) as i64 - pending.waiting;
                (pending.all, pending.waiting) = (pending.all + change, pending.waiting + change);
            }
            let own = || items.iter().filter(|item| router.routes[item.route].destination == destination);
            let edits = || own().filter_map(Item::edit);
            let rows = own()
                .filter(|item| !is_alone(item, label))
                .filter_map(Item::edit)
                .flat_map(|edit| [edit.finds, edit.new_key(), edit.twin.as_ref().map(|twin| twin.0)])
                .flatten()
                .chain(own().filter_map(faulty_row));
            let passes = sieve.map(|sieve| sieve.test(ledger, label));
            let passes = |hash: &i64| passes.as_ref().is_none_or(|passes| passes(*hash));
            let rows: HashMap<_, _> =
                rows.map(|key| (key.stored(), key)).filter(|(hash, _)| passes(hash)).collect();
            let groups: HashSet<_> =
                edits().filter_map(|edit| edit.group).map(Identity::stored).filter(passes).collect();
            // New changes that move no row only get in line, and a hot key's line is long.
            let only_last_held = known.is_empty()
                && router.routes[route].policy().later_changes == LaterChanges::Hold
                && !router.destinations[destination].key.columns.is_empty()
                && edits().all(|edit| edit.before.is_none() && edit.twin.is_none());
            let keys = Keys {
                rows: rows.keys().copied().collect(),
                groups: groups.into_iter().collect(),
                only_last_held,
            };
            for parked in ledger.pending_for(target, label, keys, &known).await? {
                let key = parked.hashes.row.and_then(|hash| rows.get(&hash).copied());
                stack.push(Exception::stored(
                    parked,
                    key,
                    &mut router.routes[route],
                    &router.destinations[destination],
                    decoder,
                )?);
            }
            stack.pending[destination] = pending;
        }
        Ok(stack)
    }
}

/// It absorbs nothing, but must be parked as later than its row's pending changes.
fn faulty_row(item: &Item) -> Option<Identity> {
    if let Work::Faulty(_, row) = item.work { row } else { None }
}

/// It is known that no other pending change concerns its row, which is still the one that it was parked for.
fn is_alone(item: &Item, table: &str) -> bool {
    item.parked.as_ref().zip(item.edit()).is_some_and(|(parked, edit)| {
        let Parked { summary, hashes, .. } = parked.0;
        hashes.is_alone
            && summary.table.as_deref() == Some(table)
            && edit.finds.map(Identity::stored) == hashes.row
            && edit.new_key().is_none()
            && edit.twin.is_none()
    })
}

impl Exception {
    fn stored(
        parked: Parked,
        key: Option<Identity>,
        route: &mut Route,
        destination: &Destination,
        decoder: &mut Decoder,
    ) -> Result<Self> {
        let (edit, parts) = match decoder.decode(&parked.record().corrected())? {
            Content::Change(own) => {
                let Revived { edit, parts } =
                    revive(&parked, &own, &revive::absorbed(&parked, decoder)?, route, destination);
                (edit.ok().flatten(), parts)
            }
            _ => (None, parked.records.iter().map(|record| Part::new(record, None)).collect()),
        };
        let state = parked.summary.state;
        Ok(Self::new(Provenance::Ledger(parked.into()), route.destination, state, key, edit, parts))
    }
}
