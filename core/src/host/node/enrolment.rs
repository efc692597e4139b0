//! Getting a node into the roster of its cluster, and striking out what it has left there.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::host::behavior::Company;
use crate::sealed;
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
        for (id, other) in &census.roster.members {
            if other.engine != member.engine && !census.has_expired(*id) {
                check_keys(cluster, member, other)?;
            }
        }
        if let Some(next) = census.roster.joined_by(member.clone(), |other| census.has_expired(other))
            && cluster.amend(census.roster.version, next.clone()).await?
        {
            return Ok(Some(Arc::new(Company::new(next.version, next))));
        }
        sleep(TURN_POLL).await;
    }
}

/// Nodes that could not open each other's packets would wait for answers for ever.
fn check_keys(cluster: &dyn Cluster, own: &Member, other: &Member) -> Result<(), StoreError> {
    let key_of = |member: &Member| Some(sealed::unwrap(member.keys.sample.as_ref()?)?.0.to_owned());
    let name = &other.name;
    let detail = if let Some(key) = key_of(other)
        && !other.keys.sample.as_ref().is_some_and(|sample| cluster.opens(sample))
    {
        format!(
            "the node {name:?} seals with the key {key:?}, which this one lacks or has wrong; give it to the sealer"
        )
    } else if let Some(key) = key_of(own)
        && other.keys.ids.as_ref().is_some_and(|ids| !ids.contains(&key))
    {
        format!(
            "this node seals with the key {key:?}, which the node {name:?} lacks; give it to that node first, or stop it"
        )
    } else {
        return Ok(());
    };
    Err(StoreError::Unavailable { place: "the cluster".to_owned(), detail })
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
