//! Choosing what to list, and walking the heads that are chosen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use redrive_core::query::id_range;

use redrive_core::store::{Head, Key, KeyRange, Marks, Reader};
use redrive_saga::{Search, Summary, has_term};

use super::Admin;
use super::marked::Marked;
use super::messages::recipient_kinds;
use crate::{Address, Error, Family, Kind, Status, Timestamp};

/// What to list or count. The default lets everything pass, and each method narrows it.
///
/// A timer or a message is matched by the type, id and terms of its owner, and a message's age counts
/// from when it was sent. A timer has no age.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    family: Option<Family>,
    type_name: Option<String>,
    id_prefix: String,
    status: Option<Status>,
    unfinished: bool,
    attention: bool,
    started_before: Option<Timestamp>,
    started_after: Option<Timestamp>,
    updated_before: Option<Timestamp>,
    terms: Vec<(String, String)>,
    newest_first: bool,
}

impl Filter {
    /// Only types of this family, which tells apart two that share a `NAME`.
    pub fn family(self, family: Family) -> Self {
        Self { family: Some(family), ..self }
    }

    /// Only the type with this `NAME`.
    pub fn type_name(self, name: impl Into<String>) -> Self {
        Self { type_name: Some(name.into()), ..self }
    }

    /// Only ids that begin so.
    pub fn id_prefix(self, prefix: impl Into<String>) -> Self {
        Self { id_prefix: prefix.into(), ..self }
    }

    /// Of runs, only those with this status.
    pub fn status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Of runs, only those that are neither completed nor compensated.
    pub fn unfinished(self) -> Self {
        Self { unfinished: true, ..self }
    }

    /// Only runs that are stuck, blocked or keep failing, timers and messages that fail, and named
    /// timers that have a [`warning`](crate::TimerInfo::warning).
    pub fn needing_attention(self) -> Self {
        Self { attention: true, ..self }
    }

    /// Only what began before this instant.
    pub fn started_before(self, instant: impl Into<Timestamp>) -> Self {
        Self { started_before: Some(instant.into()), ..self }
    }

    /// Only what began at or after this instant.
    pub fn started_after(self, instant: impl Into<Timestamp>) -> Self {
        Self { started_after: Some(instant.into()), ..self }
    }

    /// Only what last changed before this instant.
    pub fn updated_before(self, instant: impl Into<Timestamp>) -> Self {
        Self { updated_before: Some(instant.into()), ..self }
    }

    /// Only runs that have `term` in their type's [index](crate::SagaOptions::index) of this name. Called
    /// again, it narrows further. A listing fails while a new index is still being built.
    pub fn having(mut self, index: impl Into<String>, term: impl ToString) -> Self {
        self.terms.push((index.into(), term.to_string()));
        self
    }

    /// Lists runs and entities by when they began, the latest first. Each page then reads the head of
    /// everything that passes the filter, so narrow that where there are many.
    pub fn newest_first(self) -> Self {
        Self { newest_first: true, ..self }
    }

    /// The name of its type, which is empty for any, and what else it asks for.
    pub(super) fn in_words(&self) -> (String, String) {
        let mut parts = Vec::new();
        parts.extend(self.status.map(|status| status.to_string()));
        parts.extend(self.unfinished.then(|| "unfinished".to_owned()));
        parts.extend(self.attention.then(|| "needing attention".to_owned()));
        parts.extend((!self.id_prefix.is_empty()).then(|| format!("id begins with {:?}", self.id_prefix)));
        parts.extend(self.terms.iter().map(|(index, term)| format!("{index} is {term:?}")));
        parts.extend(self.started_before.map(|time| format!("started before {time}")));
        parts.extend(self.started_after.map(|time| format!("started after {time}")));
        parts.extend(self.updated_before.map(|time| format!("idle since {time}")));
        let words = if parts.is_empty() { "all".to_owned() } else { parts.join(", ") };
        (self.type_name.clone().unwrap_or_default(), words)
    }

    pub(super) fn by_address(self) -> Self {
        Self { newest_first: false, ..self }
    }

    /// Whether nothing that began before `instant` passes.
    pub(super) fn begins_after(&self, instant: Timestamp) -> bool {
        self.started_after.is_some_and(|bound| bound > instant)
    }

