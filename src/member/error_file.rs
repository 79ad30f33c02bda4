//! Keeps the error file a whole copy of the dead-letter topics, or of the ledger for a dump.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::csv_file::CsvFile;
use crate::control::Health;
use crate::format::{Decoder, Decoding};
use crate::kafka::{Cluster, Moment, Tail};
use crate::ledger::{ExceptionFilter, ParkedState};
use crate::model::{Content, Failure, Partition, Record};
use crate::policy::Action;
use crate::target::{Result, Target};
use crate::topology::Topology;

const PART: &str = "error file";
/// How soon a new table's dead-letter topic is found.
const TOPIC_POLL: Duration = Duration::from_secs(5);

pub async fn copy_ledger(topology: &Topology, path: &Path, target: &mut dyn Target) -> Result<()> {
    let Some(mut file) = CsvFile::claim(path).map_err(failure(path))? else { return Ok(()) };
    let (mut decoder, ledger) = (topology.rulebook.decoding.decoder(), &topology.ledger);
    let filter = ExceptionFilter { states: ParkedState::EXCEPTIONS.into(), ..ExceptionFilter::default() };
    let mut listing = ledger.listing(target, &filter).await?;
    while let Some(page) = listing.next(ledger, target).await? {
        for parked in page {
            let (summary, (operation, row)) = (&parked.summary, describe(parked.record(), &mut *decoder)?);
            let (time, position, table) =
                (summary.time.to_string(), summary.origin.to_string(), summary.table.as_deref());
            let (class, step, table) = (summary.class.name(), summary.step.name(), table.unwrap_or_default());
            let line = [&summary.id, &time, table, operation, &position, class, step, &summary.message, &row];
            file.append(line).map_err(failure(path))?;
        }
    }
    file.flush().map_err(failure(path))
}

/// Copies letters on a thread of its own until it is told to finish, or dropped.
pub struct Copier {
    finish: oneshot::Sender<oneshot::Sender<()>>,
}

impl Copier {
    pub fn start(path: PathBuf, cluster: Arc<Cluster>, format: Decoding, health: Arc<Health>) -> Self {
        let (finish, mut finishing) = oneshot::channel();
        std::thread::spawn(move || {
            let mut done = None;
            let mut must_finish = || match finishing.try_recv() {
                Ok(sender) => done.replace(sender).is_none(),
                Err(error) => error == oneshot::error::TryRecvError::Closed,
            };
            loop {
                match copy_topics(&path, &cluster, &mut *format.decoder(), &health, &mut must_finish) {
                    Ok(true) => break,
                    // Another member has the file for now.
                    Ok(false) => {}
                    Err(failure) => health.failing(PART, &failure),
                }
                if must_finish() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        Self { finish }
    }

    /// Returns once the file has every letter that the topics hold now.
    pub async fn finish(self) {
        let (done, is_done) = oneshot::channel();
        _ = self.finish.send(done);
        _ = is_done.await;
    }
}

/// It reads the topics from their start, and the file passes over the ids that it has.
fn copy_topics(
    path: &Path,
    cluster: &Cluster,
    decoder: &mut dyn Decoder,
    health: &Health,
    must_finish: &mut impl FnMut() -> bool,
) -> Result<bool> {
    let Some(mut file) = CsvFile::claim(path).map_err(failure(path))? else { return Ok(false) };
    let (mut next, mut ends, mut looked_at) =
        (BTreeMap::new(), None::<BTreeMap<Partition, i64>>, None::<Instant>);
    let mut tail = Tail::new(&cluster.settings, &next)?;
    while ends.as_ref().is_none_or(|ends| ends.iter().any(|(partition, end)| next[partition] < *end)) {
        let finishes = ends.is_none() && must_finish();
        if finishes || looked_at.is_none_or(|at| at.elapsed() > TOPIC_POLL) {
            let all = cluster.partitions(|topic| cluster.own.holds_letters(topic))?;
            let new: Vec<_> =
                all.iter().filter(|partition| !next.contains_key(*partition)).cloned().collect();
            let firsts = cluster.offsets(&new, Moment::First)?;
            tail.add(&firsts)?;
            next.extend(firsts);
            looked_at = Some(Instant::now());
            if finishes {
                ends = Some(cluster.offsets(&all, Moment::End)?);
            }
        }
        match tail.next_record(&mut next)? {
            Some(letter) => append_letter(&mut file, path, &letter, decoder)?,
            None => file.flush().map_err(failure(path)).inspect(|()| health.fine(PART))?,
        }
    }
    file.flush().map_err(failure(path))?;
    Ok(true)
}

fn append_letter(file: &mut CsvFile, path: &Path, letter: &Record, decoder: &mut dyn Decoder) -> Result<()> {
    let header =
        |name: &str| String::from_utf8_lossy(&letter.headers.get(name).unwrap_or_default()).into_owned();
    let [id, action, table, class, step] =
        ["id", "action", "table", "class", "step"].map(|name| header(&format!("sluicegate.{name}")));
    // The notice of a suspension or a stop is not an exception.
    if action != Action::Log.name() {
        return Ok(());
    }
    let connect = |name: &str| header(&format!("__connect.errors.{name}"));
    let position = ["topic", "partition", "offset"].map(connect).join(":");
    let time = letter
        .timestamp
        .and_then(|millis| Timestamp::from_millisecond(millis).ok())
        .unwrap_or_default()
        .to_string();
    let (operation, row) =
        if header("sluicegate.omitted").is_empty() { describe(letter, decoder)? } else { Default::default() };
    file.append([
        &id,
        &time,
        &table,
        operation,
        &position,
        &class,
        &step,
        &connect("exception.message"),
        &row,
    ])
    .map_err(failure(path))
}

/// The operation and the row.
fn describe(record: &Record, decoder: &mut dyn Decoder) -> Result<(&'static str, String)> {
    Ok(match decoder.decode(record)? {
        Content::Change(change) => {
            (change.operation.name(), change.image().map(|image| image.to_json()).unwrap_or_default())
        }
        _ => ("", String::from_utf8_lossy(&record.whole_value().unwrap_or_default()).into_owned()),
    })
}

fn failure(path: &Path) -> impl Fn(std::io::Error) -> Failure {
    move |error| Failure::Outage(format!("cannot write {}: {error}", path.display()))
}
