//! Which row a change is about.

use std::cell::RefCell;
use std::num::NonZeroU128;

use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;

use super::route::Destination;
use crate::model::{Case, Cell, Table, Type, decimal};

/// A row's key, or the whole row where there is none: the text itself if that is short, else its hash.
/// It goes by text so that it stays the same when a column is widened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity(NonZeroU128);

thread_local! {
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
}

impl Identity {
    /// `None` if a part of the key is missing.
    pub fn of(row: &[Cell], destination: &Destination) -> Option<Self> {
        Self::over(row, &destination.key.columns, &destination.table)
    }

    /// With no columns named, it is of the whole row.
    pub fn over(row: &[Cell], columns: &[usize], table: &Table) -> Option<Self> {
        TEXT.with_borrow_mut(|text| {
            text.clear();
            for column in columns {
                let cell = Some(&row[*column])
                    .filter(|cell| cell.is_value() && !matches!(cell, Cell::Invalid(_)))?;
                write_part(cell, &table.columns[*column].kind, text);
            }
            if columns.is_empty() {
                for (cell, column) in row.iter().zip(&table.columns).filter(|(cell, _)| cell.is_value()) {
                    text.push_str(&column.name);
                    write_part(cell, &column.kind, text);
                }
            }
            let mut bytes = [0; 16];
            if text.len() < bytes.len() {
                bytes[..text.len()].copy_from_slice(text.as_bytes());
            } else {
                bytes.copy_from_slice(&Sha256::digest(text.as_bytes())[..16]);
            }
            Some(Self(NonZeroU128::MIN | u128::from_be_bytes(bytes)))
        })
    }

    /// What the ledger indexes exceptions by.
    pub fn stored(self) -> i64 {
        SipHasher13::new().hash(&self.0.get().to_be_bytes()) as i64
    }
}

/// Values that the target holds equal get the same text.
fn write_part(cell: &Cell, kind: &Type, text: &mut String) {
    let start = text.len();
    match (cell, kind) {
        (Cell::Decimal(digits), _) if decimal::is_finite(digits) && digits.contains('.') => {
            text.push_str(digits.trim_end_matches('0').trim_end_matches('.'));
        }
        (Cell::Text(value), Type::Text { padded, case, .. }) => {
            let value = if *padded { value.trim_end_matches(' ') } else { value };
            match case {
                Case::Matters => text.push_str(value),
                Case::Ignored => text.push_str(&value.to_lowercase()),
                Case::IgnoredInAscii => text.push_str(&value.to_ascii_lowercase()),
            }
        }
        _ => cell.write_text(text),
    }
    // Its length, read from the end, keeps ("ab", "c") apart from ("a", "bc").
    let length = text.len() - start;
    text.push(':');
    text.push_str(itoa::Buffer::new().format(length));
}
