//! What runs beside an attempt's code: it keeps the attempt's clocks, and stores its heartbeats.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::Node;
use redrive_core::{Address, Error};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::plan::code::Patience;
use crate::run::attempt::Attempt;
use crate::run::driver::calls::{Beat, FallOverdue};
use crate::run::runtime::Shared;
use crate::stored::journal::Overdue;
use crate::{Heartbeat, Stop};

/// Heartbeats that nobody awaits are stored this often at most, and what fails is tried again as often.
const STORE_EVERY: Duration = Duration::from_secs(1);
/// An attempt that an operator interrupts has this long to end by itself.
const INTERRUPT_GRACE: Duration = Duration::from_secs(5);
const HOLDS_UP_AFTER: Duration = Duration::from_hours(1);

pub(crate) struct Supervisor {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) run: Address,
    pub(crate) patience: Patience,
    pub(crate) shared: Arc<Shared>,
    /// An earlier attempt has left a heartbeat.
    pub(crate) resumes: bool,
}

impl Supervisor {
    /// Gives the attempt the heartbeat that an earlier one left.
    pub(crate) async fn resume(&self) -> Result<(), Error> {
        let node = self.shared.link.node().await?;
        let heartbeat = Heartbeat::load(node.reader(), &self.run, self.attempt.id.thread).await?;
        self.attempt.tether.pulse.lock().latest = heartbeat.map(|heartbeat| heartbeat.value);
        Ok(())
    }

    /// Ends, with the reason, when the attempt is to be dropped.
    pub(crate) async fn cut_off(&self, began: Instant) -> String {
        let (Patience { timeout, heartbeat_timeout, stop_grace }, tether) =
            (self.patience, &self.attempt.tether);
        let timed_out = when_set(timeout, async |limit| {
            sleep(limit.saturating_sub(began.elapsed())).await;
            format!("it timed out after {limit:?}")
        });
        let fell_silent = when_set(heartbeat_timeout, async |limit| {
            self.silent_for(limit, began).await;
            format!("it sent no heartbeat for {limit:?}")
        });
        let went_on = when_set(stop_grace, async |grace| {
            let stop = tether.stop.wait().await;
            sleep(grace).await;
            format!("it was dropped {grace:?} after it was told to stop, since {stop}")
        });
        let interrupted = async {
            tether.interrupted.wait().await;
            sleep(INTERRUPT_GRACE).await;
            Stop::Operator.to_string()
        };
        tokio::select! {
            biased;
            reason = timed_out => reason,
            reason = fell_silent => reason,
            reason = went_on => reason,
            reason = interrupted => reason,
            reason = async { self.attend(began).await; pending().await } => reason,
        }
    }

    async fn attend(&self, began: Instant) {
        let tether = &self.attempt.tether;
        let Ok(node) = self.shared.link.node().await else {
            tether.tell(Stop::Shutdown);
            return tether.end();
        };
        let tell_of_shutdown = async {
            let _ = node.while_serving(pending::<()>()).await;
            tether.tell(Stop::Shutdown);
        };
        let report_holding_up = async {
            tether.holds_up.wait().await;
            sleep(HOLDS_UP_AFTER).await;
            self.report(&node, Overdue::HoldingUp(HOLDS_UP_AFTER)).await;
        };
        tokio::join!(
            self.store_heartbeats(&node),
            tell_of_shutdown,
            self.report_silence(&node, began),
            report_holding_up
        );
    }

    /// Ends once there has been no heartbeat for `limit`, or none since the attempt began.
    async fn silent_for(&self, limit: Duration, began: Instant) {
        loop {
            let last = self.attempt.tether.pulse.lock().at.unwrap_or(began);
            match last.checked_add(limit) {
                Some(due) if due <= Instant::now() => return,
                Some(due) => sleep_until(due).await,
                None => pending().await,
            }
        }
    }

    async fn report_silence(&self, node: &Node, began: Instant) {
        while self.patience.timeout.is_none() && self.patience.heartbeat_timeout.is_none() {
            self.silent_for(self.shared.silence, began).await;
            let last = self.attempt.tether.pulse.lock().at;
            self.report(node, Overdue::Silent(self.shared.silence)).await;
            // A heartbeat takes the report back, and only after one is there another silence to report.
            self.attempt.tether.until(|pulse| pulse.at != last).await;
        }
    }

    async fn report(&self, node: &Node, overdue: Overdue) {
        let report = || FallOverdue { attempt: self.attempt.clone(), overdue };
        while node.call_stored(&self.run, report()).await.is_err() {
            sleep(STORE_EVERY).await;
        }
    }

    async fn store_heartbeats(&self, node: &Node) {
        let tether = &self.attempt.tether;
        loop {
            tether.until(|pulse| pulse.is_unstored).await;
            // The run stores the latest value as it decides, which is no older than those awaited here.
            let receipts = {
                let mut pulse = tether.pulse.lock();
                pulse.is_unstored = false;
                std::mem::take(&mut pulse.receipts)
            };
            let stored = node.call_stored(&self.run, Beat(self.attempt.clone())).await;
            tether.pulse.lock().is_unstored |= stored.is_err();
            for receipt in receipts {
                let _ = receipt.send(stored.clone());
            }
            let _ = timeout(STORE_EVERY, tether.until(|pulse| !pulse.receipts.is_empty())).await;
        }
    }
}

/// Never ends without a setting.
async fn when_set<T>(setting: Option<Duration>, wait: impl AsyncFnOnce(Duration) -> T) -> T {
    match setting {
        Some(setting) => wait(setting).await,
        None => pending().await,
    }
}
