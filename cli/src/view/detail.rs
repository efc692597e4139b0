//! Everything about one address, whatever lives there.

use std::fmt;

use anyhow::Result;
use redrive::admin::{
    Action, ActionRecord, Admin, Filter, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary, Repair,
    RunDetail, ThrottleInfo, ThrottleLimits,
};
use redrive::{Address, Codec, Error, Family, Payload, TimerInfo, Trigger};

use super::entity::Entity;
use super::listing::json_of;
use super::offer::{PLACES_OFFERED, places_below};
use super::{
    Cell, Depth, Offer, Seen, Sheet, Table, Tabular, Tone, Wish, key, link, projection, run, schedule,
    throttle,
};
use crate::json::Object;
use crate::select::qualified;

const MESSAGES: usize = 100;
const ACTIONS: usize = 20;
/// Each offer is checked by replaying the run. A key that is left out has an offer on its own page.
const KEYS_OFFERED: usize = 8;
const TIMERS: usize = 100;

enum Subject {
    Run(Box<RunDetail>),
    Entity(Entity),
    Timer(TimerInfo),
    Projection(ProjectionSummary),
    Throttle(ThrottleInfo),
    Key(KeyInfo),
    /// Nothing is stored yet, but messages wait.
    Unborn,
}

pub struct Detail {
    address: Address,
    subject: Subject,
    timers: Vec<PendingTimer>,
    messages: Vec<PendingMessage>,
    pending: Vec<PendingMessage>,
    actions: Vec<ActionRecord>,
}

/// Nothing is stored at an address.
#[derive(Debug)]
pub struct Absent {
    address: Address,
    /// An id that differs only in letter case, and does exist.
    near: Option<String>,
}

impl Absent {
    async fn at(admin: &Admin, address: &Address) -> Result<Self, Error> {
        let mut near = None;
        for id in admin.other_spellings(address.id()).await? {
            if !matches!(find(admin, &address.kind().address(&id), 0, None).await?, Subject::Unborn) {
                near = Some(id);
            }
        }
        Ok(Self { address: address.clone(), near })
    }
}

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} does not exist; ", self.address)?;
        match &self.near {
            Some(id) => write!(f, "did you mean {id:?}?"),
            None => f.write_str("check the type and the id, and that it was not removed"),
        }
    }
}

impl std::error::Error for Absent {}

/// A sheet with only the heading of `address`, in which no word comes twice.
pub fn heading_of(address: &Address) -> Sheet {
    let (family, name) = (address.kind().family(), address.kind().name());
    let is_said = name == family.as_str() || family == Family::Projection;
    let kind = if is_said { family.to_string() } else { format!("{family} {name}") };
    Sheet { kind: Cell::new(kind), title: Cell::new(address.id()), ..Sheet::default() }
}

async fn find(
    admin: &Admin,
    address: &Address,
    events: usize,
    before: Option<u64>,
) -> Result<Subject, Error> {
    // Of the ids that begin with this one, it sorts first.
    let filter = Filter::default().type_name(address.kind().name()).id_prefix(address.id());
    let found = match address.kind().family() {
        Family::Saga => admin.run(address).await.map(|run| Some(Subject::Run(Box::new(run)))),
        Family::Timer => {
            let first = admin.named_timers(&filter, None, 1).await?.pop();
            Ok(first.filter(|timer| timer.name == address.id()).map(Subject::Timer))
        }
        Family::Projection => {
            let first = admin.projections(&filter, None, 1).await?.pop();
            Ok(first.filter(|projection| projection.address == *address).map(Subject::Projection))
        }
        Family::Throttle => {
            let mut throttles = admin.glance().throttles().await?.into_iter();
            Ok(throttles.find(|throttle| throttle.address == *address).map(Subject::Throttle))
        }
        Family::Signal => {
            let first = admin.keys(&filter, None, 1).await?.pop();
            Ok(first.filter(|key| key.address == *address).map(Subject::Key))
        }
        _ => Entity::load(admin, address, events, before).await.map(|entity| Some(Subject::Entity(entity))),
    };
    match found {
        Err(Error::NotFound { .. }) => Ok(Subject::Unborn),
        found => Ok(found?.unwrap_or(Subject::Unborn)),
    }
}

impl Detail {
    /// Of an entity's events it has the last `events`, of those `before` a number.
    pub async fn load(
        admin: &Admin,
        address: &Address,
        events: usize,
        before: Option<u64>,
        depth: Depth,
    ) -> Result<Self> {
        let subject = find(admin, address, events, before).await?;
        let (timers, messages) =
            (depth.of(admin).timers_of(address).await?, admin.messages_to(address, MESSAGES).await?);
        if matches!(subject, Subject::Unborn) && messages.is_empty() && timers.is_empty() {
            return Err(Absent::at(admin, address).await?.into());
        }
        let actions = admin.glance().actions(Some(address), ACTIONS).await?;
        let pending = admin.pending_actions(address).await?;
        Ok(Self { address: address.clone(), subject, timers, messages, pending, actions })
    }

