//! Canal's flat messages, which TiCDC writes too. One may hold many rows, and every value is a string.

use std::sync::LazyLock;

use bytestring::ByteString;
use foldhash::HashMap;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::envelope::{Envelope, Result, Rows, overlaid};
use super::json::{List, Members, Text, paid_for};
use super::{allowance, recall};
use crate::model::{Binary, Cell, Change, Literals, Operation};

pub struct Canal;

/// What a row takes beside its cells.
const ROW_BYTES: usize = 1024;

static TYPES: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#"sqlType":{"#));

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "camelCase")]
struct Message<'a> {
    database: Text<'a>,
    table: Text<'a>,
    #[serde(rename = "type")]
    kind: Text<'a>,
    is_ddl: bool,
    /// In milliseconds.
    es: Option<i64>,
    pk_names: Option<List<Text<'a>, { size_of::<Cell>() }>>,
    mysql_type: Option<&'a RawValue>,
    data: Option<List<Members<'a>, ROW_BYTES>>,
    old: Option<List<Option<Members<'a>>, ROW_BYTES>>,
}

impl Envelope for Canal {
    // A timestamp is in the zone of the machine that wrote it.
    const LITERALS: Literals = Literals { binary: Some(Binary::Latin1), is_utc: false, has_sets: false };

    /// The columns' types are half of a message.
    fn shortened(text: &ByteString, seen: &mut Vec<String>) -> Option<ByteString> {
        let (mut short, mut rest) = (String::with_capacity(text.len()), &**text);
        // Quotes in a value are escaped, so this is `mysqlType` or `sqlType`.
        while let Some(at) = TYPES.find(rest.as_bytes()) {
            let (before, types) = rest.split_at(at + TYPES.needle().len() - 1);
            let first = || {
                serde_json::Deserializer::from_str(types)
                    .into_iter::<&RawValue>()
                    .next()
                    .and_then(|first| first.ok())
            };
            let learn = || {
                first()
                    .map(|first| first.get().to_owned())
                    .filter(|types| !has_numbered(types))
                    .ok_or("".into())
            };
            let Ok(known) = recall(seen, |known| types.starts_with(&**known), learn) else { break };
            short.extend([before, "null"]);
            rest = &types[known.len()..];
        }
        Some((short + rest).into())
    }

    fn read(text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        let Message { database, table, kind, is_ddl, es, pk_names, mysql_type, data, old } =
            serde_json::from_str(text)?;
        let (operation, data) = match &*kind.0 {
            "INSERT" => (Operation::Insert, data),
            "UPDATE" => (Operation::Update, data),
            "DELETE" => (Operation::Delete, data),
            "TRUNCATE" => (Operation::Truncate, Some(List(vec![Members(Vec::new())]))),
            other if is_ddl || ["TIDB_WATERMARK", "QUERY"].contains(&other) => return Ok(()),
            _ => return Err("has a `type` that Canal does not".into()),
        };
        let table = rows.table(&database.0, "", &table.0)?;
        let (key, old) =
            (pk_names.map_or(Vec::new(), |names| names.0), old.map_or(Vec::new(), |rows| rows.0));
        let types: HashMap<String, String> =
            mysql_type.map(|types| serde_json::from_str(types.get())).transpose()?.unwrap_or_default();
        for (index, row) in data.ok_or("has no `data`")?.0.iter().enumerate() {
            let mut image = |members: &Members| {
                let spell = |field: usize, cell| match types.get(&*members.0[field].0.0) {
                    Some(kind) => paid_for(spelt(cell, kind)),
                    None => cell,
                };
                match types.is_empty() {
                    true => rows.image(members, Cell::Absent).map(Some),
                    false => rows.image_with(members, Cell::Absent, spell).map(Some),
                }
            };
            let images = match (operation, old.get(index)) {
                (Operation::Truncate, _) => [None, None],
                (Operation::Delete, _) => [image(row)?, None],
                (Operation::Update, Some(Some(old))) => [image(&overlaid(row, old))?, image(row)?],
                _ => [None, image(row)?],
            };
            allowance::spend(key.len().saturating_sub(1) * size_of::<Cell>())
                .then_some(())
                .ok_or("has too many keys")?;
            let change = rows.change(table.clone(), operation, images, &key)?;
            changes.push(rows.stamped(change, || (es, None)));
        }
        Ok(())
    }
}

fn has_numbered(types: &str) -> bool {
    ["\"enum", "\"set", "\"bit"].iter().any(|kind| types.contains(kind))
}

/// A BIT, an ENUM or a SET comes as its number. `kind` is such as `enum('s','m')`.
fn spelt(cell: Cell, kind: &str) -> Cell {
    let (name, arguments) = kind.split_once('(').unwrap_or((kind, ""));
    let Some(number) = cell.as_str().and_then(|text| text.parse::<u64>().ok()) else { return cell };
    let labels = arguments.strip_prefix('\'').and_then(|rest| rest.strip_suffix("')"));
    let mut labels =
        labels.into_iter().flat_map(|labels| labels.split("','")).map(|label| label.replace("''", "'"));
    let text = match name {
        "bit" => return i64::try_from(number).map_or(Cell::Decimal(number.to_string().into()), Cell::Int),
        "enum" | "set" if number == 0 => Some(String::new()),
        "enum" => labels.nth(number as usize - 1),
        "set" => {
            let chosen = Vec::from_iter(
                (0..64).zip(labels).filter(|(bit, _)| number >> bit & 1 == 1).map(|(_, label)| label),
            );
            (chosen.len() == number.count_ones() as usize).then(|| chosen.join(","))
        }
        _ => return cell,
    };
    text.map_or(Cell::Invalid("a label, or the number of one that `mysqlType` lists"), Cell::text)
}
