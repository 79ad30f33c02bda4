//! Canal's flat messages, which TiCDC writes too. One may hold many rows, and every value is a string.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::allowance;
use super::envelope::{Envelope, Result, Rows, overlaid};
use super::json::{List, Members, Text, paid_for, parse, raw};
use super::trailer::Trailers;
use crate::model::{Binary, Cell, Change, Literals, Operation, SourceTable};

/// What a row takes beside its cells.
const ROW_BYTES: usize = 1024;

/// The columns' types are half of a message, so all but the rows is recognised instead of parsed.
#[derive(Default)]
pub struct Canal {
    frames: Trailers<Heading>,
    /// The last message, with `[]` for its rows.
    frame: String,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "camelCase")]
struct Message<'a> {
    database: Text<'a>,
    table: Text<'a>,
    #[serde(rename = "type")]
    kind: Text<'a>,
    is_ddl: bool,
    /// In milliseconds.
    es: Option<&'a RawValue>,
    pk_names: Option<&'a RawValue>,
    mysql_type: Option<&'a RawValue>,
    sql_type: Option<&'a RawValue>,
    data: Option<&'a RawValue>,
    old: Option<&'a RawValue>,
}

#[derive(Clone)]
struct Heading {
    operation: Operation,
    table: Arc<SourceTable>,
    key: Vec<Text<'static>>,
    /// The types of the columns whose values come as numbers.
    numbered: HashMap<String, String>,
}

/// `data` and `old`.
type Lists<'a> = [Option<List<Option<Members<'a>>, ROW_BYTES>>; 2];

impl Envelope for Canal {
    // A timestamp is in the zone of the machine that wrote it.
    const LITERALS: Literals = Literals { binary: Some(Binary::Latin1), is_utc: false, has_sets: false };

    fn read(&mut self, text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        if let Some(lists) = self.cut_out_rows(text) {
            if let Some((heading, [time, _])) = self.frames.recognise(&self.frame) {
                return heading.add(lists, time, rows, changes);
            }
            let were_its_own = |message: &Message| {
                [message.data, message.old].map(raw)
                    == lists.each_ref().map(|list| list.as_ref().map_or("", |_| "[]"))
            };
            if let Some(message) = serde_json::from_str(&self.frame).ok().filter(were_its_own) {
                let Some(heading) = Heading::of(&message, rows)? else { return Ok(()) };
                let Message { database, table, es, pk_names, mysql_type, sql_type, .. } = &message;
                let names = [&database.0, &table.0, raw(*pk_names), raw(*mysql_type), raw(*sql_type)];
                self.frames.learn(&self.frame, &names, [raw(*es), ""], heading.clone());
                return heading.add(lists, raw(*es), rows, changes);
            }
        }
        let message = serde_json::from_str(text)?;
        let Some(heading) = Heading::of(&message, rows)? else { return Ok(()) };
        heading.add([parse(message.data)?, parse(message.old)?], raw(message.es), rows, changes)
    }
}

impl Canal {
    /// `None` unless the message is written without spaces, as its producers do.
    fn cut_out_rows<'a>(&mut self, mut text: &'a str) -> Option<Lists<'a>> {
        static NAMES: LazyLock<[Finder; 2]> =
            LazyLock::new(|| [r#""data":["#, r#""old":["#].map(Finder::new));
        let mut lists = Lists::default();
        self.frame.clear();
        for (name, list) in NAMES.iter().zip(&mut lists) {
            let Some(at) = name.find(text.as_bytes()) else { break };
            let (before, rest) = text.split_at(at + name.needle().len() - 1);
            let mut values = serde_json::Deserializer::from_str(rest).into_iter();
            *list = Some(values.next()?.ok()?);
            self.frame.extend([before, "[]"]);
            text = &rest[values.byte_offset()..];
        }
        self.frame.push_str(text);
        lists[0].is_some().then_some(lists)
    }
}

impl Heading {
    /// `None` for bookkeeping.
    fn of(message: &Message, rows: &mut Rows) -> Result<Option<Self>> {
        let operation = match &*message.kind.0 {
            "INSERT" => Operation::Insert,
            "UPDATE" => Operation::Update,
            "DELETE" => Operation::Delete,
            "TRUNCATE" => Operation::Truncate,
            other if message.is_ddl || ["TIDB_WATERMARK", "QUERY"].contains(&other) => return Ok(None),
            _ => return Err("has a `type` that Canal does not".into()),
        };
        let has_numbered =
            |types: &&RawValue| ["\"enum", "\"set", "\"bit"].iter().any(|kind| types.get().contains(kind));
        let key: Option<List<String, { 2 * size_of::<Text>() }>> = parse(message.pk_names)?;
        Ok(Some(Self {
            operation,
            table: rows.table(&message.database.0, "", &message.table.0)?,
            key: key.into_iter().flat_map(|names| names.0).map(|name| Text(name.into())).collect(),
            numbered: parse(message.mysql_type.filter(has_numbered))?.unwrap_or_default(),
        }))
    }

    fn add(&self, [data, old]: Lists, time: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()> {
        let data = match self.operation {
            Operation::Truncate => vec![Some(Members(Vec::new()))],
            _ => data.ok_or("has no `data`")?.0,
        };
        let key_bytes = (data.len() * self.key.len()).saturating_sub(1) * size_of::<Cell>();
        allowance::pay(key_bytes)?;
        for (index, row) in data.iter().enumerate() {
            let (row, old) =
                (row.as_ref().ok_or("has no row")?, old.as_ref().and_then(|old| old.0.get(index)));
            let mut image = |members: &Members| {
                let spell = |field: usize, cell| match self.numbered.get(&*members.0[field].0.0) {
                    Some(kind) => paid_for(spelt(cell, kind)),
                    None => cell,
                };
                match self.numbered.is_empty() {
                    true => rows.image(members, Cell::Absent).map(Some),
                    false => rows.image_with(members, Cell::Absent, spell).map(Some),
                }
            };
            let images = match (self.operation, old) {
                (Operation::Truncate, _) => [None, None],
                (Operation::Delete, _) => [image(row)?, None],
                (Operation::Update, Some(Some(old))) => [image(&overlaid(row, old))?, image(row)?],
                _ => [None, image(row)?],
            };
            let change = rows.change(self.table.clone(), self.operation, images, &self.key)?;
            changes.push(rows.stamped(change, || (time.parse().ok(), None)));
        }
        Ok(())
    }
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
