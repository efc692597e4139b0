//! Running one attempt of a step, and keeping what became of it until that is on disk.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use redrive_core::store::{Epoch, Marks, Reader, StoreError};
use redrive_core::{Address, Payload, panic};
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;
use tokio::time::Instant;

use crate::StepError;
use crate::machine::Machine;
use crate::plan::code;
use crate::plan::step::Setback;
use crate::plan::tether::Tether;
use crate::run::supervisor::Supervisor;
use crate::run::telemetry::StepMetrics;
use crate::stored::instance::Instance;
use crate::stored::journal::ThreadId;

/// Tells one attempt from every other of any run with this address.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AttemptId {
    uid: [u8; 16],
    pub(crate) thread: ThreadId,
    instance: Instance,
    undo: bool,
    number: u32,
    pub(crate) epoch: Epoch,
}

impl AttemptId {
    /// The attempt at a step or its undo that `thread` has in flight.
    pub(crate) fn in_flight(machine: &Machine, thread: ThreadId) -> Option<Self> {
        let work = machine.threads.get(&thread).filter(|thread| machine.is_step(thread))?.work.as_ref()?;
        Some(Self {
            uid: machine.identity.uid,
            thread,
            instance: work.instance,
            undo: work.undo.is_some(),
            number: work.attempts,
            epoch: work.flight?,
        })
    }
}

/// What became of an attempt.
pub(crate) enum Fate {
    /// It was dropped before its code ran, as when the commit of its start failed.
    NeverRan,
    /// It was dropped while its code ran.
    CutOff,
    Ended(Result<Option<Payload>, StepError>),
}

/// An attempt that this process has launched.
pub(crate) struct Attempt {
    pub(crate) id: AttemptId,
    pub(crate) fate: SetOnce<Fate>,
    pub(crate) tether: Arc<Tether>,
}

/// Gives an attempt its fate if it is dropped without one.
struct Running {
    attempt: Arc<Attempt>,
    has_begun: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.attempt.tether.end();
        if !self.attempt.fate.initialized() {
            let _ = self.attempt.fate.set(if self.has_begun { Fate::CutOff } else { Fate::NeverRan });
        }
    }
}

async fn supervised(
    code: code::Attempt,
    supervisor: Supervisor,
    began: Instant,
) -> Result<Option<Payload>, StepError> {
    let unknown = |message| Err(StepError(Setback::Unknown(message)));
    // Caught outside the supervisor, since dropping the attempt runs the user's code too.
    let limited = panic::catch_async(async move {
        if supervisor.resumes {
            Box::pin(supervisor.resume()).await?;
        }
        tokio::select! {
            biased;
            result = code => result,
            // A step that ends at its first poll does not pay for it.
            reason = async { Box::pin(supervisor.cut_off(began)).await } => unknown(reason),
        }
    });
    limited.await.unwrap_or_else(|message| unknown(format!("it panicked: {message}")))
}

impl Attempt {
    pub(crate) fn new(id: AttemptId, tether: Arc<Tether>) -> Arc<Self> {
        Arc::new(Self { id, fate: SetOnce::new(), tether })
    }

    /// Whether its run still waits to hear of it.
    pub(crate) fn is_current(&self, machine: &Machine) -> bool {
        AttemptId::in_flight(machine, self.id.thread) == Some(self.id)
    }

    /// Runs `code` for as long as `supervisor` lets it, and ends once the attempt has its fate.
    pub(crate) fn run(
        self: &Arc<Self>,
        code: code::Attempt,
        supervisor: Supervisor,
        metrics: Arc<StepMetrics>,
    ) -> impl Future<Output = ()> + use<> {
        let running = Running { attempt: self.clone(), has_begun: false };
        async move {
            let mut running = running;
            running.has_begun = true;
            let began = Instant::now();
            let result = supervised(code, supervisor, began).await;
            let _ = running.attempt.fate.set(Fate::Ended(result));
            if let Some(Fate::Ended(result)) = running.attempt.fate.get() {
                metrics.record(result, began.elapsed());
            }
        }
    }
}

/// The attempts of runs whose state was thrown away before their fates were stored. The next state
/// takes them, so that a failed commit or a lost lease repeats no step that has ended.
#[derive(Default)]
pub(crate) struct Unstored(Mutex<HashMap<Address, Vec<Arc<Attempt>>>>);

impl Unstored {
    pub(crate) fn keep(&self, address: &Address, attempts: Vec<Arc<Attempt>>) {
        if !attempts.is_empty() {
            self.0.lock().entry(address.clone()).or_default().extend(attempts);
        }
    }

    pub(crate) fn take(&self, address: &Address) -> Vec<Arc<Attempt>> {
        let mut by_run = self.0.lock();
        if by_run.is_empty() { Vec::new() } else { by_run.remove(address).unwrap_or_default() }
    }

    /// Drops those of runs that will not be woken for them, since another engine has gone on.
    pub(crate) async fn forget_settled(&self, store: &dyn Reader) -> Result<(), StoreError> {
        let mut runs = Vec::from_iter(self.0.lock().keys().cloned());
        runs.sort();
        for address in runs {
            let is_unconfirmed = match store.head(&address).await {
                Err(StoreError::Damaged { .. }) => false,
                head => head?.is_some_and(|head| head.marks.contains(Marks::UNCONFIRMED)),
            };
            if !is_unconfirmed {
                self.take(&address);
            }
        }
        Ok(())
    }
}
