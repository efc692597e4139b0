//! The log, in words: what has happened to anything since some offset.

use std::collections::btree_map::{BTreeMap, Entry};

use redrive_core::store::LogFilter;

use super::{Admin, PAGE};
use crate::{Address, Error, Family, Offset, Timestamp};

/// One thing that happened. It holds no payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// When.
    pub time: Timestamp,
    /// To what.
    pub address: Address,
    /// For a run, as in [`HistoryEntry`](super::HistoryEntry); otherwise the event's name.
    pub event: String,
    /// The node of a run's plan that it concerns.
    pub node: Option<String>,
    /// An error, a reason or a deadline.
    pub detail: Option<String>,
}

impl Admin {
    /// The last offset that is committed. It rises with each event, message and action.
    pub async fn offset(&self) -> Result<Offset, Error> {
        Ok(self.reader().await?.position().await?.offset)
    }

    /// The next stretch of what happened after the offset `after`, and the offset to go on from,
    /// which stays the same only when there is no more. What has since been deleted is left out.
    pub async fn activity(&self, after: Offset) -> Result<(Vec<Activity>, Offset), Error> {
        let page = self.reader().await?.log(&LogFilter::default(), after, PAGE).await?;
        let (mut histories, mut happened) = (BTreeMap::new(), Vec::new());
        for stored in page.events {
            let (time, address) = (stored.time, &stored.address);
            let activity = |event: &str, node, detail| Activity {
                time,
                address: address.clone(),
                event: event.to_owned(),
                node,
                detail,
            };
            if address.kind().family() != Family::Saga {
                happened.push(activity(&stored.data.name, None, None));
                continue;
            }
            let history = match histories.entry(address.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(match self.run(address).await {
                    Err(Error::NotFound { .. }) => Vec::new(),
                    run => run?.history,
                }),
            };
            let entries = history.iter().filter(|entry| entry.sequence == stored.sequence);
            happened
                .extend(entries.map(|entry| activity(entry.event, entry.node.clone(), entry.detail.clone())));
        }
        Ok((happened, page.reached))
    }
}
