//! A signal's key as an operator sees it.

use redrive_core::host::{HeadNote, replay};
use redrive_core::message::Action;
use redrive_core::store::{Head, Reader};
use redrive_core::{Address, Error, Payload, Timestamp, wire};

use crate::machine::KeyState;
use crate::stored::key::KeySummary;

/// How many values, and how many runs, a [`KeyInfo`] holds at most.
const MOST_SHOWN: usize = 100;

/// A key at which signals wait to be claimed, or runs wait for a signal.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct KeyInfo {
    /// Its type is the signal's name, and its id is the key.
    pub address: Address,
    /// How many values are unclaimed.
    pub unclaimed: usize,
    /// The oldest 100 of them, each with when it came.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub values: Vec<(Timestamp, Payload)>,
    /// The first 100 runs that wait for a value.
    pub waiting: Vec<Address>,
    /// Why it needs attention, if it does.
    pub problem: Option<String>,
}

async fn load(store: &dyn Reader, address: &Address, head: Option<&Head>) -> Result<KeyState, Error> {
    let mut state = KeyState::default();
    if let Some(head) = head {
        replay(store, address, head, &mut state).await?;
    }
    Ok(state)
}

/// Reads the key that has `head`, unless it has neither values nor claims.
pub async fn inspect_key(
    store: &dyn Reader,
    address: &Address,
    head: &Head,
) -> Result<Option<KeyInfo>, Error> {
    let detail = HeadNote::of(head)?.detail;
    if detail.is_empty() {
        return Ok(None);
    }
    let KeySummary { problem } = wire::decode(&detail, "a key's summary")?;
    let state = load(store, address, Some(head)).await?;
    Ok(Some(KeyInfo {
        address: address.clone(),
        unclaimed: state.values.len(),
        values: state.values.iter().take(MOST_SHOWN).map(|kept| (kept.time, kept.value.clone())).collect(),
        waiting: state.claimants().take(MOST_SHOWN).map(|claimant| claimant.run.clone()).collect(),
        problem,
    }))
}

pub(crate) fn check_action(state: &KeyState, address: &Address, action: &Action) -> Result<(), Error> {
    let refuse = |reason| Err(Error::refused(address, reason));
    match action {
        Action::Signal { name, .. } if name == address.kind().name() => Ok(()),
        Action::Signal { name, .. } => refuse(format!("it is not a key of signal {name:?}")),
        Action::Forget | Action::Retry if state.values.is_empty() => {
            refuse("it has no unclaimed value; one may just have been claimed".to_owned())
        }
        Action::Forget | Action::Retry => Ok(()),
        other => refuse(format!("`{other}` is not an action on a signal's key")),
    }
}

/// Fails as the key at `address` would if it were given `action` now. It changes nothing.
pub async fn check_key_action(store: &dyn Reader, address: &Address, action: &Action) -> Result<(), Error> {
    check_action(&load(store, address, store.head(address).await?.as_ref()).await?, address, action)
}
