//! Acting, checking an action beforehand, and the record of those that were taken.

use std::time::SystemTime;

use redrive_core::host::Link;
use redrive_core::message::{Audited, Body, EncodedMessage, Instruction, StoredMessage};
use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, KeyRange, Reader, Row, RowChange, Store, Write, format_of};
use redrive_core::wire;

use super::{Action, Admin, PendingMessage, Source};
use crate::{Address, Error, Family, Headers, StoreError, Timestamp};

/// An action that an engine has carried out, or found it could not after it had been left for it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ActionRecord {
    /// When.
    pub time: Timestamp,
    /// What it was aimed at. For a [bulk action](Admin::in_bulk) the id is empty, and so is the type's name unless
    /// the filter had one.
    pub address: Address,
    /// The action, in words.
    pub action: String,
    /// The operator's reason.
    pub reason: Option<String>,
    /// Why it had no effect, if it had none.
    pub refusal: Option<String>,
}

impl Admin {
    /// Carries out `action`, and records it with `reason`. It is on disk when this returns.
    ///
    /// With no engine to reach (see [`health`](Self::health)), it is [checked](Self::check) and
    /// stored, and takes effect when an engine finds it. While none runs, it is one of the
    /// [messages](Self::messages), and [`Action::DiscardMessage`] withdraws it at once.
    pub async fn act(&self, address: &Address, action: Action, reason: Option<&str>) -> Result<(), Error> {
        self.check_format(address, &action).await?;
        self.check_pauses(address, &action).await?;
        let instruction = self.as_part(Instruction { action, reason: reason.map(str::to_owned) });
        match &self.source {
            Source::Engine(link) => give(link, address, instruction).await,
            Source::Socket(client) => client.instruction(address, instruction).await,
            Source::Store(store) => {
                // An engine that takes the store after this fences a withdrawal.
                let epoch = self.reader().await?.position().await?.epoch;
                if let Some(stored) = self.to_withdraw(address, instruction.action.plain()).await? {
                    return withdraw(&**store, epoch, stored, instruction.reason).await;
                }
                self.check(address, instruction.action.plain()).await?;
                leave(&**store, address, instruction, None).await
            }
        }
    }

    /// Fails if `action` would be refused now, and changes nothing. Only an engine can tell
    /// whether a signal's value fits its type.
    pub async fn check(&self, address: &Address, action: &Action) -> Result<(), Error> {
        use Action::{
            Cancel, CancelTimer, DiscardMessage, Erase, FireTimer, Pause, Rebuild, Resume, Retry,
            RetryMessage,
        };
        self.check_format(address, action).await?;
        self.check_pauses(address, action).await?;
        if self.to_withdraw(address, action).await?.is_some() {
            return Ok(());
        }
        let store = &*self.reader().await?;
        match (address.kind().family(), action) {
            (_, RetryMessage(number)) => check_failing(store, address, *number).await,
            (_, DiscardMessage(number)) => match check_failing(store, address, *number).await {
                Err(Error::Store(StoreError::Damaged { .. })) => Ok(()),
                checked => checked,
            },
            (Family::Timer, FireTimer(_) | Cancel | CancelTimer(_) | Pause | Resume) => {
                redrive_timers::check_action(store, address, action.clone()).await
            }
            (_, FireTimer(name)) | (Family::Entity | Family::State, CancelTimer(name)) => {
                let timer = store.row(&rows::owned(Space::Timer, address).text(name)).await?;
                let gone = || Error::refused(address, format!("it has no timer {name:?}; it may have fired"));
                timer.map(drop).ok_or_else(gone)
            }
            (Family::Throttle, _) => redrive_saga::check_throttle_action(store, address, action).await,
            (Family::Signal, _) => redrive_saga::check_key_action(store, address, action).await,
            (Family::Saga, _) => {
                redrive_saga::check_instruction(
                    store,
                    address,
                    Instruction { action: action.clone(), reason: None },
                )
                .await
            }
            (Family::Projection, Pause | Resume | Retry | Rebuild)
            | (Family::Entity | Family::State | Family::Record, Erase) => {
                store.head(address).await?.map(drop).ok_or_else(|| Error::not_found(address))
            }
            (family, _) => {
                Err(Error::refused(address, format!("`{action}` is not an action on any {family}")))
            }
        }
    }

    /// The stored action that `action` takes back, if that is what it does.
    async fn to_withdraw(&self, address: &Address, action: &Action) -> Result<Option<PendingMessage>, Error> {
        let (Source::Store(store), Action::DiscardMessage(number)) = (&self.source, action) else {
            return Ok(None);
        };
        // A store that has no leases cannot say whether an engine runs.
        if !self.has_locked_file && store.cluster().is_none() {
            return Ok(None);
        }
        // In this order, since an engine could otherwise carry the action out and stop between the two.
        let has_engine = self.has_engine().await?;
        let key = Vec::from(rows::owned(Space::Inbox, address).number(*number));
        let row = match self.reader().await?.row(&key).await {
            Err(StoreError::Damaged { .. }) => None,
            value => value?.map(|value| Row { key, value }),
        };
        match row.and_then(|row| PendingMessage::decode(&row).ok()).filter(PendingMessage::is_pending_action)
        {
            Some(_) if has_engine => Err(too_late(address)),
            stored => Ok(stored),
        }
    }

