//! How far input may go. `docs/guarantees.md` states these.

pub const RECORD_BYTES: usize = 128 << 20;
/// Escapes and base64 make a line longer than its record.
pub const DUMP_LINE_BYTES: usize = 2 * RECORD_BYTES;
/// Enough for a before and an after image of as many columns as there may be.
pub const SCHEMA_BYTES: usize = 8 << 20;
pub const COLUMNS: usize = 10_000;
/// The zeros that an exponent or a scale adds to a number. A few bytes must not become a great many.
pub const DECIMAL_ZEROS: usize = 1000;
/// The same for the zeros that a bit string leaves out.
pub const BIT_ZEROS: usize = 4096;
/// Of a path in MongoDB's update description. MongoDB itself nests no deeper.
pub const PATH_STEPS: usize = 200;
/// What decoding may make of a record: this much for each of its bytes and a little more, within a ceiling.
pub const SWELLING: usize = 256;
pub const DECODED_BYTES: std::ops::RangeInclusive<usize> = 1 << 20..=512 << 20;
/// Source tables that a member keeps apart.
pub const TABLES: usize = 10_000;
/// Of a source's database, schema, table or field.
pub const NAME_BYTES: usize = 1024;
