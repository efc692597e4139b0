//! Everything about one address, whatever lives there.

use anyhow::{Result, bail};
use redrive::admin::{
    Action, ActionRecord, Admin, EntityDetail, Filter, KeyInfo, PendingMessage, PendingTimer, Place,
    ProjectionSummary, Repair, RunDetail, ThrottleInfo, ThrottleLimits,
};
use redrive::{Address, Codec, Error, Family, Payload, TimerInfo, Trigger};

use super::listing::{json_of, state_of_projection, state_of_timer};
use super::{Cell, Deed, Sheet, Table, Tabular, Tone, key, run, throttle, title_of_latest};
use crate::json::{self, Object};

/// How many of an entity's events are shown by default.
pub const EVENTS: usize = 100;
const MESSAGES: usize = 100;
const ACTIONS: usize = 20;
/// Each offer is checked by replaying the run. A key that is left out has an offer on its own page.
const KEYS_OFFERED: usize = 8;
/// The places travel in a link, which must not grow without bound. The next page offers the rest.
const PLACES_OFFERED: usize = 50;

enum Subject {
    Run(Box<RunDetail>),
    Entity(EntityDetail),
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
    actions: Vec<ActionRecord>,
}

async fn find(admin: &Admin, address: &Address, events: usize) -> Result<Subject, Error> {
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
            let mut throttles = admin.throttles().await?.into_iter();
            Ok(throttles.find(|throttle| throttle.address == *address).map(Subject::Throttle))
        }
        Family::Signal => {
            let first = admin.keys(&filter, None, 1).await?.pop();
            Ok(first.filter(|key| key.address == *address).map(Subject::Key))
        }
        _ => admin.entity(address, events).await.map(|entity| Some(Subject::Entity(entity))),
    };
    match found {
        Err(Error::NotFound { .. }) => Ok(Subject::Unborn),
        found => Ok(found?.unwrap_or(Subject::Unborn)),
    }
}

impl Detail {
    pub async fn load(admin: &Admin, address: &Address, events: usize) -> Result<Self> {
        let subject = find(admin, address, events).await?;
        let (timers, messages) =
            (admin.timers_of(address).await?, admin.messages_to(address, MESSAGES).await?);
        if matches!(subject, Subject::Unborn) && messages.is_empty() && timers.is_empty() {
            bail!("{address} does not exist; check the type and the id, and that it was not removed");
        }
        // A run's own history has its actions.
        let wanted = if address.kind().family() == Family::Saga { 0 } else { ACTIONS };
        let actions = admin.actions(Some(address), wanted).await?;
        Ok(Self { address: address.clone(), subject, timers, messages, actions })
    }

