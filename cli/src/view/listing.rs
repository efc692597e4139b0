//! Each sort of thing that is listed: how it is fetched, and its row and its JSON.

use std::mem::discriminant;

use redrive::admin::{
    Action, ActionRecord, Activity, Admin, EntitySummary, Filter, PendingMessage, PendingTimer, RunSummary,
};
use redrive::store::Event;
use redrive::{Error, Family};

use super::{Cell, Count, Offer, Seen, Tone, Wish};
use crate::json::{self, Object};
use crate::select::Facets;

const PAGE: usize = 1000;

/// What makes a row of a table, or a line of JSON.
pub trait Tabular {
    const COLUMNS: &[&str];
    /// Whether actions are aimed at it.
    const IS_TARGET: bool = false;

    fn cells(&self) -> Vec<Cell>;

    fn json(&self) -> Object;

    /// The actions that belong beside it.
    fn offers(&self) -> Vec<Offer> {
        Vec::new()
    }
}

/// What is listed under a filter, in pages.
pub trait Listed: Tabular + Clone + Send + Sync {
    const PLURAL: &str;
    /// The console's page that lists it.
    const PAGE: &str = Self::PLURAL;
    /// Those whose types it is listed by.
    const FAMILIES: &[Family];
    const FACETS: Facets;
    /// What the console offers to do to all that pass a filter.
    const IN_BULK: &[Wish] = &[];

    fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Self>, Error>> + Send;

    /// Where each is costly to read, the count stops at a page.
    fn count(admin: &Admin, filter: &Filter) -> impl Future<Output = Result<Count, Error>> + Send {
        async {
            let found = Self::page(admin, filter, None, PAGE + 1).await?.len();
            Ok(Count { number: found.min(PAGE) as u64, is_partial: found > PAGE || admin.is_cut_short() })
        }
    }

    /// Its part in a bulk action, if it has one.
    fn part_in(&self, bulk: &Wish) -> Option<Offer> {
        let sort = |wish: &Wish| if let Wish::Act(action) = wish { Some(discriminant(action)) } else { None };
        let offers = self.offers().into_iter();
        offers
            .filter(|offer| !matches!(offer.seen, Seen::Pending(_)))
            .find(|offer| sort(&offer.wish) == sort(bulk))
    }
}

/// The pages of one listing.
pub struct Pages<'a, T> {
    admin: &'a Admin,
    filter: &'a Filter,
    last: Option<T>,
    left: usize,
}

impl<'a, T: Listed> Pages<'a, T> {
    pub fn new(admin: &'a Admin, filter: &'a Filter, limit: usize) -> Self {
        Self { admin, filter, last: None, left: limit }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<T>>, Error> {
        let limit = self.left.min(PAGE);
        if limit == 0 {
            return Ok(None);
        }
        let page = T::page(self.admin, self.filter, self.last.as_ref(), limit).await?;
        self.left = if page.len() < limit { 0 } else { self.left - limit };
        self.last = page.last().cloned();
        Ok(Some(page))
    }

    pub async fn all(mut self) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        while let Some(page) = self.next().await? {
            all.extend(page);
        }
        Ok(all)
    }
}

impl Tabular for RunSummary {
    const COLUMNS: &[&str] = &["Type", "Id", "Status", "Started", "Updated", "Problem"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::type_of(&self.address),
            Cell::id(&self.address),
            Cell::status_of_run(self.status, self.paused),
            Cell::relative(self.started),
            Cell::relative(self.updated),
            Cell::brief(self.problem.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.address)
            .with("status", self.status)
            .with("paused", self.paused)
            .with("problem", &self.problem)
            .with("started", self.started)
            .with("updated", self.updated)
    }
}

