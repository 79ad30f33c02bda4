//! A file of records in the format of `kcat -J`. It is looked through first, so that one which
//! is cut off or contradicts the ledger is refused before any of it is applied.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Extents, Feed, Source, dump_line};
use crate::format::Decoder;
use crate::kafka::{Polled, Result};
use crate::ledger::{Cursors, Log};
use crate::model::limits::DUMP_LINE_BYTES;
use crate::model::{Extent, Failure, Origin, Partition, Record};

pub struct Dump {
    name: Arc<str>,
    file: Arc<File>,
    length: u64,
    extents: Extents,
}

impl Dump {
    /// `-` is standard input. What cannot be read twice is copied to a private temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name: Arc<str> =
            if is_stdin { "standard input".into() } else { path.display().to_string().into() };
        let open = || -> io::Result<_> {
            let mut stream: Box<dyn Read> = match is_stdin {
                true => Box::new(io::stdin()),
                false if path.metadata()?.is_file() => {
                    return Ok((File::open(path)?, path.metadata()?.len()));
                }
                false => Box::new(File::open(path)?),
            };
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut stream, &mut copy).map(|length| (copy, length))
        };
        let (file, length) =
            open().map_err(|error| Failure::Fatal(format!("cannot read {name}: {error}")))?;
        let mut dump = Self { name, file: file.into(), length, extents: Extents::new() };
        let mut lines = dump.lines();
        while let Some(origin) = lines.advance()? {
            match dump.extents.get_mut(&origin.partition) {
                Some(extent) if origin.offset >= extent.end => extent.end = origin.offset + 1,
                Some(extent) => {
                    let (partition, offset, last) = (origin.partition, origin.offset, extent.end - 1);
                    return Err(lines.refuse(&format!(
                        "offset {offset} of {partition} follows offset {last}; offsets must rise"
                    )));
                }
                None => {
                    let topic_id = mark(&lines.record(origin.clone())?);
                    dump.extents.insert(
                        origin.partition,
                        Extent { first: origin.offset, end: origin.offset + 1, topic_id },
                    );
                }
            }
        }
        Ok(dump)
    }

    fn lines(&self) -> Lines {
        let reader =
            BufReader::with_capacity(1 << 20, At { file: self.file.clone(), position: 0 }.take(self.length));
        Lines { name: self.name.clone(), reader, line: Vec::new(), number: 0, topics: BTreeSet::new() }
    }
}

/// A dump has no topic id, so a partition's first record stands in for one.
fn mark(record: &Record) -> String {
    format!("{}:{:x}", record.origin.offset, record.fingerprint())
}

impl Source for Dump {
    fn log(&self) -> Log {
        Log::Dump
    }

    fn partitions(&self) -> Result<Vec<Partition>> {
        Ok(self.extents.keys().cloned().collect())
    }

    fn extents(&self, partitions: &[Partition]) -> Result<Extents> {
        Ok(partitions.iter().map(|partition| (partition.clone(), self.extents[partition].clone())).collect())
    }

    /// A dump that does not fit is refused, which leaves the task as it was.
    fn verify(&self, cursors: &Cursors, extents: &Extents) -> Result<Option<String>> {
        let mut overlapping = BTreeMap::new();
        for (partition, cursor, extent) in
            cursors.iter().filter_map(|(p, cursor)| Some((p, cursor, extents.get(p)?)))
        {
            if extent.first > cursor.position.offset {
                return Err(Failure::Fatal(format!(
                    "{} leaves a gap: offsets {} to {} of {partition} are neither in it nor applied; dump from offset {1} on",
                    self.name,
                    cursor.position.offset,
                    extent.first - 1
                )));
            } else if extent.first < cursor.position.offset {
                overlapping.insert(partition, cursor);
            }
        }
        let mut lines = self.lines();
        while let Some(origin) = if overlapping.is_empty() { None } else { lines.advance()? } {
            let Some(cursor) = overlapping.get(&origin.partition) else { continue };
            let (offset, last) =
                (origin.offset, cursor.position.offset - i64::from(cursor.position.row == 0));
            let is_first =
                cursor.topic_id.split(':').next().and_then(|first| first.parse().ok()) == Some(offset);
            if !is_first && offset < last {
                continue;
            }
            let record = lines.record(origin)?;
            if (is_first && mark(&record) != cursor.topic_id)
                || (offset >= last
                    && (offset, Some(record.fingerprint())) != (last, cursor.position.last_record))
            {
                return Err(lines.refuse(&format!(
                    "this is not the record that was applied at offset {} of {}, so the dump is from another topic \
                     of that name; apply it under another task name",
                    offset.min(last),
                    record.origin.partition
                )));
            } else if offset >= last {
                overlapping.remove(&record.origin.partition);
            }
        }
        Ok(None)
    }

    fn confirm(&self, _: &Extents) -> Result<()> {
        Ok(())
    }

    fn open(&self, from: &BTreeMap<Partition, i64>) -> Result<Box<dyn Feed>> {
        Ok(Box::new(DumpFeed { lines: self.lines(), from: from.clone() }))
    }
}

struct DumpFeed {
    lines: Lines,
    from: BTreeMap<Partition, i64>,
}

impl Feed for DumpFeed {
    fn poll(&mut self, _: Duration, _: &Decoder) -> Result<Polled> {
        while let Some(origin) = self.lines.advance()? {
            if self.from.get(&origin.partition).is_some_and(|from| origin.offset >= *from) {
                return self.lines.record(origin).map(Polled::Record);
            }
        }
        Ok(Polled::End)
    }
}

struct Lines {
    name: Arc<str>,
    reader: BufReader<io::Take<At>>,
    line: Vec<u8>,
    number: usize,
    topics: BTreeSet<Arc<str>>,
}

impl Lines {
    /// Moves to the next line that is not blank.
    fn advance(&mut self) -> Result<Option<Origin>> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.reader.by_ref().take(DUMP_LINE_BYTES as u64).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(None),
                Ok(DUMP_LINE_BYTES) => {
                    let mib = DUMP_LINE_BYTES >> 20;
                    return Err(self
                        .refuse(&format!("it is longer than {mib} MiB; a dump has a record on each line")));
                }
                Ok(_) if text(&self.line).is_empty() => {}
                Ok(_) => break,
                Err(error) => return Err(self.refuse(&error.to_string())),
            }
        }
        let place = dump_line::place(text(&self.line)).map_err(|reason| self.refuse(&reason))?;
        if !self.topics.contains(&*place.topic) {
            self.topics.insert(place.topic.as_ref().into());
        }
        let partition = Partition {
            topic: self.topics.get(&*place.topic).expect("just added").clone(),
            index: place.partition.into(),
        };
        Ok(Some(Origin { partition, offset: place.offset, row: 0 }))
    }

    fn record(&self, origin: Origin) -> Result<Record> {
        dump_line::record(text(&self.line), origin).map_err(|reason| self.refuse(&reason))
    }

    fn refuse(&self, reason: &str) -> Failure {
        Failure::Fatal(format!("{}, line {}: {reason}", self.name, self.number))
    }
}

fn text(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

/// Reads a shared file from a position of its own.
struct At {
    file: Arc<File>,
    position: u64,
}

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|count| self.position += *count as u64)
    }
}
