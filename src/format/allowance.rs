//! The memory that decoding one record may take. Arrays, rows and zeros can make a great many bytes of a few.

use std::cell::Cell;

use super::Unreadable;
use crate::model::limits::{DECODED_BYTES, SWELLING};

thread_local! {
    static LEFT: Cell<isize> = const { Cell::new(isize::MAX) };
}

pub fn of(record_bytes: usize) -> usize {
    (DECODED_BYTES.start() + SWELLING * record_bytes).min(*DECODED_BYTES.end())
}

/// Also returns what `decode` has spent, which is more than `allowed` if it was cut short.
pub fn within<T>(allowed: usize, decode: impl FnOnce() -> T) -> (T, usize) {
    LEFT.set(allowed as isize);
    let decoded = decode();
    (decoded, (allowed as isize - LEFT.replace(isize::MAX)) as usize)
}

/// Whether decoding may go on.
pub fn spend(bytes: usize) -> bool {
    LEFT.set(LEFT.get() - bytes as isize);
    LEFT.get() >= 0
}

/// The decoder replaces the reason with one that names the allowance.
pub fn pay(bytes: usize) -> Result<(), Unreadable> {
    if spend(bytes) { Ok(()) } else { Err("holds too many values".into()) }
}
