//! What a handle holds: the way to an engine's node, from before `open` until after shutdown.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::Node;
use crate::Error;

/// Where an engine stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// `open` has not returned yet. Calls wait.
    Opening,
    /// It runs the work.
    Active,
    /// Another engine holds the store, and this one waits to take over. Calls fail.
    Standby,
    /// It has shut down, or never opened. Calls fail.
    Stopped,
}

/// A way to an engine's node.
#[derive(Clone)]
pub struct Link(Arc<End>);

struct End {
    shared: Arc<Shared>,
    /// Whether the engine stops when the last copy of this link is dropped.
    keeps_engine: bool,
}

struct Shared {
    state: watch::Sender<(Role, Option<Arc<Node>>)>,
    stop: Mutex<Stop>,
    stop_requested: Notify,
    shutdown_failure: OnceLock<Error>,
}

#[derive(Default)]
struct Stop {
    was_requested: bool,
    /// The shortest grace period of the requests that the node has not seen yet.
    unseen: Option<Duration>,
}

impl Shared {
    fn request_stop(&self, grace: Duration) {
        let mut stop = self.stop.lock();
        stop.was_requested = true;
        stop.unseen = Some(stop.unseen.map_or(grace, |other| other.min(grace)));
        self.stop_requested.notify_one();
    }
}

impl Drop for End {
    fn drop(&mut self) {
        // Letting go of an engine that is shutting down does not cut its grace period short.
        if self.keeps_engine && !self.shared.stop.lock().was_requested {
            self.shared.request_stop(Duration::ZERO);
        }
    }
}

impl Default for Link {
    fn default() -> Self {
        let shared = Arc::new(Shared {
            state: watch::Sender::new((Role::Opening, None)),
            stop: Mutex::default(),
            stop_requested: Notify::new(),
            shutdown_failure: OnceLock::new(),
        });
        Self(Arc::new(End { shared, keeps_engine: false }))
    }
}

impl Link {
    /// The same link, except that the engine stops when its last copy is dropped.
    #[must_use]
    pub fn keeping(&self) -> Self {
        Self(Arc::new(End { shared: self.0.shared.clone(), keeps_engine: true }))
    }

    /// Stops the engine within `grace`, and waits until it has.
    pub async fn shut_down(&self, grace: Duration) -> Result<(), Error> {
        self.0.shared.request_stop(grace);
        self.wait_for(|_| false).await;
        self.0.shared.shutdown_failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for a request to stop that has not been seen yet, and returns its grace period.
    pub(super) async fn next_stop_request(&self) -> Duration {
        loop {
            if let Some(grace) = self.0.shared.stop.lock().unseen.take() {
                return grace;
            }
            self.0.shared.stop_requested.notified().await;
        }
    }

    pub(super) fn fail_shutdown(&self, error: Error) {
        self.0.shared.shutdown_failure.get_or_init(|| error);
    }

    /// Gives every copy of this link the engine's new role, and its node unless it has stopped.
    pub fn set(&self, role: Role, node: Option<Arc<Node>>) {
        self.0.shared.state.send_replace((role, node));
    }

    /// The engine's role now, and its node if it has one.
    pub fn current(&self) -> (Role, Option<Arc<Node>>) {
        self.0.shared.state.borrow().clone()
    }

    /// Waits for a role that `wanted` accepts, or for the engine to stop, and returns the role.
    pub async fn wait_for(&self, wanted: impl Fn(Role) -> bool) -> Role {
        let mut state = self.0.shared.state.subscribe();
        let reached = state.wait_for(|(role, _)| *role == Role::Stopped || wanted(*role)).await;
        reached.map_or(Role::Stopped, |state| state.0)
    }

    /// The node, once `open` has returned, unless it takes no call from the present task.
    pub async fn node(&self) -> Result<Arc<Node>, Error> {
        loop {
            match self.current() {
                (Role::Opening, _) => drop(Box::pin(self.wait_for(|role| role != Role::Opening)).await),
                (Role::Active, Some(node)) => return node.admit().map(|()| node),
                (Role::Standby, _) => return Err(Error::Standby),
                _ => return Err(Error::ShuttingDown),
            }
        }
    }
}

crate::opaque_debug!(Link);
