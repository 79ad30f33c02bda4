//! The nouns that every other module speaks in.

mod cell;
mod change;
pub mod decimal;
pub mod document;
mod event;
mod failure;
mod fault;
pub mod limits;
mod names;
pub mod packing;
mod position;
mod quantity;
mod record;
mod standing;
mod table;
pub mod time;
mod types;

pub use cell::{Cell, Row, SharedRow};
pub use change::{
    Binary, Boundary, Change, Content, Entry, Field, Image, Literals, Notation, Operation, Seat, Shape,
    SourceTable, Stamp,
};
pub use event::{Counts, Event, EventKind};
pub use failure::Failure;
pub use fault::{Class, Fault, Need, Step};
pub(crate) use names::named_enum;
pub use names::{is_secret, one_line};
pub use position::{Batch, Extent, Position, Span};
pub use quantity::{Bounded, Period, Size};
pub use record::{Correction, Headers, Origin, Partition, Record, Value, fingerprint};
pub use standing::{Finding, Halt, Hold, HoldKind, Reload, Standing, Waiver};
pub use table::{Check, Column, Relation, Table, TableName, Unique};
pub use types::{Case, Type, Zone};