    /// The actions that would be accepted now. A signal among them has no value yet.
    pub async fn offers(&self, admin: &Admin) -> Vec<Deed> {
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
            Subject::Entity(entity) if !entity.deleted => vec![Action::Erase],
            Subject::Timer(timer) => vec![toggle(timer.paused), Action::Cancel],
            Subject::Projection(ProjectionSummary { progress, .. }) => {
                let retry = (progress.failures > 0).then_some(Action::Retry);
                retry.into_iter().chain([toggle(progress.paused), Action::Rebuild]).collect()
            }
            Subject::Throttle(throttle) => {
                let clear =
                    (throttle.overrides != ThrottleLimits::default()).then_some(Action::ClearOverride);
                std::iter::once(toggle(throttle.paused)).chain(clear).collect()
            }
            Subject::Key(key) => {
                let retry = key.problem.is_some().then_some(Action::Retry);
                retry.into_iter().chain([signal(key.address.kind().name()), Action::Forget]).collect()
            }
            Subject::Entity(_) | Subject::Unborn => Vec::new(),
        };
        let mut offers = Vec::new();
        for action in candidates {
            if admin.check(&self.address, &action).await.is_ok() {
                offers.push((self.address.clone(), action));
            }
        }
        offers
    }

    /// The places that an offer to retry or skip is for.
    pub async fn places_to_mend(&self, admin: &Admin) -> Vec<Place> {
        let rehearsed = admin.repair(&self.address, &Repair::retry().dry_run()).await;
        rehearsed.into_iter().flat_map(|repaired| repaired.touched).take(PLACES_OFFERED).collect()
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = Sheet {
            kind: Cell::new(format!("{} {}", self.address.kind().family(), self.address.kind().name())),
            title: Cell::new(self.address.id()),
            ..Sheet::default()
        };
        match &self.subject {
            Subject::Run(detail) => run::fill(&mut sheet, detail),
            Subject::Entity(entity) => fill_entity(&mut sheet, entity),
            Subject::Timer(timer) => {
                sheet.badge = state_of_timer(timer);
                sheet.problem = timer.warning.as_ref().map(|warning| Cell::new(warning).toned(Tone::Warning));
                sheet.facts = vec![
                    ("schedule", Cell::new(&timer.schedule)),
                    ("next", Cell::moment(timer.next)),
                    ("target", Cell::address(&timer.target)),
                ];
            }
            Subject::Projection(projection) => {
                sheet.badge = state_of_projection(projection);
                sheet.problem =
                    projection.progress.error.as_ref().map(|error| Cell::new(error).toned(Tone::Bad));
                sheet.facts = vec![
                    ("offset", Cell::new(projection.progress.offset)),
                    ("failures in a row", Cell::new(projection.progress.failures)),
                    ("updated", Cell::moment(projection.updated)),
                ];
            }
            Subject::Throttle(info) => throttle::fill(&mut sheet, info),
            Subject::Key(info) => key::fill(&mut sheet, info),
            Subject::Unborn if self.address.kind().family() == Family::Signal => {
                sheet.badge = Cell::state("empty", Tone::Quiet);
            }
            Subject::Unborn => sheet.badge = Cell::state("nothing stored yet", Tone::Quiet),
        }
        sheet.tables.extend([
            Table::of("Timers", &self.timers),
            Table::of("Messages waiting", &self.messages),
            Table::of("Actions", &self.actions),
        ]);
        sheet
    }

    pub fn json(&self) -> Object {
        let object = match &self.subject {
            Subject::Run(detail) => run::json(detail),
            Subject::Entity(entity) => entity_json(entity),
            Subject::Timer(timer) => timer.json(),
            Subject::Projection(projection) => projection.json(),
            Subject::Throttle(info) => throttle::json(info),
            Subject::Key(info) => key::json(info),
            Subject::Unborn => Object::at(&self.address),
        };
        let object = object.with("timers", json_of(&self.timers)).with("messages", json_of(&self.messages));
        if matches!(self.subject, Subject::Run(_)) {
            object
        } else {
            object.with("actions", json_of(&self.actions))
        }
    }
}

fn fill_entity(sheet: &mut Sheet, entity: &EntityDetail) {
    let (summary, sourced) = (&entity.summary, entity.summary.address.kind().family() == Family::Entity);
    if entity.deleted {
        sheet.badge = Cell::state("deleted", Tone::Quiet);
    }
    sheet.facts = vec![
        (if sourced { "sequence" } else { "revision" }, Cell::new(summary.sequence)),
        ("started", Cell::moment(summary.started)),
        ("updated", Cell::moment(summary.updated)),
    ];
    if sourced {
        sheet.tables.push(Table::of(title_of_latest("Events", entity.earlier_events), &entity.events));
    } else if let Some(latest) = entity.events.last().filter(|_| !entity.deleted) {
        sheet.add_value("Value", &latest.data.payload);
    }
    if let Some((sequence, state)) = &entity.snapshot {
        sheet.add_value(format!("Snapshot at event {sequence}"), state);
    }
}

fn entity_json(entity: &EntityDetail) -> Object {
    let snapshot = entity.snapshot.as_ref().map(|(sequence, state)| {
        Object::default().with("sequence", sequence).with("state", json::payload(state))
    });
    entity
        .summary
        .json()
        .with("deleted", entity.deleted)
        .with("events", json_of(&entity.events))
        .with("earlier_events", entity.earlier_events)
        .with("snapshot", snapshot)
}
