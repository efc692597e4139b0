//! Listing the messages that their targets have not handled.

use redrive_core::message::{Body, StoredMessage};
use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{KeyRange, Reader, Row};
use redrive_core::wire;

use super::{Admin, Filter};
use crate::{Address, Error, Family, Payload, Timestamp};

/// A message in its target's inbox.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The value that it carries.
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
        let StoredMessage { from, sent, message, trouble } = wire::decode(&row.value, "a message")?;
        Ok(Self {
            to,
            number: rest.number()?,
            from,
            sent,
            subject: match &message.body {
                Body::Command(_) => "command".to_owned(),
                Body::Start { .. } => "start".to_owned(),
                Body::Signal(name, _) => format!("signal {name:?}"),
                Body::KeyedSignal { name, key, .. } => format!("signal {name:?} with key {key:?}"),
                Body::Answer(..) => "answer".to_owned(),
                Body::Instruction(instruction) => format!("operator: {}", instruction.action),
                Body::Internal(_) if message.to.kind().family() == Family::Signal => "from a run".to_owned(),
                Body::Internal(_) => "from its parent, its child or a signal's key".to_owned(),
            },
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
                payload: None,
                failures: 1,
                error: Some(damage.to_string()),
                parked: true,
            })
        })
    }

    async fn passes(&self, store: &dyn Reader, filter: &Filter) -> Result<bool, Error> {
        Ok(filter.admits_owner(&self.to)
            && filter.admits_health(self.failures > 0)
            && filter.admits_age(self.sent, self.sent)
            && filter.admits_terms(store, &self.to).await?)
    }
}

impl Admin {
    /// Up to `limit` messages that pass `filter`, by target and number, after the message `after`.
    pub async fn messages(
        &self,
        filter: &Filter,
        after: Option<&PendingMessage>,
        limit: usize,
    ) -> Result<Vec<PendingMessage>, Error> {
        let mut range = KeyRange::prefix(&rows::key(Space::Inbox));
        if let Some(after) = after {
            range = range.after(&rows::owned(Space::Inbox, &after.to).number(after.number));
        }
        self.messages_in(range, filter, limit).await
    }

    /// How many messages pass `filter`.
    pub async fn count_messages(&self, filter: &Filter) -> Result<u64, Error> {
        let (store, mut count) = (self.reader().await?, 0);
        filter.indexed_kinds(&*store).await?;
        let mut rows = Scan::rows(&*store, KeyRange::prefix(&rows::key(Space::Inbox)));
        while let Some(row) = rows.next().await? {
            count += u64::from(PendingMessage::of(&row)?.passes(&*store, filter).await?);
        }
        Ok(count)
    }

    /// The first `limit` messages that wait for `target`.
    pub async fn messages_to(&self, target: &Address, limit: usize) -> Result<Vec<PendingMessage>, Error> {
        self.messages_in(rows::all_owned(Space::Inbox, target), &Filter::default(), limit).await
    }

    async fn messages_in(
        &self,
        range: KeyRange,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<PendingMessage>, Error> {
        let (store, mut messages) = (self.reader().await?, Vec::new());
        filter.indexed_kinds(&*store).await?;
        let mut rows = Scan::rows(&*store, range);
        while messages.len() < limit
            && let Some(row) = rows.next().await?
        {
            let message = PendingMessage::of(&row)?;
            if message.passes(&*store, filter).await? {
                messages.push(message);
            }
        }
        Ok(messages)
    }
}
