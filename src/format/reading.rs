//! How to read a field that came without a schema into a column.

use super::connect::{Encoding, placeholder};
use super::literal::Literal;
use crate::model::{Cell, Notation, Type};

#[derive(Debug, Clone, PartialEq)]
pub enum Reading {
    AsItIs,
    Decode(Encoding),
    /// Some values could mean several things, and are not read.
    Unsure(Encoding),
    Literal(Literal),
}

impl Reading {
    /// `same_types` declares that the source's column has the target's type, and its producer's default encoding.
    pub fn of(column: &Type, notation: Notation, same_types: bool) -> Self {
        match (notation, Encoding::default_for(column)) {
            (Notation::Literal(literals), _) => {
                Literal::of(column, literals, same_types).map_or(Self::AsItIs, Self::Literal)
            }
            (_, None) => Self::AsItIs,
            (_, Some(encoding)) if same_types => Self::Decode(encoding),
            (_, Some(encoding)) => Self::Unsure(encoding),
        }
    }

    /// `None` when the cell's meaning would be a guess.
    pub fn read(&self, cell: &Cell) -> Option<Cell> {
        match self {
            Self::AsItIs => Some(cell.clone()),
            Self::Decode(encoding) => Some(encoding.decode(cell.clone())),
            Self::Unsure(encoding) => encoding.decode_if_plain(cell).map(placeholder::recognise),
            Self::Literal(literal) => literal.read(cell),
        }
    }

    /// What to do about a cell that it does not read.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::Literal(Literal::Bytes(_)) => "set `source.binary` to base64, hex or latin1",
            Self::Literal(Literal::Labels { .. }) => {
                "if it is a SET at the source, set `source.same_types_as_target: true`, and else make the column JSON"
            }
            Self::Literal(_) => {
                "its times are with a zone and the column's are without, or the other way round; change the column, or set \
                 `source.same_types_as_target: true` if the source's has that type and the format writes UTC"
            }
            _ => {
                "set `source.same_types_as_target: true` if the source's columns have the target's types and Debezium's \
                 encodings are its defaults, or set `value.converter.schemas.enable=true` on the connector"
            }
        }
    }
}
