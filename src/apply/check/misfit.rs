//! Why a cell does not fit its column, and how that is said.

use crate::model::{Cell, Class, Column, Fault, Step};

#[derive(Debug, PartialEq)]
pub enum Misfit {
    TooLong(usize),
    OutOfRange,
    LosesDigits,
    WrongType,
    Nul,
    UnknownLabel,
    Partial,
    Invalid(&'static str),
}

/// `None` when the cell is right as it is.
pub type Fitted = Result<Option<Cell>, Misfit>;

pub fn keep_if(fits: bool, misfit: Misfit) -> Fitted {
    if fits { Ok(None) } else { Err(misfit) }
}

impl Misfit {
    pub fn fault(self, Column { name, declared, .. }: &Column) -> Box<Fault> {
        let (class, code, what) = match self {
            Self::TooLong(count) => {
                (Class::Truncation, "too_long", format!("has {count} characters, too many for"))
            }
            Self::OutOfRange => (Class::Truncation, "out_of_range", "is too large for".into()),
            Self::LosesDigits => (Class::Truncation, "loses_digits", "would lose digits in".into()),
            Self::WrongType => (Class::Data, "wrong_type", "cannot be converted to".into()),
            Self::Nul => {
                (Class::Data, "nul_character", "holds a NUL character, which cannot be stored in".into())
            }
            Self::Partial => {
                let advice = "set the connector's capture.mode to change_streams_update_full";
                (
                    Class::Data,
                    "partial_value",
                    format!("comes only in part ({advice}), which cannot be applied to"),
                )
            }
            Self::UnknownLabel => (Class::Data, "unknown_label", "is not a label of".into()),
            Self::Invalid(expected) => {
                (Class::Data, "invalid", format!("is not {expected}, as expected for"))
            }
        };
        Fault::new(class, Step::Check, code, format!("the value of `{name}` {what} {declared}"))
            .in_column(name)
            .into()
    }
}
