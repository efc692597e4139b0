//! Waking, after a commit, the readers that it concerns.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use super::{Stage, Term};
use crate::store::{Offset, StreamWrite};
use crate::{Address, Error, Kind};

/// What a reader waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// A write to this stream.
    Stream(Address),
    /// A write to any stream of this type.
    Kind(Kind),
    /// An event of this type with this tag.
    Tag(Kind, String),
    /// The log has grown by a good stretch, and the committer has noted where it ends.
    Milestone,
}

impl Topic {
    pub(in crate::host) fn kind(&self) -> Option<&Kind> {
        match self {
            Self::Stream(address) => Some(address.kind()),
            Self::Kind(kind) | Self::Tag(kind, _) => Some(kind),
            Self::Milestone => None,
        }
    }

    pub(in crate::host) fn of(write: &StreamWrite) -> impl Iterator<Item = Self> {
        let kind = write.address.kind();
        let tags = write.events.iter().flat_map(|event| &event.tags);
        [Self::Stream(write.address.clone()), Self::Kind(kind.clone())]
            .into_iter()
            .chain(tags.map(|tag| Self::Tag(kind.clone(), tag.clone())))
    }
}

/// It is set once, to the last milestone before the commit that rings it.
type Bell = Arc<SetOnce<Offset>>;

#[derive(Default)]
pub(in crate::host) struct Subscriptions(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// Each topic's, by the numbers of their subscriptions.
    bells: BTreeMap<Topic, BTreeMap<u64, Bell>>,
    last_number: u64,
    /// Every commit up to here has been announced.
    milestone: Offset,
}

impl Subscriptions {
    pub(in crate::host) fn is_empty(&self) -> bool {
        self.0.lock().bells.is_empty()
    }

    /// Wakes those who wait for any of `topics`.
    pub(in crate::host) fn announce(&self, topics: &[Topic]) {
        let mut waiting = self.0.lock();
        let bells = Vec::from_iter(topics.iter().filter_map(|topic| waiting.bells.remove(topic)).flatten());
        let milestone = waiting.milestone;
        drop(waiting);
        for (_, bell) in bells {
            let _ = bell.set(milestone);
        }
    }

    /// Wakes all who wait, since a commit may have gone unannounced.
    pub(in crate::host) fn announce_everything(&self) {
        let topics = Vec::from_iter(self.0.lock().bells.keys().cloned());
        self.announce(&topics);
    }

    /// Notes that every commit up to `offset` has been announced.
    pub(in crate::host) fn pass_milestone(&self, offset: Offset) {
        self.0.lock().milestone = offset;
        self.announce(&[Topic::Milestone]);
    }
}

/// A wait for the first commit, from now on, that concerns one of some topics.
pub(crate) struct Subscription {
    term: Arc<Term>,
    pub(in crate::host) topics: Vec<Topic>,
    number: u64,
    bell: Bell,
}

impl Subscription {
    pub(in crate::host) fn new(term: Arc<Term>, topics: Vec<Topic>) -> Self {
        let (mut waiting, bell) = (term.subscriptions.0.lock(), Bell::default());
        waiting.last_number += 1;
        let number = waiting.last_number;
        for topic in &topics {
            waiting.bells.entry(topic.clone()).or_default().insert(number, bell.clone());
        }
        drop(waiting);
        Self { term, topics, number, bell }
    }

    /// Fails if the tenure stops serving first. Up to the offset that it returns, the log has
    /// gained nothing on these topics since the subscription was made.
    pub(crate) async fn wait(self) -> Result<Offset, Error> {
        self.term.before(Stage::Closing, self.bell.wait()).await.copied()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let bells = &mut self.term.subscriptions.0.lock().bells;
        for topic in &self.topics {
            if let Some(of_topic) = bells.get_mut(topic) {
                of_topic.remove(&self.number);
                if of_topic.is_empty() {
                    bells.remove(topic);
                }
            }
        }
    }
}