    /// Release 1 could not read an action, or an address, that came with format 2.
    pub(super) async fn check_format(&self, address: &Address, action: &Action) -> Result<(), Error> {
        let is_new = matches!(address.kind().family(), Family::Throttle | Family::Signal)
            || matches!(
                action,
                Action::Override(_)
                    | Action::ClearOverride
                    | Action::KeyedSignal { .. }
                    | Action::Interrupt
                    | Action::Repair(..)
            );
        if is_new && format_of(&*self.reader().await?).await? < 2 {
            let reason = format!(
                "the store has format 1, which has no place for `{action}` here; run the application on this \
                 release first, which upgrades the store"
            );
            return Err(Error::refused(address, reason));
        }
        Ok(())
    }

    /// Refuses an action on a run that a pause would hold up. Whatever else goes wrong in looking is
    /// left for the action itself to report.
    pub(super) async fn check_pauses(&self, address: &Address, action: &Action) -> Result<(), Error> {
        if address.kind().family() == Family::Saga
            && let Ok(store) = self.reader().await
            && let Err(refusal @ Error::Refused { .. }) =
                redrive_saga::check_pauses(&*store, address, action).await
        {
            return Err(refusal);
        }
        Ok(())
    }

    /// The last `limit` actions, on `address` or on anything, the latest first.
    pub async fn actions(&self, address: Option<&Address>, limit: usize) -> Result<Vec<ActionRecord>, Error> {
        let (store, mut records) = (self.reader().await?, Vec::new());
        let mut rows = Scan::rows_backwards(&*store, KeyRange::prefix(&rows::key(Space::Audit)));
        while records.len() < limit
            && let Some(row) = rows.next().await?
        {
            let Audited { time, address: target, action, reason, refusal } =
                wire::decode(&row.value, "the record of an action")?;
            if address.is_none_or(|address| *address == target) {
                records.push(ActionRecord { time, address: target, action, reason, refusal });
            }
        }
        Ok(records)
    }
}

/// Has the engine behind `link` carry out `instruction`.
pub(super) async fn give(link: &Link, address: &Address, instruction: Instruction) -> Result<(), Error> {
    link.node().await?.instruction(address, instruction).await
}

/// Leaves `instruction` in the store, for the engine that is active or the next that opens it.
pub(super) async fn leave(
    store: &dyn Store,
    address: &Address,
    instruction: Instruction,
    once: Option<String>,
) -> Result<(), Error> {
    let message =
        EncodedMessage { once, ..EncodedMessage::new(address.clone(), Body::Instruction(instruction)) };
    let write = Write::rows(vec![rows::post(None, SystemTime::now().into(), message, Headers::new())]);
    let verdicts = store.commit(Epoch::VISITOR, vec![write]).await.map_err(Error::OutcomeUnknown)?;
    Ok(verdicts.into_iter().collect::<Result<(), _>>()?)
}

fn too_late(address: &Address) -> Error {
    Error::refused(
        address,
        "it is too late to withdraw the action, since an engine is running and carries it out",
    )
}

async fn withdraw(
    store: &dyn Store,
    epoch: Epoch,
    stored: PendingMessage,
    reason: Option<String>,
) -> Result<(), Error> {
    let (address, words) = (stored.to, stored.action.map(|action| action.to_string()).unwrap_or_default());
    let entry = Audited {
        time: SystemTime::now().into(),
        address: address.clone(),
        action: format!("withdraw: {words}"),
        reason,
        refusal: None,
    };
    let write = Write::rows(vec![
        RowChange::Delete(rows::owned(Space::Inbox, &address).number(stored.number).into()),
        RowChange::Append(rows::key(Space::Audit).into(), wire::encode(&entry)),
    ]);
    match store.commit(epoch, vec![write]).await {
        Ok(verdicts) => Ok(verdicts.into_iter().collect::<Result<(), _>>()?),
        Err(StoreError::Fenced) => Err(too_late(&address)),
        Err(cause) => Err(Error::OutcomeUnknown(cause)),
    }
}

async fn check_failing(store: &dyn Reader, address: &Address, number: u64) -> Result<(), Error> {
    let row = store.row(&rows::owned(Space::Inbox, address).number(number)).await?;
    let stored = row.map(|row| StoredMessage::decode(&row)).transpose()?;
    stored.and_then(|stored| stored.trouble).map(drop).ok_or_else(|| {
        Error::refused(address, format!("it has no failing message {number}; it may have been handled"))
    })
}
