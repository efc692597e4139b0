//! Getting a node into the roster of its cluster, and striking out what it has left there.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::host::behavior::Company;
use crate::store::{Cluster, Member, StoreError};

/// Another node's joining mostly takes a few reads and a commit.
const TURN_POLL: Duration = Duration::from_millis(20);

/// Makes `member` one, unless an engine holds the store alone.
pub(super) async fn enrol(
    cluster: &dyn Cluster,
    member: &Member,
) -> Result<Option<Arc<Company>>, StoreError> {
    loop {
        let census = cluster.census().await?;
        if census.is_held_alone {
            return Ok(None);
        }
        if let Some(next) = census.roster.joined_by(member.clone(), |other| census.has_expired(other))
            && cluster.amend(census.roster.version, next.clone()).await?
        {
            return Ok(Some(Arc::new(Company::new(next.version, next))));
        }
        sleep(TURN_POLL).await;
    }
}

/// Spares the others the wait for the lease of a `member` whose tenure has ended, if it is still in the roster.
pub(super) async fn strike_out(cluster: &dyn Cluster, member: &Member) -> Result<(), StoreError> {
    loop {
        let roster = cluster.census().await?.roster;
        let Some(next) = roster.without(|_, other| other.engine == member.engine) else { return Ok(()) };
        if cluster.amend(roster.version, next).await? {
            return Ok(());
        }
        sleep(TURN_POLL).await;
    }
}
