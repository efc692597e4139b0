//! Repairing one run, or all that pass a filter.

use futures::future::join_all;
use redrive_core::host::Link;
use redrive_core::message::Instruction;
use redrive_core::rows::{self, Space};
use redrive_core::wire;

use super::{Admin, Filter, Repair, RepairStatus, Repaired, Source};
use crate::{Address, Error, Family};

/// How often a repair is worked out anew for a run that changes under it.
const TRIES: u32 = 8;
/// Enough to fill a commit.
const RUNS_AT_ONCE: usize = 256;

impl Admin {
    /// Makes a repair to one run, and says what it did. It is on disk, and in the run's history, when this returns.
    ///
    /// With no engine to reach (see [`health`](Self::health)), it is checked as far as it can be without the
    /// application's code, and stored. If the engine that finds it refuses it, [`actions`](Self::actions) says why.
    pub async fn repair(&self, run: &Address, repair: &Repair) -> Result<Repaired, Error> {
        repair.check()?;
        if run.kind().family() != Family::Saga {
            return Err(Error::refused(run, "only a run can be repaired"));
        }
        let mut tries = 1;
        loop {
            let store = self.reader().await?;
            let head = store.head(run).await?;
            match self.try_repair(run, repair).await {
                Err(Error::Conflict { .. }) if tries < TRIES => tries += 1,
                // A run that restarted meanwhile only seems to have lost events.
                Err(Error::Recovery { .. }) if tries < TRIES && store.head(run).await? != head => tries += 1,
                repaired => return repaired,
            }
        }
    }

    /// Makes a repair to each run that passes `filter`, and tells `report` what came of each. It holds only a few
    /// in memory, and ends early only if the store or the engine fails.
    ///
    /// It is safe to repeat. Unless the repair has a [key](Repair::once), a run passes over one that has the same
    /// words and the same reason as one that it has had in this way. So to make it again, give another reason.
    /// The log of actions gets [one entry](Self::in_bulk).
    pub async fn repair_all(
        &self,
        filter: &Filter,
        repair: &Repair,
        mut report: impl FnMut(&Address, Result<Repaired, Error>) + Send,
    ) -> Result<(), Error> {
        repair.check()?;
        let bulk = self.in_bulk(filter).await?;
        let (repair, filter, mut after) = (repair.clone().repeatable(), filter.clone().by_address(), None);
        loop {
            let runs = self.runs(&filter, after.as_ref(), RUNS_AT_ONCE).await?;
            let results = join_all(runs.iter().map(|run| bulk.repair(&run.address, &repair))).await;
            let mut outage = None;
            for (run, result) in runs.iter().zip(results) {
                match result {
                    Err(error) if error.is_outage() && !is_damage(&error) => outage = Some(error),
                    result => report(&run.address, result),
                }
            }
            outage.map_or(Ok(()), Err)?;
            let Some(last) = runs.last() else { return Ok(()) };
            after = Some(last.address.clone());
        }
    }

    async fn try_repair(&self, run: &Address, repair: &Repair) -> Result<Repaired, Error> {
        let (store, once) = (self.reader().await?, repair.once_key());
        if let Some(key) = &once
            && store.row(&rows::owned(Space::Once, run).text(key)).await?.is_some()
        {
            let mut needless = Repaired::default();
            needless.status = RepairStatus::Needless;
            needless.notes.push(
                "it has had this repair already; to make it again, give another reason or key".to_owned(),
            );
            return Ok(needless);
        }
        if let Some(action) = repair.as_action() {
            self.check_pauses(run, &action).await?;
        }
        let instruction = repair.instruction(&*store, run).await?;
        let is_dry_run = repair.is_dry_run();
        // Release 1 has no repairs, but one that does no more than a plain action can go as that.
        if let Err(too_old) = self.check_format(run, &instruction.action).await {
            let mut repaired = redrive_saga::rehearse(&*store, None, run, &instruction).await?;
            match (repair.as_action(), too_old) {
                (Some(_), _) if is_dry_run => {}
                (Some(action), _) => {
                    self.act(run, action, instruction.reason.as_deref()).await?;
                    let is_stored = matches!(self.source, Source::Store(_));
                    repaired.status = if is_stored { RepairStatus::Stored } else { RepairStatus::Done };
                }
                (None, Error::Refused { reason, .. }) if is_dry_run => {
                    repaired.notes.push(format!("it cannot be done yet: {reason}"));
                }
                (None, too_old) => return Err(too_old),
            }
            return Ok(repaired);
        }
        let to_give = |instruction| if is_dry_run { instruction } else { self.as_part(instruction) };
        match &self.source {
            Source::Engine(link) => give(link, run, to_give(instruction), once, is_dry_run).await,
            Source::Socket(client) => client.repair(run, to_give(instruction), once, is_dry_run).await,
            Source::Store(store) => {
                let mut repaired = redrive_saga::rehearse(&**store, None, run, &instruction).await?;
                if !self.messages_to(run, 1).await?.is_empty() {
                    repaired
                        .unchecked
                        .push("what the messages and actions that wait for it do first".to_owned());
                }
                // What looks needless without the application's code may not be.
                if !is_dry_run
                    && (repaired.status != RepairStatus::Needless || !repaired.unchecked.is_empty())
                {
                    super::actions::leave(&**store, run, to_give(instruction), once).await?;
                    repaired.status = RepairStatus::Stored;
                }
                Ok(repaired)
            }
        }
    }
}

fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Store(crate::StoreError::Damaged { .. }))
}

/// Has the engine behind `link` make or rehearse a repair.
pub(super) async fn give(
    link: &Link,
    run: &Address,
    instruction: Instruction,
    once: Option<String>,
    is_dry_run: bool,
) -> Result<Repaired, Error> {
    let node = link.node().await?;
    if is_dry_run {
        let with_code = Some(&*node).filter(|node| !node.surroundings().is_client());
        return redrive_saga::rehearse(node.reader(), with_code, run, &instruction).await;
    }
    Ok(wire::decode(&node.instruction_with_report(run, instruction, once).await?, "the answer to a repair")?)
}
