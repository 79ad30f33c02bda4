//! Decodes records and fits them to their tables, on as many threads as `apply.decoders` says.

use crate::apply::{Prefit, Prefitter, Recipes, Rulebook};
use crate::format::Decoder;
use crate::model::Entry;
use crate::target::Result;

/// Enough to be worth starting a thread for, and little enough to stay in its cache.
const BYTES_FOR_EACH: usize = 128 * 1024;

pub struct Decoders(Vec<Hand>);

struct Hand {
    decoder: Box<dyn Decoder>,
    prefitter: Prefitter,
}

impl Decoders {
    pub fn new(rulebook: &Rulebook, recipes: &Recipes) -> Self {
        let hand = |_| Hand { decoder: rulebook.decoding.decoder(), prefitter: recipes.prefitter() };
        Self((0..rulebook.apply.decoders.0).map(hand).collect())
    }

    pub fn first(&self) -> &dyn Decoder {
        &*self.0[0].decoder
    }

    pub fn bytes_at_once(&self) -> usize {
        BYTES_FOR_EACH * self.0.len()
    }

    /// The entries that have no place in `prefits` yet.
    pub fn decode(&mut self, entries: &mut [Entry], prefits: &mut Vec<Option<Prefit>>) -> Result<()> {
        let first = prefits.len();
        prefits.resize_with(entries.len(), || None);
        let (entries, prefits) = (&mut entries[first..], &mut prefits[first..]);
        let bytes: usize = entries.iter().map(|entry| entry.record.size()).sum();
        let share = entries.len().div_ceil((bytes / BYTES_FOR_EACH).clamp(1, self.0.len())).max(1);
        let mut work = self.0.iter_mut().zip(entries.chunks_mut(share).zip(prefits.chunks_mut(share)));
        let Some((own, (entries, prefits))) = work.next() else { return Ok(()) };
        std::thread::scope(|scope| {
            let others: Vec<_> = work
                .map(|(hand, (entries, prefits))| scope.spawn(|| hand.decode(entries, prefits)))
                .collect();
            own.decode(entries, prefits)?;
            others.into_iter().try_for_each(|other| other.join().expect("it does not panic"))
        })
    }
}

impl Hand {
    fn decode(&mut self, entries: &mut [Entry], prefits: &mut [Option<Prefit>]) -> Result<()> {
        self.prefitter.refresh();
        for (entry, prefit) in entries.iter_mut().zip(prefits) {
            entry.content = self.decoder.decode(&entry.record)?;
            *prefit = self.prefitter.fit(entry);
        }
        Ok(())
    }
}
