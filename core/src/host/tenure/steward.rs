//! Keeping the shards that a node runs in step with the roster, and the roster in step with its share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Tenure;
use crate::host::peers::{Note, Peers};
use crate::host::shared::{Grip, Holding, Stage, store_backoff, telemetry};
use crate::store::{Census, Cluster, NodePhase, Roster, Shard, Standing};
use crate::{Error, Timestamp};

/// How often it looks for leases that have run out, and for visitors. Nodes tell each other of all else.
const POLL: Duration = Duration::from_millis(200);
/// How long a move waits for what holds it up.
const MOVE_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Steward<'a> {
    tenure: &'a Arc<Tenure>,
    peers: &'a Peers,
    cluster: &'a dyn Cluster,
    held: BTreeMap<Shard, Arc<Holding>>,
    /// Those that it has given up, while they have work left behind.
    former: Vec<Arc<Holding>>,
    visits: u64,
}

impl<'a> Steward<'a> {
    pub(super) fn new(tenure: &'a Arc<Tenure>, peers: &'a Peers, cluster: &'a dyn Cluster) -> Self {
        Self { tenure, peers, cluster, held: BTreeMap::new(), former: Vec::new(), visits: 0 }
    }

    /// Runs until it is dropped. Each turn begins from what is stored, so an amendment in doubt needs no care.
    pub(super) async fn run(mut self) {
        let mut failures = 0_u32;
        loop {
            match self.take_turn().await {
                Ok(is_settled) => {
                    failures = 0;
                    if is_settled {
                        let _ = timeout(POLL, self.tenure.roster_is_stale.notified()).await;
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "the roster could not be read or amended, and is tried again");
                    failures = failures.saturating_add(1);
                    sleep(store_backoff(failures).min(POLL)).await;
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Returns whether there was nothing to amend.
    async fn take_turn(&mut self) -> Result<bool, Error> {
        let (tenure, member) = (self.tenure, self.peers.company.member());
        let census = tenure.term.resources.monitor.census(self.cluster).await?;
        if census.has_expired(member) || !census.roster.members.contains_key(&member) {
            tenure.end(Error::Standby);
            return Ok(true);
        }
        self.show(&census);
        self.adopt(&census.roster).await?;
        let Some(next) = census.roster.amended_by(member, self.standing(), |other| census.has_expired(other))
        else {
            return Ok(true);
        };
        for (_, gone) in census.roster.members.iter().filter(|(id, _)| !next.members.contains_key(id)) {
            tracing::warn!(node = gone.name, "a node's lease has run out, and others take its shards");
        }
        self.cluster.amend(census.roster.version, next).await?;
        Ok(false)
    }

    fn show(&mut self, census: &Census) {
        telemetry::set_cluster(census, self.peers.company.member());
        *self.tenure.nodes.lock() = census.nodes();
        if std::mem::replace(&mut self.visits, census.visits) != census.visits {
            self.tenure.visited.notify_one();
        }
    }

    fn standing(&mut self) -> Standing {
        let term = &self.tenure.term;
        let phase = match term.stage() {
            _ if term.resources.surroundings.is_client() => NodePhase::Client,
            Stage::Serving => NodePhase::Serving,
            _ => NodePhase::Leaving,
        };
        self.former.retain(|holding| !holding.left_behind.is_empty());
        let drained =
            Vec::from_iter(self.held.values().filter(|holding| holding.is_drained.load(Ordering::Acquire)));
        let lingering =
            drained.iter().copied().chain(&self.former).filter(|holding| !holding.left_behind.is_empty());
        Standing {
            phase,
            lingering: lingering.map(|holding| holding.epoch).collect(),
            drained: drained.iter().map(|holding| holding.epoch).collect(),
            needs_owners: phase == NodePhase::Leaving && !term.activations.is_empty(),
        }
    }

    async fn adopt(&mut self, roster: &Roster) -> Result<(), Error> {
        let (tenure, company) = (self.tenure, &self.peers.company);
        if roster.version != company.roster().version {
            company.publish(roster.clone());
            self.peers.meet(roster);
            tenure
                .waits
                .lock()
                .extract_if(.., |(from, _), _| !roster.members.contains_key(from))
                .for_each(|(_, wait)| wait.cancel());
            tenure.look_again();
            company.ring();
        }
        let owned = BTreeMap::from_iter(roster.shards_of(company.member()));
        if !owned.values().eq(self.held.values().map(|holding| &holding.epoch)) {
            let resources = &tenure.term.resources;
            for factory in resources.catalog.factories() {
                factory.change_shards(&*resources.monitor.store, company).await?;
            }
            let given_up =
                self.held.extract_if(.., |shard, holding| owned.get(shard) != Some(&holding.epoch));
            self.former.extend(given_up.map(|(_, holding)| holding));
            telemetry::count_shards_taken(owned.len() - self.held.len());
            for (shard, epoch) in owned {
                self.held.entry(shard).or_insert_with(|| Holding::new(epoch));
            }
            tenure.term.holdings.set(self.held.clone());
            tenure.has_new_shards.notify_one();
            tenure.visited.notify_one();
            tenure.term.alarm.report(Timestamp::MIN);
            company.ring();
        }
        let kept = self.held.values().filter(|holding| holding.grip() == Grip::Held);
        tenure.move_out(kept.skip(roster.share_of(company.member())).cloned().collect());
        Ok(())
    }
}

impl Tenure {
    /// Has the addresses of these shards leave memory, after which the steward gives them up.
    pub(super) fn move_out(self: &Arc<Self>, shards: Vec<Arc<Holding>>) {
        if shards.is_empty() {
            return;
        }
        shards.iter().for_each(|holding| holding.loosen(Grip::Moving));
        self.ring_all();
        for holding in shards {
            let tenure = self.clone();
            self.spawn("the moving of a shard", Stage::Ended, async move {
                if timeout(MOVE_PATIENCE, holding.activations.wait()).await.is_err() {
                    holding.loosen(Grip::Overdue);
                    tenure.ring_all();
                    holding.activations.wait().await;
                }
                holding.is_drained.store(true, Ordering::Release);
                tenure.roster_is_stale.notify_one();
            });
        }
    }

    /// Leaves the roster, once each of the others knows that what it has asked and not heard of was not done.
    pub(super) async fn take_leave(&self, peers: &Peers, cluster: &dyn Cluster) {
        self.is_deaf.store(true, Ordering::SeqCst);
        self.term.activations.wait().await;
        let mut failures = 0_u32;
        loop {
            let roster = peers.company.roster();
            peers.tell_all(&Note::Farewell);
            peers.until_confirmed().await;
            // It fails if a node has joined meanwhile, which has yet to be told.
            let Some(next) = roster.without(|member, _| member == self.term.epoch) else { return };
            match cluster.amend(roster.version, next).await {
                Ok(true) => return,
                Ok(false) => self.roster_is_stale.notify_one(),
                Err(error) => tracing::debug!(%error, "the roster could not be left, and is tried again"),
            }
            failures = failures.saturating_add(1);
            sleep(store_backoff(failures)).await;
        }
    }
}
