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

/// Asks how many records are done until that is all of them, or for `limit` at most. It counts from when a twentieth
/// are, which leaves out start-up.
pub fn follow(
    records: usize,
    processes: &[u32],
    every: Duration,
    limit: Duration,
    mut done: impl FnMut() -> usize,
) -> Run {
    let (began, mut first, cpu) = (Instant::now(), None::<(usize, Instant, f64)>, || {
        processes.iter().copied().map(cpu_seconds).sum::<f64>()
    });
    loop {
        let (count, now) = (done(), Instant::now());
        match first {
            Some((before, at, spent)) if count >= records || now - at > limit => {
                let (count, peak_mib) =
                    ((count - before) as f64, processes.iter().copied().filter_map(peak_mib).max().unwrap());
                return Run {
                    rate: count / (now - at).as_secs_f64(),
                    cpu_seconds: (cpu() - spent) * 1e6 / count,
                    peak_mib,
                };
            }
            None if count > records / 20 => first = Some((count, now, cpu())),
            _ => assert!(began.elapsed().as_secs() < 300, "it does not end"),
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