    pub(super) fn prefix(&self) -> &str {
        &self.id_prefix
    }

    /// Whether `owner` has every term that is asked for.
    pub(super) async fn admits_terms(&self, store: &dyn Reader, owner: &Address) -> Result<bool, Error> {
        for (index, term) in &self.terms {
            if owner.kind().family() != Family::Saga || !has_term(store, owner, index, term).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The types that have every index that is asked for. It fails if none has, or if one is not built.
    pub(super) async fn indexed_kinds(&self, store: &dyn Reader) -> Result<Vec<Kind>, Error> {
        let mut kinds =
            if self.terms.is_empty() { Vec::new() } else { redrive_saga::saga_kinds(store).await? };
        kinds.retain(|kind| self.admits_kind(kind));
        for (index, term) in &self.terms {
            let mut having = Vec::new();
            for kind in kinds {
                if Search::new(store, &kind, index, term, "", None).await?.is_some() {
                    having.push(kind);
                }
            }
            if having.is_empty() {
                let types =
                    self.type_name.as_ref().map_or("every saga".to_owned(), |name| format!("type {name:?}"));
                return Err(Search::no_index(index, types));
            }
            kinds = having;
        }
        Ok(kinds)
    }

    pub(super) fn admits_head(&self, address: &Address, head: &Head) -> bool {
        self.admits_age(head.created, head.updated)
            && (address.kind().family() != Family::Saga || self.admits_status(head))
            && self.admits_health(head.marks.contains(Marks::ATTENTION))
            && !head.marks.contains(Marks::DELETED)
    }

    fn admits_status(&self, run: &Head) -> bool {
        self.status.is_none_or(|wanted| Summary::is_listed(run, wanted))
            && !(self.unfinished && Summary::status(run).is_finished())
    }

    pub(super) fn admits_kind(&self, kind: &Kind) -> bool {
        self.family.is_none_or(|family| family == kind.family())
            && self.type_name.as_ref().is_none_or(|name| name == kind.name())
    }

    pub(super) fn admits_owner(&self, owner: &Address) -> bool {
        self.admits_kind(owner.kind()) && owner.id().starts_with(&self.id_prefix)
    }

    pub(super) fn admits_health(&self, troubled: bool) -> bool {
        troubled || !self.attention
    }

    /// For the command, which picks from the whole list of throttles.
    #[doc(hidden)]
    pub fn admits_untroubled(&self, address: &Address) -> bool {
        self.admits_owner(address) && self.admits_health(false) && self.terms.is_empty()
    }

    pub(super) fn admits_age(&self, started: Timestamp, updated: Timestamp) -> bool {
        self.started_before.is_none_or(|bound| started < bound)
            && self.started_after.is_none_or(|bound| started >= bound)
            && self.updated_before.is_none_or(|bound| updated < bound)
    }

    /// The marks of which each head of `kind` that passes has one. `None` is had by all.
    fn marks(&self, kind: &Kind) -> Vec<Option<Marks>> {
        let unfinished = Status::ALL.iter().filter(|status| !status.is_finished());
        match self.status {
            _ if self.attention => vec![Some(Marks::ATTENTION)],
            _ if kind.family() != Family::Saga => vec![None],
            None if self.unfinished => unfinished.map(|status| Summary::mark(*status)).collect(),
            status => vec![status.and_then(Summary::mark)],
        }
    }

    /// Gives `visit` each head of `families` that passes, in address order, until it breaks.
    pub(super) async fn walk(
        &self,
        store: &dyn Reader,
        families: &[Family],
        after: Option<&Address>,
        mut visit: impl FnMut(Address, Head) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        if let Some((index, term)) = self.terms.first() {
            for kind in
                self.indexed_kinds(store).await?.iter().filter(|kind| families.contains(&kind.family()))
            {
                let after_id = match after {
                    Some(after) if after.kind() > kind => continue,
                    _ => after.filter(|after| after.kind() == kind).map(Address::id),
                };
                let Some(mut search) =
                    Search::new(store, kind, index, term, &self.id_prefix, after_id).await?
                else {
                    continue;
                };
                while let Some(address) = search.next().await? {
                    if let Some(head) = store.head(&address).await?
                        && self.admits_head(&address, &head)
                        && (self.terms.len() == 1 || self.admits_terms(store, &address).await?)
                        && visit(address, head)?.is_break()
                    {
                        return Ok(());
                    }
                }
            }
            return Ok(());
        }
        for kind in stream_kinds(store, families).await?.iter().filter(|kind| self.admits_kind(kind)) {
            let mut range = id_range(kind, &self.id_prefix, None);
            if let Some(after) = after {
                range = range.after(&Key::new().address(after));
            }
            let mut heads = Marked::new(store, &range, self.marks(kind)).await?;
            while let Some((address, head)) = heads.next().await? {
                if self.admits_head(&address, &head) && visit(address, head)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The `limit` newest heads that pass, of those that are listed after the one at `after`.
    async fn newest(
        &self,
        store: &dyn Reader,
        families: &[Family],
        after: Option<&Address>,
        limit: usize,
    ) -> Result<impl Iterator<Item = (Address, Head)>, Error> {
        let mut bound = None;
        if let Some(after) = after {
            let head = store.head(after).await?.ok_or_else(|| Error::not_found(after))?;
            bound = Some((Reverse(head.created), after.clone()));
        }
        let mut newest = BTreeMap::new();
        let keep = |address, head: Head| {
            let rank = (Reverse(head.created), address);
            if bound.as_ref().is_none_or(|bound| rank > *bound) {
                newest.insert(rank, head);
            }
            if newest.len() > limit {
                newest.pop_last();
            }
            Ok(ControlFlow::Continue(()))
        };
        self.walk(store, families, None, keep).await?;
        Ok(newest.into_iter().map(|((_, address), head)| (address, head)))
    }

    /// One page of the heads of `families` that pass, each turned into a `T`.
    pub(super) async fn page<T>(
        &self,
        store: &dyn Reader,
        families: &[Family],
        after: Option<&Address>,
        limit: usize,
        convert: impl Fn(Address, Head) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        if self.newest_first {
            let newest = self.newest(store, families, after, limit).await?;
            return newest.map(|(address, head)| convert(address, head)).collect();
        }
        let mut items = Vec::new();
        if limit > 0 {
            self.walk(store, families, after, |address, head| {
                items.push(convert(address, head)?);
                Ok(if items.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })
            .await?;
        }
        Ok(items)
    }
}

/// Costs one read per type, since it jumps from each to the next.
async fn stream_kinds(store: &dyn Reader, families: &[Family]) -> Result<Vec<Kind>, Error> {
    let mut kinds = Vec::new();
    for family in families {
        let mut range = KeyRange::prefix(&Key::new().family(*family));
        while let Some((address, _)) = store.heads(range.clone(), None, 1).await?.items.pop() {
            range.start = KeyRange::prefix(&Key::new().kind(address.kind())).end;
            kinds.push(address.kind().clone());
        }
    }
    Ok(kinds)
}

impl Admin {
    /// Every type that has something stored, or a message waiting.
    pub async fn types(&self) -> Result<Vec<Kind>, Error> {
        let store = self.reader().await?;
        let mut kinds = BTreeSet::from_iter(stream_kinds(&*store, Family::ALL).await?);
        kinds.extend(recipient_kinds(&*store).await?);
        Ok(kinds.into_iter().collect())
    }

    /// [`Filter::page`]. The newest of more than a glance reads are found in the log instead.
    pub(super) async fn page<T>(
        &self,
        filter: &Filter,
        families: &[Family],
        after: Option<&Address>,
        limit: usize,
        convert: impl Fn(Address, Head) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let Some(glance) = self.glance.as_ref().filter(|_| filter.newest_first && after.is_none()) else {
            return filter.page(&*self.reader().await?, families, after, limit, convert).await;
        };
        let attempt = self.glance();
        let store = attempt.reader().await?;
        let page = filter.page(&*store, families, None, limit, &convert).await?;
        if !attempt.is_cut_short() {
            return Ok(page);
        }
        let (newest, is_cut_short) = filter.newest_in_log(&*store, families, limit).await?;
        if is_cut_short {
            glance.cut_short();
        }
        newest.into_iter().map(|(address, head)| convert(address, head)).collect()
    }
}