    /// The actions that would be accepted now. A signal among them has no value yet.
    pub async fn offers(&self, admin: &Admin) -> Vec<Offer> {
        let toggle = |paused| if paused { Action::Resume } else { Action::Pause };
        let no_value = || Payload::new(Codec::Json, 1, b"null".to_vec());
        let signal = |name: &str| Action::Signal { name: name.to_owned(), payload: no_value() };
        let candidates = match &self.subject {
            Subject::Run(run) => {
                let keyed =
                    run::awaited(run, Family::Signal).take(KEYS_OFFERED).map(|key| Action::KeyedSignal {
                        name: key.kind().name().to_owned(),
                        key: key.id().to_owned(),
                        payload: no_value(),
                    });
                let goes_forward = matches!(run.trigger, None | Some(Trigger::Rewind));
                let cancel = (goes_forward || run.paused).then_some(Action::Cancel);
                [Action::Retry, Action::Skip]
                    .into_iter()
                    .chain(run.signals.iter().map(|name| signal(name)))
                    .chain(keyed)
                    .chain([toggle(run.paused), Action::Interrupt, Action::Forget])
                    .chain(cancel)
                    .collect()
            }
            Subject::Entity(entity) if !entity.stored.deleted => vec![Action::Erase],
            Subject::Timer(timer) => vec![toggle(timer.paused), Action::Cancel],
            Subject::Projection(ProjectionSummary { progress, .. }) => {
                let retry = (progress.failures > 0).then_some(Action::Retry);
                retry.into_iter().chain([toggle(progress.paused), Action::Rebuild]).collect()
            }
            Subject::Throttle(throttle) => {
                let clear =
                    (throttle.overrides != ThrottleLimits::default()).then_some(Action::ClearOverride);
                [toggle(throttle.paused), Action::Override(throttle.limits)]
                    .into_iter()
                    .chain(clear)
                    .collect()
            }
            Subject::Key(key) => {
                let retry = key.problem.is_some().then_some(Action::Retry);
                retry.into_iter().chain([signal(key.address.kind().name()), Action::Forget]).collect()
            }
            Subject::Entity(_) | Subject::Unborn => Vec::new(),
        };
        let mut offers = Vec::new();
        for action in candidates {
            // Whether an override is accepted depends on the limits that have yet to be typed.
            if matches!(action, Action::Override(_)) || admin.check(&self.address, &action).await.is_ok() {
                let seen = self.seen(admin, &action).await;
                offers.push(Offer::new(&self.address, action, seen));
            }
        }
        if let Subject::Run(run) = &self.subject {
            let amend = (!run.status.is_finished() && run.data.codec() == Codec::Json).then_some(Wish::Amend);
            let repairs = amend.into_iter().chain([Wish::Rewind, Wish::Migrate]);
            offers.extend(repairs.map(|wish| Offer {
                address: self.address.clone(),
                wish,
                seen: Seen::Nothing,
            }));
        }
        offers
    }

    async fn seen(&self, admin: &Admin, action: &Action) -> Seen {
        match (&self.subject, action) {
            (Subject::Run(_), Action::Retry | Action::Skip) => {
                let rehearsed = admin.repair(&self.address, &Repair::retry().dry_run()).await;
                let places = Vec::from_iter(
                    rehearsed.into_iter().flat_map(|repaired| repaired.touched).take(PLACES_OFFERED),
                );
                let below = places_below(admin, &places).await;
                Seen::Places(places, below)
            }
            (Subject::Key(key), Action::Forget) => {
                key.values.first().map_or(Seen::Nothing, |(came, _)| Seen::Oldest(*came))
            }
            (Subject::Projection(ProjectionSummary { is_view: Some(true), .. }), _) => Seen::View,
            _ => Seen::Nothing,
        }
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = heading_of(&self.address);
        match &self.subject {
            Subject::Run(detail) => run::fill(&mut sheet, detail),
            Subject::Entity(entity) => entity.fill(&mut sheet),
            Subject::Timer(timer) => schedule::fill(&mut sheet, timer),
            Subject::Projection(summary) => projection::fill(&mut sheet, summary),
            Subject::Throttle(info) => throttle::fill(&mut sheet, info),
            Subject::Key(info) => key::fill(&mut sheet, info),
            Subject::Unborn if self.address.kind().family() == Family::Signal => {
                sheet.badge = Cell::state("empty", Tone::Quiet);
            }
            Subject::Unborn => sheet.badge = Cell::state("nothing stored yet", Tone::Quiet),
        }
        let is_pending =
            |message: &PendingMessage| self.pending.iter().any(|pending| pending.number == message.number);
        let messages = Vec::from_iter(self.messages.iter().filter(|message| !is_pending(message)).cloned());
        let timers = match self.timers.get(..TIMERS) {
            Some(first) if self.timers.len() > TIMERS => Table::of(
                format!("Timers (the first {TIMERS})"),
                first,
            )
            .with_more([(
                "List them",
                link("timers", &[("type", &qualified(self.address.kind())), ("prefix", self.address.id())]),
            )]),
            _ => Table::of("Timers", &self.timers),
        };
        let was_refused = self.actions.first().is_some_and(|latest| latest.refusal.is_some());
        sheet.tables.extend([
            Table { is_urgent: true, ..Table::of("Actions that wait for an engine", &self.pending) },
            timers,
            Table::of("Messages waiting", &messages),
            Table { is_urgent: was_refused, ..Table::of("Actions", &self.actions) },
        ]);
        sheet
    }

    pub fn json(&self) -> Object {
        let object = match &self.subject {
            Subject::Run(detail) => run::json(detail),
            Subject::Entity(entity) => entity.json(),
            Subject::Timer(timer) => schedule::json(timer),
            Subject::Projection(projection) => projection.json(),
            Subject::Throttle(info) => throttle::json(info),
            Subject::Key(info) => key::json(info),
            Subject::Unborn => Object::at(&self.address),
        };
        object
            .with("timers", json_of(&self.timers))
            .with("messages", json_of(&self.messages))
            .with("actions", json_of(&self.actions))
    }
}
