//! The stopwatch, and the figures of several rounds.

use std::fmt;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Default)]
pub struct Run {
    /// Records a second.
    pub rate: f64,
    /// For each million records.
    pub cpu_seconds: f64,
    pub peak_mib: u64,
}

#[derive(Default)]
pub struct Rounds(pub Vec<Run>);

/// Asks how many records are done until that is all of them, or for `limit` at most, and returns their rate.
/// It counts from the first progress on, which leaves out start-up.
pub fn rate(records: usize, every: Duration, limit: Duration, mut done: impl FnMut() -> usize) -> f64 {
    let (began, mut first) = (Instant::now(), None::<(usize, Instant)>);
    loop {
        let (count, now) = (done(), Instant::now());
        match first {
            Some((before, at)) if count >= records || now - at > limit => {
                return (count - before) as f64 / (now - at).as_secs_f64();
            }
            None if count > 0 => first = Some((count, now)),
            _ => assert!(first.is_some() || began.elapsed().as_secs() < 120, "nothing happens"),
        }
        std::thread::sleep(every);
    }
}

pub fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    stat.rsplit(')')
        .next()
        .unwrap()
        .split(' ')
        .skip(12)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

pub fn peak_mib(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? / 1024)
}

impl Rounds {
    fn sorted(&self, figure: fn(&Run) -> f64) -> Vec<f64> {
        let mut all = Vec::from_iter(self.0.iter().map(figure));
        all.sort_by(f64::total_cmp);
        all
    }

    pub fn rate(&self) -> f64 {
        self.sorted(|run| run.rate)[self.0.len() / 2]
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.sorted(|run| run.cpu_seconds)[self.0.len() / 2]
    }

    pub fn peak_mib(&self) -> u64 {
        self.0.iter().map(|run| run.peak_mib).max().unwrap_or_default()
    }

    pub fn percent_of(&self, other: &Self) -> String {
        format!("{:.0}%", 100.0 * self.rate() / other.rate())
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = self.sorted(|run| run.rate / 1000.0);
        let places = usize::from(rates.first().is_some_and(|slowest| *slowest < 10.0));
        match rates[..] {
            [] => Ok(()),
            [only] => write!(f, "{only:.places$}"),
            [slowest, .., fastest] => {
                write!(f, "{:.places$} ({slowest:.places$}–{fastest:.places$})", self.rate() / 1000.0)
            }
        }
    }
}
