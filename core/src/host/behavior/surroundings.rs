//! What a node takes from outside, other than its store and its code.

use std::sync::Arc;
use std::time::Duration;

use super::Catalog;
use crate::message::EncodedMessage;
use crate::store::{Member, NodePhase};
use crate::{Clock, Entropy, Error, Kind, Limits};

/// Looks at each message as it is sent.
pub type Interceptor = Arc<dyn Fn(&EncodedMessage) + Send + Sync>;

/// What a node takes from outside, other than its store and its code.
pub struct Surroundings {
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
    /// Randomness.
    pub entropy: Arc<dyn Entropy>,
    /// The limits.
    pub limits: Limits,
    /// How long `once` keys are kept, if they expire.
    pub once_keys_lifetime: Option<Duration>,
    /// What the node is in its cluster when it joins, unless it holds the store alone.
    pub member: Option<Member>,
    /// For tests of one entity alone: gets its messages instead of their targets.
    pub interceptor: Option<Interceptor>,
}

impl Surroundings {
    /// Whether the node runs nothing, and so leaves it to others to say which types there are.
    pub fn is_client(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.phase == NodePhase::Client)
    }

    pub(in crate::host) fn check_message(
        &self,
        catalog: &Catalog,
        message: &EncodedMessage,
    ) -> Result<(), Error> {
        let knows = |kind: &Kind| {
            self.interceptor.is_some() || self.is_client() || catalog.registered(kind).is_some()
        };
        message.check(&self.limits, &knows)
    }
}

crate::opaque_debug!(Surroundings);
