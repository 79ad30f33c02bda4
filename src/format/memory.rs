//! What a decoder remembers of schemas and shapes, and how much that has come to.

use std::cell::Cell;

use super::Unreadable;

/// A decoder that has learnt this much forgets it all, or records with ever new schemas would fill the machine.
pub const MOST_BYTES: usize = 128 << 20;

thread_local! {
    static LEARNT: Cell<usize> = const { Cell::new(0) };
}

pub fn note(bytes: usize) {
    LEARNT.set(LEARNT.get() + bytes);
}

/// The bytes noted on this thread since it was last asked.
pub fn take_noted() -> usize {
    LEARNT.take()
}

/// Finds or makes an item in a bounded list that has the last one used at its end.
pub fn recall<T>(
    known: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> Result<T, Unreadable>,
) -> Result<&mut T, Unreadable> {
    const MOST: usize = 1024;
    match known.iter().rposition(is_it) {
        Some(index) => known[index..].rotate_left(1),
        None => {
            known.push(make()?);
            known.drain(..known.len().saturating_sub(MOST));
        }
    }
    Ok(known.last_mut().expect("just found or made"))
}
