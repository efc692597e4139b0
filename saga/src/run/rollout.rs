//! Giving each stored run of a type a turn after a deploy, in which it updates its terms, migrates,
//! and sets the timer that forgets it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use redrive_core::expiry::check_outage;
use redrive_core::host::{HeadNote, Link, Node};
use redrive_core::query::id_range;
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, Head, Write};
use redrive_core::{Error, Kind};

use crate::Summary;
use crate::run::driver::calls::Continue;
use crate::run::preparation::Preparation;
use crate::run::sagas::Runtimes;
use crate::stored::rollout::Rollout;
use crate::stored::shape::StoredShape;

/// Enough to fill a commit, and few enough that callers do not queue behind them.
const RUNS_AT_ONCE: usize = 256;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A node that joins stores its goal anew, which may be just after a roller has reached it. So the leader looks again.
const LEADER_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Roller {
    pub(crate) kind: Kind,
    pub(crate) rollout: Rollout,
    pub(crate) epoch: Epoch,
}

impl Roller {
    /// Ends when every run has had its turn. Its progress is stored, so a later tenure goes on from there.
    pub(crate) async fn run(mut self, link: Link) {
        let Ok(node) = link.node().await else { return };
        while let Some(after) = self.rollout.after.clone() {
            if let Err(error) = self.next_page(&node, &after).await {
                tracing::warn!(saga = self.kind.name(), %error, "bringing runs up to date failed, and is tried again");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    fn needs_a_turn(&self, head: &Head) -> bool {
        let Rollout { goal, is_indexing, is_retiming, .. } = &self.rollout;
        if *is_indexing {
            return true;
        }
        if Summary::status(head).is_finished() {
            let has_timer = || HeadNote::of(head).is_ok_and(|note| note.has_timers);
            return *is_retiming && (goal.forget_after.is_some() || has_timer());
        }
        Summary::of(head).is_ok_and(|run| goal.shape.is_some_and(|shape| shape != run.shape))
    }

    async fn next_page(&mut self, node: &Arc<Node>, after: &str) -> Result<(), Error> {
        let on_damage = |damage| node.note_damage(format_args!("the runs of {}", self.kind), damage);
        let range = id_range(&self.kind, "", Some(after));
        let heads =
            Scan::heads(node.reader(), range, None).passing_damage(&on_damage).take(RUNS_AT_ONCE).await?;
        let due = heads.iter().filter(|(_, head)| self.needs_a_turn(head));
        let turns = join_all(due.map(|(run, _)| node.call_stored(run, Continue))).await;
        let has_progress = !turns.is_empty();
        // A run that cannot be recovered catches up when it can be.
        check_outage(turns)?;
        let next = match heads.last() {
            Some((last, _)) => Rollout { after: Some(last.id().to_owned()), ..self.rollout.clone() },
            None => self.rollout.clone().done(),
        };
        if has_progress || next.after.is_none() {
            let write = Write::rows(vec![next.save(self.kind.name())]);
            node.store().commit(self.epoch, vec![write]).await?.into_iter().collect::<Result<(), _>>()?;
        }
        self.rollout = next;
        tokio::task::yield_now().await;
        Ok(())
    }
}

/// In a cluster, one node does for all what an engine that is alone does when it opens: it blocks the runs that
/// lack their code, and rolls the build out. That waits until every node has the same build.
pub(crate) async fn lead(link: Link, runtimes: Arc<Runtimes>) {
    let Ok(node) = link.node().await else { return };
    let Some(company) = node.company() else { return };
    let duty = async |epoch| {
        let mut is_settled = false;
        loop {
            let done = async {
                if !is_settled {
                    settle_cluster(&node, &runtimes, epoch).await?;
                    is_settled = true;
                }
                roll_out(&node, &link, &runtimes, epoch).await
            };
            if let Err(error) = done.await {
                tracing::warn!(%error, "bringing runs up to date failed, and is tried again");
            }
            tokio::time::sleep(LEADER_PAUSE).await;
        }
    };
    company.lead(|roster| !roster.is_mixed(), duty).await;
}

async fn settle_cluster(node: &Node, runtimes: &Runtimes, epoch: Epoch) -> Result<(), Error> {
    let (store, mut preparation) = (node.reader(), Preparation::default());
    let queues = runtimes.read()[""].queues.clone();
    preparation.changes = queues.settle_declarations(store).await?;
    for (name, shapes) in StoredShape::load(store, None).await? {
        let Some(runtime) = runtimes.read().get(&name).cloned() else { continue };
        preparation.find_unfit(store, &runtime, &shapes).await?;
    }
    preparation.commit(node.store(), epoch).await?;
    for runs in preparation.to_block.chunks(RUNS_AT_ONCE) {
        check_outage(join_all(runs.iter().map(|run| node.call_stored(run, Continue))).await)?;
    }
    Ok(())
}

async fn roll_out(node: &Node, link: &Link, runtimes: &Runtimes, epoch: Epoch) -> Result<(), Error> {
    let (runtimes, mut preparation) =
        (Vec::from_iter(runtimes.read().values().cloned()), Preparation::default());
    for runtime in runtimes {
        preparation.plan_rollout(node.reader(), epoch, &runtime).await?;
    }
    preparation.commit(node.store(), epoch).await?;
    join_all(preparation.rollers.into_iter().map(|roller| roller.run(link.clone()))).await;
    Ok(())
}
