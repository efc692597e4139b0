//! What a handle holds: the way to whichever host is running.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Host;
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

/// A way to an engine's host, which changes when a standby takes over.
#[derive(Clone)]
pub struct Link(Arc<Ends>);

struct Ends {
    state: watch::Sender<(Role, Option<Arc<Host>>)>,
    /// The grace period, once the engine has been asked to stop.
    stop: watch::Sender<Option<Duration>>,
    /// Keeps the engine running, unless this link was handed out before `open`.
    _keeper: Option<Keeper>,
}

struct Keeper(Link);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.request_stop(Duration::ZERO);
    }
}

impl Default for Link {
    fn default() -> Self {
        Self(Arc::new(Ends {
            state: watch::Sender::new((Role::Opening, None)),
            stop: watch::Sender::new(None),
            _keeper: None,
        }))
    }
}

impl Link {
    /// The same link, except that the engine stops when its last copy is dropped.
    #[must_use]
    pub fn keeping(&self) -> Self {
        Self(Arc::new(Ends {
            state: self.0.state.clone(),
            stop: self.0.stop.clone(),
            _keeper: Some(Keeper(self.clone())),
        }))
    }

    /// Asks the engine to stop. The first request's grace period stands.
    pub fn request_stop(&self, grace: Duration) {
        self.0.stop.send_modify(|stop| *stop = stop.or(Some(grace)));
    }

    /// Waits for a request to stop, and returns its grace period.
    pub async fn stop_requested(&self) -> Duration {
        self.0
            .stop
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|grace| *grace)
            .unwrap_or_default()
    }

    /// Points every copy of this link at `host`.
    pub fn set(&self, role: Role, host: Option<Arc<Host>>) {
        self.0.state.send_replace((role, host));
    }

    /// The engine's role now.
    pub fn role(&self) -> Role {
        self.0.state.borrow().0
    }

    /// The host, if one is running.
    pub fn current(&self) -> Option<Arc<Host>> {
        self.0.state.borrow().1.clone()
    }

    /// Waits for a role that `wanted` accepts, or for the engine to stop, and returns the role.
    pub async fn wait_for(&self, wanted: impl Fn(Role) -> bool) -> Role {
        let mut state = self.0.state.subscribe();
        let reached = state.wait_for(|(role, _)| *role == Role::Stopped || wanted(*role)).await;
        reached.map_or(Role::Stopped, |state| state.0)
    }

    /// The host, once `open` has returned, unless it takes no calls.
    pub async fn host(&self) -> Result<Arc<Host>, Error> {
        loop {
            let (role, host) = self.0.state.borrow().clone();
            match (role, host) {
                (Role::Opening, _) => drop(self.wait_for(|role| role != Role::Opening).await),
                (_, Some(host)) => return host.check_open().map(|()| host),
                (Role::Standby, None) => return Err(Error::Standby),
                (_, None) => return Err(Error::ShuttingDown),
            }
        }
    }
}

crate::opaque_debug!(Link);
