//! Progress bars. They show only on a terminal, and the log is written above them.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::metrics::Metrics;

/// Less than this is an ordinary moment of a live stream.
const BACKLOG: u64 = 20_000;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn bar(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos} of {human_len}, {eta} left")
        .expect("a valid template");
    BARS.add(ProgressBar::new(0).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear))
}

/// Never ends. It shows a bar whenever this member has a backlog.
pub async fn show_catching_up(metrics: Metrics) {
    let applied = || metrics.records_by("outcome").values().sum::<u64>();
    while !BARS.is_hidden() {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let (start, mut lag) = (applied(), metrics.total_lag());
        let Some(bar) = (lag >= BACKLOG).then(|| bar("Catching up")) else { continue };
        bar.set_length(lag);
        while lag >= BACKLOG / 10 {
            tokio::time::sleep(Duration::from_millis(200)).await;
            bar.set_position(applied() - start);
            // The lag is measured less often than the records are counted.
            if std::mem::replace(&mut lag, metrics.total_lag()) != lag {
                bar.set_length(bar.position() + lag);
            }
        }
    }
}

/// Standard error, for the log.
pub struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        BARS.suspend(|| io::stderr().write_all(super::terminal::printable_json(&line).as_bytes()))
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
