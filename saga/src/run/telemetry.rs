//! The metrics of runs. `docs/operating.md` lists them.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, Unit};
use parking_lot::Mutex;
use redrive_core::{Address, Payload};

use crate::StepError;
use crate::plan::step::Setback;

const STEP_SECONDS: &str = "redrive_step_seconds";
const STEP_RETRIES: &str = "redrive_step_retries_total";
const STUCK_RUNS: &str = "redrive_stuck_runs";
const METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

pub(crate) fn register(sagas: impl Iterator<Item = &'static str>) {
    metrics::describe_histogram!(STEP_SECONDS, Unit::Seconds, "The time of one attempt at a step or an undo");
    metrics::describe_counter!(STEP_RETRIES, Unit::Count, "Attempts after the first");
    metrics::describe_gauge!(STUCK_RUNS, Unit::Count, "Runs that need an operator");
    metrics::gauge!(STUCK_RUNS).set(0);
    for saga in sagas {
        metrics::counter!(STEP_RETRIES, "saga" => saga).increment(0);
    }
}

/// The keys of one saga type's attempts, made once so that an attempt allocates none.
pub(crate) struct StepMetrics {
    saga: &'static str,
    confirmed: Key,
    rejected: Key,
    deferred: Key,
    unknown: Key,
}

impl StepMetrics {
    pub(crate) fn new(saga: &'static str) -> Self {
        let key = |outcome| {
            Key::from_parts(STEP_SECONDS, vec![Label::new("saga", saga), Label::new("outcome", outcome)])
        };
        Self {
            saga,
            confirmed: key("confirmed"),
            rejected: key("rejected"),
            deferred: key("deferred"),
            unknown: key("unknown"),
        }
    }

    pub(crate) fn count_retry(&self) {
        metrics::counter!(STEP_RETRIES, "saga" => self.saga).increment(1);
    }

    pub(crate) fn record(&self, result: &Result<Option<Payload>, StepError>, took: Duration) {
        let (outcome, key) = match result {
            Ok(_) => ("confirmed", &self.confirmed),
            Err(StepError(Setback::Rejected { .. })) => ("rejected", &self.rejected),
            Err(StepError(Setback::RetryAfter(_))) => ("deferred", &self.deferred),
            Err(_) => ("unknown", &self.unknown),
        };
        tracing::debug!(outcome, "the attempt ended");
        metrics::with_recorder(|recorder| recorder.register_histogram(key, &METADATA)).record(took);
    }
}

/// The gauge of stuck runs. It counts a set of their hashes, since adding and subtracting would
/// drift with each commit of unknown fate.
#[derive(Default)]
pub(crate) struct StuckRuns {
    hasher: RandomState,
    hashes: Mutex<HashSet<u64>>,
}

impl StuckRuns {
    pub(crate) fn set(&self, address: &Address, is_stuck: bool) {
        let (hash, mut hashes) = (self.hasher.hash_one(address), self.hashes.lock());
        let changed = if is_stuck { hashes.insert(hash) } else { hashes.remove(&hash) };
        if changed {
            metrics::gauge!(STUCK_RUNS).set(hashes.len() as f64);
        }
    }

    pub(crate) fn clear(&self) {
        *self.hashes.lock() = HashSet::new();
        metrics::gauge!(STUCK_RUNS).set(0);
    }
}