impl Listed for RunSummary {
    const PLURAL: &str = "runs";
    const FAMILIES: &[Family] = &[Family::Saga];
    const FACETS: Facets = Facets::ALL;
    const IN_BULK: &[Wish] = &[
        Wish::Act(Action::Retry),
        Wish::Act(Action::Skip),
        Wish::Act(Action::Pause),
        Wish::Act(Action::Resume),
        Wish::Act(Action::Interrupt),
        Wish::Amend,
        Wish::Rewind,
        Wish::Migrate,
        Wish::Act(Action::Cancel),
        Wish::Act(Action::Forget),
    ];

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.runs(filter, after.map(|run| &run.address), limit).await
    }

    async fn count(admin: &Admin, filter: &Filter) -> Result<Count, Error> {
        Ok(Count::by(admin, admin.count_runs(filter).await?.values().sum()))
    }

    fn part_in(&self, bulk: &Wish) -> Option<Offer> {
        Some(Offer { address: self.address.clone(), wish: bulk.clone(), seen: Seen::Nothing })
    }
}

impl Tabular for EntitySummary {
    const COLUMNS: &[&str] = &["Type", "Id", "Family", "Sequence", "Started", "Updated"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::type_of(&self.address),
            Cell::id(&self.address),
            Cell::new(self.address.kind().family()),
            Cell::new(self.sequence),
            Cell::relative(self.started),
            Cell::relative(self.updated),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.address)
            .with("sequence", self.sequence)
            .with("started", self.started)
            .with("updated", self.updated)
    }
}

impl Listed for EntitySummary {
    const PLURAL: &str = "entities";
    const FAMILIES: &[Family] = &[Family::Entity, Family::State, Family::Record];
    const FACETS: Facets = Facets { newest_first: true, ..Facets::AGE };

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.entities(filter, after.map(|entity| &entity.address), limit).await
    }

    async fn count(admin: &Admin, filter: &Filter) -> Result<Count, Error> {
        Ok(Count::by(admin, admin.count_entities(filter).await?.values().sum()))
    }
}

impl Tabular for PendingTimer {
    const COLUMNS: &[&str] = &["Type", "Id", "Timer", "Due", "Command", "Error"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::type_of(&self.owner),
            Cell::id(&self.owner),
            Cell::new(&self.name),
            Cell::relative(self.due),
            Cell::payload(self.payload.as_ref()),
            Cell::brief(self.error.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.owner)
            .with("name", &self.name)
            .with("due", self.due)
            .with("payload", self.payload.as_ref().map(json::payload))
            .with("failures", self.failures)
            .with("error", &self.error)
    }

    fn offers(&self) -> Vec<Offer> {
        // A key sets its timer by itself, and an operator has no call to touch it.
        if self.owner.kind().family() == Family::Signal {
            return Vec::new();
        }
        // A run's timer is a part of its plan, so it can only be cut short.
        let cancel =
            (self.owner.kind().family() != Family::Saga).then(|| Action::CancelTimer(self.name.clone()));
        let actions = std::iter::once(Action::FireTimer(self.name.clone())).chain(cancel);
        actions.map(|action| Offer::new(&self.owner, action, Seen::Due(self.due))).collect()
    }
}

impl Listed for PendingTimer {
    const PLURAL: &str = "timers";
    const FAMILIES: &[Family] = &[Family::Saga, Family::Entity, Family::State, Family::Timer, Family::Signal];
    const IN_BULK: &[Wish] =
        &[Wish::Act(Action::FireTimer(String::new())), Wish::Act(Action::CancelTimer(String::new()))];
    const FACETS: Facets = Facets { terms: true, ..Facets::NONE };

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.timers(filter, after, limit).await
    }

    async fn count(admin: &Admin, filter: &Filter) -> Result<Count, Error> {
        Ok(Count::by(admin, admin.count_timers(filter).await?))
    }
}

