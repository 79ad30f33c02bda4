//! Decodes records and fits them to their tables, on as many threads as `apply.decoders` says.

use crate::apply::{Prefitter, Recipes, Rulebook};
use crate::format::Decoder;
use crate::model::{Content, Entry, Record};
use crate::pipeline::assembler::Fitted;
use crate::target::Result;

/// Enough to be worth starting a thread for, and little enough to stay in its cache.
const BYTES_FOR_EACH: usize = 128 * 1024;

pub struct Decoders(Vec<Hand>);

struct Hand {
    decoder: Decoder,
    prefitter: Prefitter,
}

impl Decoders {
    pub fn new(rulebook: &Rulebook, recipes: &Recipes) -> Self {
        let hand = |_| Hand { decoder: rulebook.decoding.decoder(), prefitter: recipes.prefitter() };
        Self((0..rulebook.apply.decoders.0).map(hand).collect())
    }

    pub fn first(&self) -> &Decoder {
        &self.0[0].decoder
    }

    pub fn bytes_at_once(&self) -> usize {
        BYTES_FOR_EACH * self.0.len()
    }

    /// Takes the records, and adds an entry for each of their rows.
    pub fn decode(&mut self, records: &mut Vec<Record>, entries: &mut Vec<Fitted>) -> Result<()> {
        let bytes: usize = records.iter().map(Record::size).sum();
        let hands = (bytes / BYTES_FOR_EACH).clamp(1, self.0.len());
        let (share, (own, others)) = (records.len() / hands, self.0.split_first_mut().expect("there is one"));
        std::thread::scope(|scope| {
            let help = |hand: &'_ mut Hand, mut records| {
                let mut entries = Vec::new();
                hand.decode(&mut records, &mut entries).map(|()| entries)
            };
            let helpers =
                others[..hands - 1].iter_mut().map(|hand| (hand, records.split_off(records.len() - share)));
            let helpers =
                Vec::from_iter(helpers.map(|(hand, records)| scope.spawn(move || help(hand, records))));
            own.decode(records, entries)?;
            helpers.into_iter().rev().try_for_each(|helper| {
                helper.join().expect("it does not panic").map(|more| entries.extend(more))
            })
        })
    }
}

impl Hand {
    fn decode(&mut self, records: &mut Vec<Record>, entries: &mut Vec<Fitted>) -> Result<()> {
        self.prefitter.refresh();
        let (mut more, mut add) = (Vec::new(), |entry: Entry| {
            let prefit = self.prefitter.fit(&entry);
            entries.push((entry, prefit));
        });
        for mut record in records.drain(..) {
            let mut content = self.decoder.decode_rows(&record, &mut more)?;
            for next in more.drain(..) {
                add(Entry {
                    has_more_rows: true,
                    ..Entry::new(record.clone(), std::mem::replace(&mut content, Content::Change(next)))
                });
                record.origin.row += 1;
            }
            add(Entry::new(record, content));
        }
        Ok(())
    }
}
