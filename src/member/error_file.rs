//! Keeps the error file a whole copy of the dead-letter topics, or of the ledger for a dump.

use crate::control::{Contents, Letter, Letters};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::csv_file::{CsvFile, Line};
use crate::control::Health;
use crate::format::{Decoder, Decoding};
use crate::kafka::{Cluster, Moment};
use crate::ledger::{ExceptionFilter, ParkedState};
use crate::model::Failure;
use crate::policy::Action;
use crate::target::{Result, Target};
use crate::topology::Topology;

const PART: &str = "error file";

pub async fn copy_ledger(topology: &Topology, path: &Path, target: &mut dyn Target) -> Result<()> {
    let Some(mut file) = CsvFile::claim(path).map_err(failure(path))? else { return Ok(()) };
    let (mut decoder, ledger) = (topology.rulebook.decoding.decoder(), &topology.ledger);
    let filter = ExceptionFilter { states: ParkedState::EXCEPTIONS.into(), ..ExceptionFilter::default() };
    let mut listing = ledger.listing(target, &filter).await?;
    while let Some(page) = listing.next(ledger, target).await? {
        for parked in page {
            let (summary, contents) = (&parked.summary, Contents::of(parked.record(), &mut decoder)?);
            let line = Line {
                id: &summary.id,
                time: summary.time,
                table: summary.table.as_deref().unwrap_or_default(),
                position: summary.origin.to_string(),
                class: summary.class.name(),
                step: summary.step.name(),
                message: &summary.message,
                contents: &contents,
            };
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
                match copy_topics(&path, &cluster, format.decoder(), &health, &mut must_finish) {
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
    decoder: Decoder,
    health: &Health,
    must_finish: &mut impl FnMut() -> bool,
) -> Result<bool> {
    let Some(mut file) = CsvFile::claim(path).map_err(failure(path))? else { return Ok(false) };
    let (mut letters, mut ends) = (Letters::open(cluster, decoder, Moment::First)?, None);
    while ends.as_ref().is_none_or(|ends| !letters.has_reached(ends)) {
        if ends.is_none() && must_finish() {
            ends = Some(letters.ends()?);
        }
        match letters.poll()? {
            // The notice of a suspension or a stop is not an exception.
            Some(letter) if letter.action != Action::Log.name() => {}
            Some(letter) => {
                let Letter { id, time, table, class, step, message, contents, .. } = &letter;
                let line = Line {
                    id,
                    time: *time,
                    table,
                    position: letter.position(),
                    class,
                    step,
                    message,
                    contents,
                };
                file.append(line).map_err(failure(path))?
            }
            None => file.flush().map_err(failure(path)).inspect(|()| health.fine(PART))?,
        }
    }
    file.flush().map_err(failure(path))?;
    Ok(true)
}

fn failure(path: &Path) -> impl Fn(std::io::Error) -> Failure {
    move |error| Failure::Outage(format!("cannot write {}: {error}", path.display()))
}