impl Tabular for PendingMessage {
    const COLUMNS: &[&str] =
        &["Type", "Id", "Number", "State", "Subject", "Sent", "From", "Failures", "Value", "Error"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::type_of(&self.to),
            Cell::id(&self.to),
            Cell::new(self.number),
            match (self.parked, self.failures) {
                (true, _) => Cell::state("parked", Tone::Bad),
                (false, 0) => Cell::state("waiting", Tone::Busy),
                (false, _) => Cell::state("failing", Tone::Warning),
            },
            Cell::new(&self.subject),
            Cell::relative(self.sent),
            self.from.as_ref().map_or(Cell::new("outside").toned(Tone::Quiet), Cell::address),
            Cell::new(self.failures),
            Cell::payload(self.payload.as_ref()),
            Cell::brief(self.error.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.to)
            .with("number", self.number)
            .with("from", self.from.as_ref().map(Object::at))
            .with("sent", self.sent)
            .with("subject", &self.subject)
            .with("payload", self.payload.as_ref().map(json::payload))
            .with("failures", self.failures)
            .with("parked", self.parked)
            .with("error", &self.error)
    }

    fn offers(&self) -> Vec<Offer> {
        if let Some(action) = &self.action
            && self.is_pending_action()
        {
            return vec![Offer::new(
                &self.to,
                Action::DiscardMessage(self.number),
                Seen::Pending(action.to_string()),
            )];
        }
        let actions = [Action::RetryMessage(self.number), Action::DiscardMessage(self.number)];
        actions
            .into_iter()
            .filter(|_| self.failures > 0)
            .map(|action| Offer::new(&self.to, action, Seen::Nothing))
            .collect()
    }
}

impl Listed for PendingMessage {
    const PLURAL: &str = "messages";
    const FAMILIES: &[Family] = Family::ALL;
    const IN_BULK: &[Wish] = &[Wish::Act(Action::RetryMessage(0)), Wish::Act(Action::DiscardMessage(0))];
    const FACETS: Facets = Facets { terms: true, ..Facets::AGE };

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.messages(filter, after, limit).await
    }

    async fn count(admin: &Admin, filter: &Filter) -> Result<Count, Error> {
        Ok(Count::by(admin, admin.count_messages(filter).await?))
    }
}

impl Tabular for ActionRecord {
    const COLUMNS: &[&str] = &["Time", "Type", "Id", "Action", "Reason", "Refusal"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::instant(self.time),
            Cell::type_of(&self.address),
            if self.address.id().is_empty() {
                Cell::new("(many)").toned(Tone::Quiet)
            } else {
                Cell::id(&self.address)
            },
            Cell::new(&self.action),
            Cell::brief(self.reason.as_deref()),
            Cell::brief(self.refusal.as_deref()).toned(Tone::Bad),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.address)
            .with("time", self.time)
            .with("action", &self.action)
            .with("reason", &self.reason)
            .with("refusal", &self.refusal)
    }
}

impl Tabular for Activity {
    const COLUMNS: &[&str] = &["Time", "Type", "Id", "Event", "Node", "Detail"];

    fn cells(&self) -> Vec<Cell> {
        let of_run = self.address.kind().family() == Family::Saga;
        vec![
            Cell::instant(self.time),
            Cell::type_of(&self.address),
            Cell::id(&self.address),
            if of_run { super::run::event(&self.event) } else { Cell::new(&self.event) },
            Cell::brief(self.node.as_deref()),
            Cell::brief(self.detail.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.address)
            .with("time", self.time)
            .with("event", &self.event)
            .with("node", &self.node)
            .with("detail", &self.detail)
    }
}

impl Tabular for Event {
    const COLUMNS: &[&str] = &["Number", "Time", "Event", "Tags", "Value"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::new(self.sequence),
            Cell::instant(self.time),
            Cell::new(&self.data.name),
            Cell::new(self.data.tags.join(", ")),
            Cell::payload(Some(&self.data.payload)),
        ]
    }

    fn json(&self) -> Object {
        Object::default()
            .with("sequence", self.sequence)
            .with("offset", self.offset)
            .with("time", self.time)
            .with("name", &self.data.name)
            .with("version", self.data.payload.version())
            .with("payload", json::payload(&self.data.payload))
            .with("tags", &self.data.tags)
            .with("metadata", &self.data.metadata)
    }
}

pub(super) fn json_of<T: Tabular>(items: &[T]) -> Vec<Object> {
    items.iter().map(T::json).collect()
}
