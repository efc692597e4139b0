//! Listing the messages that their targets have not handled.

use redrive_core::message::{Body, StoredMessage};
use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{KeyRange, Order, Reader, Row};

use super::{Action, Admin, Filter};
use crate::{Address, Error, Family, Kind, Payload, Timestamp};

/// A message in its target's inbox.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct PendingMessage {
    /// Its target.
    pub to: Address,
    /// The number by which an [`Action`](super::Action) names it.
    pub number: u64,
    /// Its sender, unless that was outside the engine.
    pub from: Option<Address>,
    /// When it was sent.
    pub sent: Timestamp,
    /// What it is, in a few words, such as `command` or `operator: retry`.
    pub subject: String,
    /// The operator's action that it is, which was stored for an engine to carry out.
    pub action: Option<Action>,
    /// The value that it carries.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub payload: Option<Payload>,
    /// How many times in a row its delivery has failed.
    pub failures: u32,
    /// The last of those failures.
    pub error: Option<String>,
    /// Whether the engine has given up, until an operator retries it or the next `open`.
    pub parked: bool,
}

impl PendingMessage {
    pub(super) fn decode(row: &Row) -> Result<Self, Error> {
        let (to, mut rest) = rows::owner_of(&row.key)?;
        let StoredMessage { from, sent, message, trouble, .. } = StoredMessage::decode(&row.value)?;
        Ok(Self {
            to,
            number: rest.number()?,
            sent,
            subject: match &message.body {
                Body::Command(_) => "command".to_owned(),
                Body::Start { .. } => "start".to_owned(),
                Body::Signal(name, _) => format!("signal {name:?}"),
                Body::KeyedSignal { name, key, .. } => format!("signal {name:?} with key {key:?}"),
                Body::Sealed(_) => "sealed".to_owned(),
                Body::Answer(..) => "answer".to_owned(),
                Body::Instruction(instruction) => format!("operator: {}", instruction.action),
                Body::Internal(_) if message.to.kind().family() != Family::Saga => "from a run".to_owned(),
                Body::Internal(_) => "from its parent, its child, a throttle or a signal's key".to_owned(),
            },
            action: match &message.body {
                Body::Instruction(instruction) if from.is_none() => Some(instruction.action.plain().clone()),
                _ => None,
            },
            from,
            payload: message.body.payload().cloned(),
            failures: trouble.as_ref().map_or(0, |trouble| trouble.failures),
            parked: trouble.as_ref().is_some_and(|trouble| trouble.parked_by.is_some()),
            error: trouble.map(|trouble| trouble.error),
        })
    }

    /// Like [`decode`](Self::decode), but a message that is damaged shows as parked, so that an
    /// operator finds it and can discard it.
    fn of(row: &Row) -> Result<Self, Error> {
        Self::decode(row).or_else(|damage| {
            let (to, mut rest) = rows::owner_of(&row.key)?;
            Ok(Self {
                to,
                number: rest.number()?,
                from: None,
                sent: Timestamp::default(),
                subject: "damaged".to_owned(),
                action: None,
                payload: None,
                failures: 1,
                error: Some(damage.to_string()),
                parked: true,
            })
        })
    }

    #[doc(hidden)]
    pub fn is_pending_action(&self) -> bool {
        self.action.is_some() && self.failures == 0
    }

    async fn passes(&self, store: &dyn Reader, filter: &Filter) -> Result<bool, Error> {
        Ok(filter.admits_owner(&self.to)
            && filter.admits_health(self.failures > 0)
            && filter.admits_age(self.sent, self.sent)
            && filter.admits_terms(store, &self.to).await?)
    }
}

/// The inboxes of the ids of `kind` that begin with `prefix`.
pub(super) fn inboxes(kind: &Kind, prefix: &str) -> KeyRange {
    KeyRange::prefix(&rows::key(Space::Inbox).kind(kind).text_prefix(prefix))
}

/// The types for which messages wait. It costs one read for each, since it jumps from one to the next.
pub(super) async fn recipient_kinds(store: &dyn Reader) -> Result<Vec<Kind>, Error> {
    let (mut kinds, mut range) = (Vec::new(), KeyRange::prefix(&rows::key(Space::Inbox)));
    while let Some(row) = store.rows(range.clone(), Order::Ascending, 1).await?.items.pop() {
        let kind = rows::owner_of(&row.key)?.0.kind().clone();
        range.start = inboxes(&kind, "").end;
        kinds.push(kind);
    }
    Ok(kinds)
}

/// The inboxes that can hold a message that passes `filter`.
async fn inboxes_for(store: &dyn Reader, filter: &Filter) -> Result<Vec<KeyRange>, Error> {
    filter.indexed_kinds(store).await?;
    let kinds = recipient_kinds(store).await?;
    Ok(kinds
        .iter()
        .filter(|kind| filter.admits_kind(kind))
        .map(|kind| inboxes(kind, filter.prefix()))
        .collect())
}

async fn gather(
    store: &dyn Reader,
    ranges: Vec<KeyRange>,
    filter: &Filter,
    limit: usize,
) -> Result<Vec<PendingMessage>, Error> {
    let mut messages = Vec::new();
    for range in ranges {
        let mut rows = Scan::rows(store, range);
        while messages.len() < limit
            && let Some(row) = rows.next().await?
        {
            let message = PendingMessage::of(&row)?;
            if message.passes(store, filter).await? {
                messages.push(message);
            }
        }
    }
    Ok(messages)
}

impl Admin {
    /// Up to `limit` messages that pass `filter`, by target and number, after the message `after`.
    pub async fn messages(
        &self,
        filter: &Filter,
        after: Option<&PendingMessage>,
        limit: usize,
    ) -> Result<Vec<PendingMessage>, Error> {
        let store = &*self.reader().await?;
        let last =
            after.map(|after| rows::owned(Space::Inbox, &after.to).number(after.number)).unwrap_or_default();
        let ranges = inboxes_for(store, filter).await?.into_iter().map(|range| range.after(&last)).collect();
        gather(store, ranges, filter, limit).await
    }

    /// How many messages pass `filter`.
    pub async fn count_messages(&self, filter: &Filter) -> Result<u64, Error> {
        let (store, mut count) = (self.reader().await?, 0);
        for range in inboxes_for(&*store, filter).await? {
            let mut rows = Scan::rows(&*store, range);
            while let Some(row) = rows.next().await? {
                count += u64::from(PendingMessage::of(&row)?.passes(&*store, filter).await?);
            }
        }
        Ok(count)
    }

    /// For the command: the actions on `target` that wait for an engine, among the last messages of its inbox.
    #[doc(hidden)]
    pub async fn pending_actions(&self, target: &Address) -> Result<Vec<PendingMessage>, Error> {
        const LAST: usize = 100;
        let rows = Scan::rows_backwards(&*self.reader().await?, rows::all_owned(Space::Inbox, target))
            .take(LAST)
            .await?;
        let messages = rows.iter().rev().filter_map(|row| PendingMessage::decode(row).ok());
        Ok(messages.filter(PendingMessage::is_pending_action).collect())
    }

    /// The first `limit` messages that wait for `target`.
    pub async fn messages_to(&self, target: &Address, limit: usize) -> Result<Vec<PendingMessage>, Error> {
        gather(&*self.reader().await?, vec![rows::all_owned(Space::Inbox, target)], &Filter::default(), limit)
            .await
    }
}
