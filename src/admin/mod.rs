//! The operator's interface: list, show and act.

mod runs;

use std::sync::Arc;

use redrive_core::host::{Host, Input, Link};
pub use redrive_core::message::Action;
use redrive_core::message::Order;
pub use redrive_saga::{HistoryEntry, NodeState, PlanNode, Role as NodeRole, RunDetail};

pub use self::runs::{RunFilter, RunSummary};
use crate::{Address, Error};

/// Lists, shows and acts on what an engine has stored, whether or not its type is registered.
#[derive(Clone, Debug)]
pub struct Admin {
    link: Link,
}

impl Admin {
    pub(crate) fn of_engine(link: Link) -> Self {
        Self { link }
    }

    async fn host(&self) -> Result<Arc<Host>, Error> {
        self.link.host().await
    }

    /// Up to `limit` runs that pass `filter`, by type and id, after the run at `after`.
    pub async fn runs(
        &self,
        filter: &RunFilter,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<RunSummary>, Error> {
        runs::list(self.host().await?.reader(), filter, after, limit).await
    }

    /// One run's plan, position, attempts, errors and history.
    pub async fn run(&self, address: &Address) -> Result<RunDetail, Error> {
        redrive_saga::inspect(self.host().await?.reader(), address).await
    }

    /// Carries out `action`, and records it with `reason`. It is on disk when this returns.
    pub async fn act(&self, address: &Address, action: Action, reason: Option<&str>) -> Result<(), Error> {
        let order = Order { action, reason: reason.map(str::to_owned) };
        self.host().await?.call(address, Input::Order(order), None).await.map(drop)
    }
}
