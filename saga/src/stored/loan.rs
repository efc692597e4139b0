//! What runs and throttles tell each other in a cluster, where a permit is a *loan*: a holder's row that the
//! throttle writes and the run then takes over.

use std::sync::Arc;

use redrive_core::message::{Body, EncodedMessage};
use redrive_core::{Address, wire};
use serde::{Deserialize, Serialize};

use crate::stored::journal::ThreadId;
use crate::stored::throttle::{self, Serial, Standing, WHOLE_RUN};

/// A permit for the thread that waits under `serial`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Loan {
    pub(crate) throttle: Address,
    pub(crate) thread: ThreadId,
    pub(crate) serial: Serial,
}

/// What a run tells a throttle, in the commit that makes it so.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// It has a row in the queue.
    Waiting {
        key: Arc<str>,
        undo: bool,
    },
    Started {
        serial: Serial,
        key: Arc<str>,
        is_whole_run: bool,
    },
    Returned(Serial),
}

impl Notice {
    pub(crate) fn message(&self, throttle: Address) -> EncodedMessage {
        EncodedMessage::new(throttle, Body::Internal(wire::encode(self)))
    }

    /// Those that follow when the standing of `thread` changes from `earlier` to `later`.
    pub(crate) fn of_change(
        thread: ThreadId,
        earlier: Option<&Standing>,
        later: Option<&Standing>,
    ) -> Vec<EncodedMessage> {
        let mut messages = Vec::new();
        let kept = later.and_then(Standing::permits);
        if let Some((serial, permits)) = earlier.and_then(Standing::permits) {
            let is_kept = |permit| kept.is_some_and(|(under, kept)| under == serial && kept.contains(permit));
            let returned = permits.iter().filter(|permit| !is_kept(permit));
            messages.extend(returned.map(|(throttle, _)| Self::Returned(serial).message(throttle.clone())));
        }
        match later {
            Some(Standing::Holding(holding)) => {
                messages.extend(holding.permits.iter().map(|(throttle, key)| {
                    let (serial, key, is_whole_run) = (holding.serial, key.clone(), thread == WHOLE_RUN);
                    Self::Started { serial, key, is_whole_run }.message(throttle.clone())
                }))
            }
            Some(Standing::Queued(queued))
                if !queued.is_granted() && queued.throttle != throttle::of_all_steps() =>
            {
                let waiting = Self::Waiting { key: queued.key.clone(), undo: queued.undo };
                messages.push(waiting.message(queued.throttle.clone()));
            }
            _ => {}
        }
        messages
    }
}
