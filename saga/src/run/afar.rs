//! What crosses between nodes for a run: its attempts once it has moved, and the wait for its news.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{Node, Portable};
use redrive_core::{Address, Error};
use serde::{Deserialize, Serialize};

use crate::run::attempt::Attempt;
use crate::run::driver::calls::Look;
use crate::run::runtime::Shared;
use crate::run::watchers::{Report, Revision};

/// How an attempt goes to the node that has its run: as a stand-in, with its fate and its latest heartbeat.
pub(crate) mod stand_in {
    use std::sync::Arc;

    use redrive_core::{Limits, Payload};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::plan::step::Setback;
    use crate::plan::tether::Tether;
    use crate::run::attempt::{Attempt, AttemptId, Fate};
    use crate::{StepError, Stop};

    #[derive(Serialize, Deserialize)]
    enum Ending {
        NeverRan,
        CutOff,
        Succeeded(Option<Payload>),
        Failed(Setback),
    }

    pub(crate) fn serialize<S: Serializer>(attempt: &Arc<Attempt>, serializer: S) -> Result<S::Ok, S::Error> {
        let is_closing = attempt.tether.stop.get() == Some(&Stop::Shutdown);
        let ending = match attempt.fate.get() {
            Some(Fate::NeverRan) => Ending::NeverRan,
            // One that has just been dropped may not have noticed yet.
            Some(Fate::CutOff) | None => Ending::CutOff,
            Some(Fate::Ended(Ok(output))) => Ending::Succeeded(output.clone()),
            // The other node could not tell that the shutdown is likely its cause.
            Some(Fate::Ended(Err(StepError(Setback::Unknown(error))))) if is_closing => {
                Ending::Failed(Setback::Outage(error.clone()))
            }
            Some(Fate::Ended(Err(StepError(setback)))) => Ending::Failed(setback.clone()),
        };
        (attempt.id, ending, attempt.tether.own_heartbeat()).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Attempt>, D::Error> {
        let (id, ending, heartbeat): (AttemptId, _, Option<Payload>) =
            Deserialize::deserialize(deserializer)?;
        let attempt = Attempt::new(id, Arc::new(Tether::new(Limits::default())));
        if let Some(value) = heartbeat {
            attempt.tether.beat(value, None);
        }
        let _ = attempt.fate.set(match ending {
            Ending::NeverRan => Fate::NeverRan,
            Ending::CutOff => Fate::CutOff,
            Ending::Succeeded(output) => Fate::Ended(Ok(output)),
            Ending::Failed(setback) => Fate::Ended(Err(StepError(setback))),
        });
        Ok(attempt)
    }
}

/// What a caller waits to hear of a run.
#[derive(Serialize, Deserialize)]
pub(crate) enum Awaited {
    /// Any report but the one at this revision.
    Change(Option<Revision>),
    Outcome,
}

impl Awaited {
    /// Waits for it, on whichever node has the run by then.
    pub(crate) async fn of(&self, node: &Node, run: &Address) -> Result<Report, Error> {
        Report::unpack(&node.wait_at(run, self.pack()?).await?)
    }

    fn is_met_by(&self, report: &Report) -> bool {
        match self {
            // Each node numbers heartbeats for itself.
            Self::Change(seen) => *seen != Some(report.revision),
            Self::Outcome => report.outcome.is_some(),
        }
    }

    /// Serves the wait, on the node that has the run.
    pub(crate) async fn attend(self, shared: Arc<Shared>, run: Address) -> Result<Vec<u8>, Error> {
        let node = shared.link.node().await?;
        // Subscribed before the first look, so that no change falls between the two.
        let mut subscription = shared.watchers.subscribe(&run, matches!(self, Self::Change(_)));
        let mut report = match self {
            Self::Outcome if subscription.found_going => subscription.after(Revision::default()).await?,
            _ => Arc::new(node.ask(&run, Look).await?),
        };
        let company = node.company().ok_or(Error::Standby)?;
        loop {
            let awaits_a_build = matches!(self, Self::Outcome) && report.is_blocked() && company.is_mixed();
            if self.is_met_by(&report) && !awaits_a_build {
                return report.pack();
            }
            tokio::select! {
                biased;
                news = subscription.after(report.revision) => report = news?,
                () = company.until(|roster| !roster.is_mixed()), if awaits_a_build => {
                    tokio::time::sleep(UNBLOCKING).await;
                    report = Arc::new(node.ask(&run, Look).await?);
                }
            }
        }
    }
}

/// When the last node of another build has left, a blocked child has this long to go on and tell its parent.
const UNBLOCKING: Duration = Duration::from_secs(5);

/// Tells `attempts`, whose run has moved to another node, when that wants them to stop.
pub(crate) async fn pass_on_stops(shared: Arc<Shared>, run: Address, attempts: Vec<Arc<Attempt>>) {
    let Ok(node) = shared.link.node().await else { return };
    let mut seen = None;
    loop {
        let Ok(report) = Awaited::Change(seen).of(&node, &run).await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        seen = Some(report.revision);
        for (id, stop) in report.stops {
            attempts.iter().filter(|attempt| attempt.id == id).for_each(|attempt| attempt.tether.tell(stop));
        }
    }
}
