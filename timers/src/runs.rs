//! The runs that a named timer has started, and that have not reported their end.

use redrive_core::store::StoreError;
use redrive_core::{Timestamp, wire};
use serde::{Deserialize, Serialize};

/// Each run answers exactly once, with the token that it was given. One run is known by its tick,
/// and the rest are only counted, so that runs which never end take no room.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Runs {
    known: Option<Timestamp>,
    counted: u64,
}

impl Runs {
    pub(crate) fn of(known: Option<Timestamp>) -> Self {
        Self { known, counted: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_none() && self.counted == 0
    }

    /// Notes a run for `tick`, and returns its token.
    pub(crate) fn begin(&mut self, tick: Timestamp) -> Vec<u8> {
        if self.known.is_some() {
            self.counted = self.counted.saturating_add(1);
            return Vec::new();
        }
        self.known = Some(tick);
        wire::encode(&tick)
    }

    pub(crate) fn end(&mut self, token: &[u8]) -> Result<(), StoreError> {
        if token.is_empty() {
            self.counted = self.counted.saturating_sub(1);
        } else if self.known == Some(wire::decode(token, "a tick")?) {
            // Any other tick is of a run that release 1 started, and lost track of.
            self.known = None;
        }
        Ok(())
    }

    /// Says which runs are still going.
    pub(crate) fn describe(&self) -> String {
        match (self.known, self.counted) {
            (Some(tick), 0) => format!("the run that it started for {tick} is still going"),
            (None, 1) => "a run that it started is still going".to_owned(),
            (known, counted) => {
                let count = counted.saturating_add(known.is_some().into());
                format!("{count} runs that it started are still going")
            }
        }
    }
}
