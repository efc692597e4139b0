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
use crate::stored::rollout::Rollout;

/// Enough to fill a commit, and few enough that callers do not queue behind them.
const RUNS_AT_ONCE: usize = 256;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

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
