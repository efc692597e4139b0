//! The log, in words: what has happened to anything since some offset.

use redrive_core::sealed;
use redrive_core::store::LogFilter;

use super::tails::Reached;
use super::{Admin, PAGE};
use crate::{Address, Error, Family, Offset, Timestamp};

/// One thing that happened. It holds no payload.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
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
    ///
    /// Going on from the returned offset reads each event once, since the state of recent runs is
    /// kept in memory, up to about 64 MB besides those of the last stretch. From any other offset,
    /// each run that is under way is first replayed.
    pub async fn activity(&self, after: Offset) -> Result<(Vec<Activity>, Offset), Error> {
        let store = self.reader().await?;
        let page = store.log(&LogFilter::default(), after, PAGE).await?;
        let (mut narrator, mut happened) = (self.tails.take(&Reached::Log(after)), Vec::new());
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
            let entries = match narrator.tell(&*store, &stored).await {
                Err(Error::Sealed { .. }) => {
                    happened.push(activity(sealed::PLACEHOLDER, None, None));
                    continue;
                }
                entries => entries?.into_iter(),
            };
            happened.extend(entries.map(|entry| activity(entry.event, entry.node, entry.detail)));
        }
        narrator.end_page();
        self.tails.keep(Reached::Log(page.reached), narrator);
        Ok((happened, page.reached))
    }
}
