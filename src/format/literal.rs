//! Values written as SQL would have them, where the check against their column needs help to read them.

use base64::prelude::*;

use crate::model::{Binary, Cell, Literals, Type, Zone, time};

#[derive(Debug, Clone, PartialEq)]
pub enum Literal {
    Bytes(Option<Binary>),
    /// A number in a string.
    Flag,
    /// MySQL's SET, as an array of labels. Without `is_sure`, that may as well be a JSON value.
    Labels {
        is_sure: bool,
    },
    /// JSON as it is, so a string is one.
    Json,
    /// A number, for so many bits.
    Bits(usize),
    /// With `is_utc`, whether the text has a zone says nothing.
    Moment {
        zone: Zone,
        is_utc: bool,
    },
}

impl Literal {
    pub fn of(
        column: &Type,
        Literals { binary, is_utc, has_sets }: Literals,
        same_types: bool,
    ) -> Option<Self> {
        let is_utc = is_utc && same_types;
        Some(match column {
            Type::Text { .. } | Type::ShortText { .. } | Type::Other if has_sets => {
                Self::Labels { is_sure: same_types }
            }
            Type::Json { .. } if has_sets => Self::Json,
            Type::Bytes => Self::Bytes(binary),
            Type::Bool => Self::Flag,
            Type::Bits { length, .. } => Self::Bits(length.unwrap_or(0) as usize),
            Type::Date => Self::Moment { zone: Zone::Without, is_utc },
            Type::Timestamp { zone, .. } => Self::Moment { zone: *zone, is_utc },
            _ => return None,
        })
    }

    /// `None` when the cell's meaning would be a guess.
    pub fn read(&self, cell: &Cell) -> Option<Cell> {
        Some(match (self, cell) {
            (Self::Bytes(binary), Cell::Text(text)) => bytes(text, (*binary)?)
                .map_or(Cell::Invalid("bytes in the format's notation"), |bytes| Cell::Bytes(bytes.into())),
            (Self::Json, Cell::Text(text)) => Cell::Json(serde_json::Value::from(&**text).to_string().into()),
            (Self::Labels { is_sure }, Cell::Array(items))
                if items.iter().all(|item| matches!(item, Cell::Text(label) if !label.contains(','))) =>
            {
                is_sure
                    .then(|| Cell::text(Vec::from_iter(items.iter().filter_map(Cell::as_str)).join(",")))?
            }
            (Self::Flag, Cell::Text(text)) if let Ok(number) = text.parse() => Cell::Int(number),
            (Self::Bits(length), Cell::Int(_) | Cell::Decimal(_))
                if let Ok(number) = cell.to_text().parse::<u64>() =>
            {
                Cell::Bits(format!("{number:0length$b}").into())
            }
            (Self::Moment { zone, is_utc }, Cell::Text(text)) => match (moment(text), zone) {
                (Some(Cell::Timestamp(nanos)), Zone::With) => is_utc.then_some(Cell::Instant(nanos))?,
                (Some(Cell::Instant(nanos)), Zone::Without) if !time::is_infinite(nanos) => {
                    (*is_utc && text.ends_with('Z')).then_some(Cell::Timestamp(nanos))?
                }
                (moment, _) => moment.unwrap_or_else(|| cell.clone()),
            },
            _ => cell.clone(),
        })
    }
}

pub fn moment(text: &str) -> Option<Cell> {
    match text.split_at_checked(10) {
        // GoldenGate's way.
        Some((day, clock)) if let Some(clock) = clock.strip_prefix(':') => {
            time::parse_moment(&format!("{day} {}", clock.replace(' ', "")))
        }
        _ => time::parse_moment(text),
    }
}

fn bytes(text: &str, binary: Binary) -> Option<Vec<u8>> {
    match binary {
        Binary::Base64 => BASE64_STANDARD.decode(text).ok(),
        Binary::Latin1 => text.chars().map(|character| u8::try_from(character).ok()).collect(),
        Binary::Hex => {
            let byte = |pair: &[u8]| {
                Some((char::from(pair[0]).to_digit(16)? << 4 | char::from(*pair.get(1)?).to_digit(16)?) as u8)
            };
            text.as_bytes().chunks(2).map(byte).collect()
        }
    }
}
