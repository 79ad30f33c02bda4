//! What to ask the target before writing to a table. A look costs little beside a refused bulk, but more than nothing,
//! so each kind is taken only for a while after the table has shown the need.

use std::ops::{Index, IndexMut};

const WARY_BATCHES: u8 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Look {
    /// Whether the rows exist, instead of trusting the changes.
    Keys,
    Parents,
    Checks,
    Uniques,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ByLook<T>([T; 4]);

/// How many batches are still to take each look.
pub type Wariness = ByLook<u8>;

impl Wariness {
    pub fn looks(self) -> ByLook<bool> {
        ByLook(self.0.map(|batches| batches > 0))
    }

    pub fn after_batch(&mut self, needed: ByLook<bool>, was_written: bool) {
        for (batches, was_needed) in self.0.iter_mut().zip(needed.0) {
            *batches = if was_needed { WARY_BATCHES } else { batches.saturating_sub(was_written.into()) };
        }
    }
}

impl<T> Index<Look> for ByLook<T> {
    type Output = T;

    fn index(&self, look: Look) -> &T {
        &self.0[look as usize]
    }
}

impl<T> IndexMut<Look> for ByLook<T> {
    fn index_mut(&mut self, look: Look) -> &mut T {
        &mut self.0[look as usize]
    }
}
