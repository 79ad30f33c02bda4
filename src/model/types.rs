//! The types of columns and of fields.

use std::sync::Arc;

/// What a column or a field can hold. `digits` counts those after the seconds.
#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Bool,
    Int {
        bits: u8,
    },
    Unsigned {
        bits: u8,
    },
    Float32,
    Float64,
    /// `limits` are precision and scale.
    Decimal {
        limits: Option<(i32, i32)>,
    },
    /// `padded` text ignores trailing spaces.
    Text {
        length: Option<u32>,
        padded: bool,
        case: Case,
    },
    /// Text whose limit counts bytes.
    ShortText {
        bytes: u32,
    },
    Bytes,
    Uuid,
    /// `parsed` JSON is stored as a tree, not as the text that was sent.
    Json {
        parsed: bool,
    },
    Enum(Arc<[String]>),
    Bits {
        length: Option<u32>,
        varying: bool,
    },
    Date,
    Time {
        digits: u8,
    },
    Timestamp {
        digits: u8,
        zone: Zone,
    },
    /// A time of day with an offset, which stays text.
    ZonedTime {
        digits: u8,
    },
    /// `grain` is the least that it can hold, in nanoseconds.
    Interval {
        grain: i128,
    },
    Array(Box<Type>),
    Point,
    /// It takes the SRID and the well-known binary, as `text` or as MySQL's bytes.
    Geometry {
        text: bool,
    },
    /// It takes a value as it comes, and the target reads or refuses it.
    Other,
}

impl Type {
    pub const TEXT: Self = Self::Text { length: None, padded: false, case: Case::Matters };
    pub const BIGINT: Self = Self::Int { bits: 64 };

    /// A type of the same family that holds the values of both. There is none for floats: a stored 0.1 would become 0.10000000149.
    pub fn joined(&self, other: &Self) -> Option<Self> {
        // The digits before and after the point, where there is a limit.
        let digits = |kind: &Self| match kind {
            Self::Int { bits } => Some(Some(((1u64 << (bits - 1)).ilog10() as i32 + 1, 0))),
            Self::Unsigned { bits } => Some(Some(((1u128 << bits).ilog10() as i32 + 1, 0))),
            Self::Decimal { limits } => Some(limits.map(|(precision, scale)| (precision - scale, scale))),
            _ => None,
        };
        Some(match (self, other) {
            (Self::Int { bits }, Self::Int { bits: more }) => Self::Int { bits: *bits.max(more) },
            (Self::Unsigned { bits: ..64 }, Self::Int { .. }) => Self::BIGINT,
            (Self::Text { length, padded: false, case }, Self::Text { length: more, .. }) => Self::Text {
                length: length.zip(*more).map(|(length, more)| length.max(more)),
                padded: false,
                case: *case,
            },
            (Self::ShortText { .. }, Self::Text { .. }) => Self::TEXT,
            (Self::Time { digits }, Self::Time { digits: more @ ..=6 }) => {
                Self::Time { digits: *digits.max(more) }
            }
            (Self::Timestamp { digits, zone }, Self::Timestamp { digits: more @ ..=6, .. }) => {
                Self::Timestamp { digits: *digits.max(more), zone: *zone }
            }
            (Self::Array(items), Self::Array(more)) => Self::Array(items.joined(more)?.into()),
            _ => {
                let both = digits(self)?.zip(digits(other)?);
                Self::Decimal { limits: both.map(|((a, b), (c, d))| (a.max(c) + b.max(d), b.max(d))) }
            }
        })
    }

    pub fn interval(digits: u8) -> Self {
        Self::Interval { grain: 10i128.pow(9 - u32::from(digits)) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Matters,
    Ignored,
    IgnoredInAscii,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    /// A wall-clock time.
    Without,
    /// An instant.
    With,
    /// The column keeps whichever it is given.
    Either,
}
