//! Finding events from two writers that overlap in one stream. Fencing keeps that from
//! happening in a store; this guards against stores that were merged or edited by hand.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::store::{Epoch, Event};

/// How many events a repair can take back.
const LOOK_AHEAD: usize = 100;
const FORMER_WRITERS: usize = 10;

/// What recovery does with events from two writers whose sequence numbers overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplayFilter {
    /// Fail the recovery.
    #[default]
    Fail,
    /// Drop the earlier writer's events, with a warning for each.
    Repair,
    /// Keep them all, with a warning for each.
    Warn,
    /// Do not look.
    Off,
}

pub(super) struct Filter {
    mode: ReplayFilter,
    writer: Option<Epoch>,
    former: VecDeque<Epoch>,
    sequence: u64,
    /// Events that have passed, but that a later one could still displace.
    window: VecDeque<Event>,
}

impl Filter {
    pub(super) fn new(mode: ReplayFilter) -> Self {
        Self { mode, writer: None, former: VecDeque::new(), sequence: 0, window: VecDeque::new() }
    }

    /// Takes the next event. Returns one that is safe to fold, if any, or the fault.
    pub(super) fn push<'a>(&mut self, event: &'a Event) -> Result<Option<Cow<'a, Event>>, String> {
        let (sequence, writer) = (event.sequence, event.writer);
        let same_writer = self.writer == Some(writer);
        let stale = !same_writer && self.former.contains(&writer);
        if stale || sequence <= self.sequence {
            let fault = format!(
                "event {sequence} from writer {} overlaps events from writer {}; restore the store \
                 from a backup, or choose another `ReplayFilter`",
                writer.0,
                self.writer.unwrap_or_default().0
            );
            match self.mode {
                ReplayFilter::Fail => return Err(fault),
                ReplayFilter::Off => {}
                _ => tracing::warn!(address = %event.address, "{fault}"),
            }
            match self.mode {
                ReplayFilter::Repair if stale || same_writer => return Ok(None),
                ReplayFilter::Repair => self.window.retain(|kept| kept.sequence < sequence),
                _ => {}
            }
        }
        if !stale {
            self.sequence = sequence;
            if !same_writer {
                self.former.extend(self.writer.replace(writer));
                self.former.drain(..self.former.len().saturating_sub(FORMER_WRITERS));
            }
        }
        if self.mode != ReplayFilter::Repair {
            return Ok(Some(Cow::Borrowed(event)));
        }
        self.window.push_back(event.clone());
        Ok((self.window.len() > LOOK_AHEAD).then(|| self.window.pop_front()).flatten().map(Cow::Owned))
    }

    pub(super) fn finish(self) -> impl Iterator<Item = Event> {
        self.window.into_iter()
    }
}
