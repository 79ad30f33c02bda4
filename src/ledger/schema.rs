//! The ledger's tables. Any change here needs a new format version and a migration.

use crate::model::{Column, Table, TableName, Type};

/// Records are never applied to a table whose name starts so.
pub const PREFIX: &str = "sluicegate_";
/// The first column of every table but `format`.
pub const TASK: usize = 0;

/// Makes a module for each table, with a constant for each column's index.
macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident [$($key:ident),+] $(index [$($indexed:ident),+])* {
        $($(#[$column_doc:meta])* $constant:ident $column:literal $kind:ident,)+
    })+) => {
        $($(#[$doc])* pub mod $table {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Place { $($constant,)+ }
            $($(#[$column_doc])* pub const $constant: usize = Place::$constant as usize;)+
        })+

        pub struct Tables { $(pub $table: Table,)+ }

        impl Tables {
            pub fn in_schema(schema: Option<&str>) -> Self {
                let name = |table: &str| TableName { schema: schema.map(String::from), name: format!("{PREFIX}{table}") };
                Self { $($table: Table {
                    is_predictable: true,
                    ..Table::new(name(stringify!($table)), vec![$($kind($column),)+], vec![$($table::$key,)+])
                },)+ }
            }

            /// Each table with the columns of its indexes.
            pub fn all(&self) -> Vec<(&Table, &'static [&'static [usize]])> {
                vec![$((&self.$table, &[$(&[$($table::$indexed,)+],)*]),)+]
            }
        }
    };
}

tables! {
    format [VERSION] {
        VERSION "version" integer,
    }
    tasks [TASK] {
        TASK "task" text,
        REVISION "revision" integer,
        STANDING "standing" text,
    }
    members [TASK, MEMBER] {
        TASK "task" text,
        MEMBER "member" text,
        SEEN_AT "seen_at_ms" integer,
        REPORT "report" text,
    }
    cursors [TASK, LOG, TOPIC, PARTITION] {
        TASK "task" text,
        LOG "log" text,
        TOPIC "topic" text,
        PARTITION "topic_partition" integer,
        TOPIC_ID "topic_id" text,
        EPOCH "epoch" integer,
        OWNER "owner" text,
        OFFSET "next_offset" integer,
        ROW "next_row" integer,
        LAST_DELETE "last_delete" integer,
        LAST_RECORD "last_record" integer,
        UPSERTS_UNTIL "upserts_until" integer,
        /// The older partitions' offsets that must be passed before this one is read.
        GATE "gate" text,
        LAST_CHANGE_AT "last_change_at_ms" integer,
        AMID_SNAPSHOT "amid_snapshot" integer,
        /// The tables that have a lower position of their own.
        BEHIND "behind" text,
    }
    /// Which source tables a partition has carried, and where they went.
    routes [TASK, TOPIC, PARTITION, SOURCE] {
        TASK "task" text,
        TOPIC "topic" text,
        PARTITION "topic_partition" integer,
        SOURCE "source_table" text,
        TARGET "target_table" text,
        HAS_KEY "has_key" integer,
        /// A new number with each commit that changes a table with a follow-up.
        CHANGE_MARK "change_mark" integer,
    }
    follow_ups [TASK, TARGET] {
        TASK "task" text,
        TARGET "target_table" text,
        STARTED_AT "started_at_ms" integer,
        COVERED "covered_marks" integer,
        ERROR "error" text,
    }
    /// The parked changes that are pending. All else about them is in their parcels.
    parked [SLOT] index [STATE, TARGET, TASK] index [KEY_HASH] index [OTHER_HASH] index [GROUP_HASH] {
        TASK "task" text,
        SLOT "slot" integer,
        /// Raised by whoever relies on the row, so that nobody closes it at the same moment.
        REVISION "revision" integer,
        ID "id" text,
        STATE "state" text,
        TARGET "target_table" text,
        CLASS "class" text,
        CODE "code" text,
        COLUMN "column_name" text,
        KEY_HASH "key_hash" integer,
        OTHER_HASH "other_key_hash" integer,
        GROUP_HASH "stack_key_hash" integer,
        PARKED_AT "parked_at_ms" integer,
    }
    /// How far each writer's parked changes go.
    writers [TASK, WRITER] {
        TASK "task" text,
        WRITER "writer" integer,
        FIRST_SLOT "first_slot" integer,
        LAST_SLOT "last_slot" integer,
    }
    closed [TASK, CLOSED_AT] {
        TASK "task" text,
        CLOSED_AT "closed_at_ns" integer,
        STATE "state" text,
        LIST "list" blob,
    }
    /// The shelves are the outbox's lanes, and the parked changes.
    parcels [TASK, SHELF, PARCEL, PIECE] {
        TASK "task" text,
        SHELF "shelf" text,
        PARCEL "parcel" integer,
        PIECE "piece" integer,
        PIECES "pieces" integer,
        COUNT "entries" integer,
        /// Before compression.
        SIZE "size" integer,
        BYTES "bytes" blob,
    }
}

fn integer(name: &str) -> Column {
    Column::new(name, Type::BIGINT, "bigint")
}

fn text(name: &str) -> Column {
    Column::new(name, Type::TEXT, "text")
}

fn blob(name: &str) -> Column {
    Column::new(name, Type::Bytes, "bytea")
}
