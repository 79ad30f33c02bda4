//! The error file itself: one line for each exception, each of them once.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use foldhash::HashSet;
use jiff::Timestamp;

use crate::control::Contents;
use crate::model::fingerprint;

const COLUMNS: [&str; 9] =
    ["id", "time", "table", "operation", "position", "class", "step", "message", "row"];

pub struct Line<'a> {
    pub id: &'a str,
    pub time: Timestamp,
    pub table: &'a str,
    pub position: String,
    pub class: &'a str,
    pub step: &'a str,
    pub message: &'a str,
    pub contents: &'a Contents,
}

pub struct CsvFile {
    writer: csv::Writer<File>,
    /// Their fingerprints.
    ids: HashSet<i64>,
}

impl CsvFile {
    /// Drops a last line that a crash has cut off. `None` while another process has the file.
    pub fn claim(path: &Path) -> io::Result<Option<Self>> {
        path.parent().map_or(Ok(()), |folder| DirBuilder::new().recursive(true).create(folder))?;
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let (mut reader, mut line, mut whole, mut ids) =
            (BufReader::new(&file), Vec::new(), 0, HashSet::default());
        let heading = COLUMNS.join(",") + "\n";
        while reader.read_until(b'\n', &mut line)? > 0 {
            if whole == 0 && !heading.as_bytes().starts_with(&line) {
                return Err(io::Error::other(
                    "it is not an error file, or has been saved by another program; move it away",
                ));
            } else if line.ends_with(b"\n") {
                whole += line.len() as u64;
                ids.extend(line.split(|byte| *byte == b',').next().map(|id| fingerprint([id])));
            }
            line.clear();
        }
        file.set_len(whole)?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        let mut writer = csv::Writer::from_writer(file);
        if whole == 0 {
            writer.write_record(COLUMNS)?;
        }
        Ok(Some(Self { writer, ids }))
    }

    pub fn append(
        &mut self,
        Line { id, time, table, position, class, step, message, contents }: Line,
    ) -> io::Result<()> {
        if self.ids.insert(fingerprint([as_text(id).as_bytes()])) {
            let rest = [table, contents.operation, &position, class, step, message, contents.text()];
            self.writer.write_record([as_text(id), time.to_string()].into_iter().chain(rest.map(as_text)))?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Blanks the message and the row of the lines that `is_it` picks by id, table and row, and returns their number.
/// A line keeps its id and its length, so a member can go on appending meanwhile and does not write it again.
pub fn erase(path: &Path, is_it: impl Fn(&str, &str, &str) -> bool) -> io::Result<usize> {
    if !path.exists() {
        return Ok(0);
    }
    let (file, mut line, mut start, mut erased) =
        (File::options().read(true).write(true).open(path)?, Vec::new(), 0, 0);
    let mut reader = BufReader::new(&file);
    while reader.read_until(b'\n', &mut line)? > 0 {
        let cells = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(&*line)
            .into_records()
            .next()
            .and_then(Result::ok);
        if let Some(cells) =
            cells.filter(|cells| cells.len() == COLUMNS.len() && is_it(&cells[0], &cells[2], &cells[8]))
        {
            let mut writer = csv::Writer::from_writer(Vec::new());
            writer.write_record(cells.iter().take(7).chain(["", ""]))?;
            let mut blank = writer.into_inner().map_err(io::Error::other)?;
            blank.pop();
            blank.resize(line.len() - 1, b' ');
            file.write_all_at(&blank, start)?;
            erased += 1;
        }
        start += std::mem::take(&mut line).len() as u64;
    }
    file.sync_all().map(|()| erased)
}

/// Keeps a cell on one line, and keeps a spreadsheet from taking it for a formula or a number.
fn as_text(cell: &str) -> String {
    let mut text =
        String::from(if cell.starts_with(|c: char| !c.is_alphabetic() && c != '{') { "'" } else { "" });
    let mut characters = cell.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            _ if character.is_control() => text.extend(character.escape_default()),
            // Where the list separator is a semicolon, a spreadsheet starts a new cell here.
            ';' if characters.peek().is_some_and(|next| "=+-@\"".contains(*next)) => text.push_str("; "),
            _ => text.push(character),
        }
    }
    text
}
