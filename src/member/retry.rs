//! What a failure leads to: another try, at once or after a pause, or giving up.

use std::sync::Arc;
use std::time::Duration;

use crate::control::Health;
use crate::model::Failure;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const TRIES_OF_UNKNOWN: u64 = 3;
/// Others changing the ledger at the same moment is ordinary, but not this often in a row.
const QUIET_STALE_TRIES: u64 = 20;

pub struct Retry {
    part: &'static str,
    health: Arc<Health>,
    limit: Option<u64>,
    outages: u64,
    unknowns: u64,
    stales: u64,
}

impl Retry {
    pub fn new(part: &'static str, health: &Arc<Health>, limit: Option<u64>) -> Self {
        Self { part, health: health.clone(), limit, outages: 0, unknowns: 0, stales: 0 }
    }

    pub fn succeeded(&mut self) {
        (self.outages, self.unknowns, self.stales) = (0, 0, 0);
        self.health.fine(self.part);
    }

    pub fn is_last_try_of_unknown(&self) -> bool {
        self.unknowns == TRIES_OF_UNKNOWN
    }

    /// Waits until it is time to try again, or gives the failure back.
    pub async fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        match &failure {
            Failure::Stale if self.stales < QUIET_STALE_TRIES => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..=10 * self.stales))).await;
                self.stales += 1;
                return Ok(());
            }
            Failure::Outage(_) | Failure::Stale if self.limit.is_none_or(|limit| self.outages < limit) => {}
            Failure::Unknown(_) | Failure::Refused(_) if self.unknowns < TRIES_OF_UNKNOWN => {
                self.unknowns += 1
            }
            _ => return Err(failure),
        }
        self.back_off(&failure).await;
        Ok(())
    }

    /// For work beside the records, which never gives up.
    pub async fn note<T>(&mut self, outcome: Result<T, Failure>) -> Option<T> {
        match &outcome {
            Ok(_) => self.succeeded(),
            Err(Failure::Stale) if self.stales < QUIET_STALE_TRIES => {
                self.stales += 1;
                tokio::time::sleep(FIRST_PAUSE).await
            }
            Err(failure) => self.back_off(failure).await,
        }
        outcome.ok()
    }

    /// Tries until it works or there is no point.
    pub async fn until_done<T>(
        &mut self,
        mut work: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            match work().await {
                Ok(value) => {
                    self.succeeded();
                    return Ok(value);
                }
                Err(failure) => self.pause(failure).await?,
            }
        }
    }

    async fn back_off(&mut self, failure: &Failure) {
        self.health.failing(self.part, failure);
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.outages.min(10)));
        self.outages += 1;
        // Members that failed together, as in a deadlock, must not come back together.
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
