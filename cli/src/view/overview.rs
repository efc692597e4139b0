//! A whole store at a glance.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use redrive::admin::{
    Admin, Filter, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary, RunSummary, ThrottleInfo,
};
use redrive::{Error, Health, Kind, Role, Status, StoreError, TimerInfo};

use super::listing::json_of;
use super::{Cell, Listed, Sheet, Table, Tone};
use crate::json::Object;
use crate::place::Place;

/// How many of each sort that need attention are named.
const NAMED: usize = 10;
/// A key is counted by reading its journal, so the count stops here.
const KEYS_COUNTED: usize = 1000;

pub struct Overview {
    health: Option<Health>,
    /// What the engine has passed over, and what kept a listing from being read.
    damaged: BTreeSet<String>,
    runs: BTreeMap<(Kind, Status), u64>,
    entities: BTreeMap<Kind, u64>,
    timers: u64,
    messages: u64,
    /// One more than `KEYS_COUNTED` at most.
    keys: usize,
    paused_throttles: Vec<ThrottleInfo>,
    troubled_keys: Vec<KeyInfo>,
    troubled_runs: Vec<RunSummary>,
    troubled_messages: Vec<PendingMessage>,
    troubled_timers: Vec<PendingTimer>,
    troubled_schedules: Vec<TimerInfo>,
    troubled_projections: Vec<ProjectionSummary>,
}

/// Whether an engine was reached, and how it is.
pub fn engine_state(place: &Place, health: Option<&Health>) -> Cell {
    match (health, place) {
        (Some(health), _) if health.is_healthy() => Cell::state("engine running", Tone::Good),
        (Some(health), _) if health.role == Role::Active => Cell::state("engine is not serving", Tone::Bad),
        (Some(health), _) if health.role == Role::Opening => Cell::state("engine opening", Tone::Warning),
        (Some(_), _) => Cell::state("engine stopping", Tone::Warning),
        (None, Place::File(_)) => Cell::state("no engine running", Tone::Warning),
        (None, Place::Postgres(_)) => Cell::state("read directly", Tone::Quiet),
    }
}

fn troubled<T: Listed>(items: &[T]) -> Table {
    let which = if items.len() < NAMED { "" } else { " (the first)" };
    Table::of(format!("Needs attention: {}{which}", T::PLURAL), items)
}

/// One damaged row must not hide the rest of the overview.
fn unless_damaged<T: Default>(listing: Result<T, Error>, damaged: &mut BTreeSet<String>) -> Result<T, Error> {
    match listing {
        Err(Error::Store(StoreError::Damaged { detail })) => {
            damaged.insert(format!("a count or a list here is left out: {detail}"));
            Ok(T::default())
        }
        other => other,
    }
}

impl Overview {
    pub async fn load(admin: &Admin) -> Result<Self> {
        let (all, troubled) = (Filter::default(), Filter::default().needing_attention());
        let health = admin.health().await?;
        let mut damaged = health.iter().flat_map(|health| health.damaged.clone()).collect();
        let throttles = unless_damaged(admin.throttles().await, &mut damaged)?;
        Ok(Self {
            runs: unless_damaged(admin.count_runs(&all).await, &mut damaged)?,
            entities: unless_damaged(admin.count_entities(&all).await, &mut damaged)?,
            timers: unless_damaged(admin.count_timers(&all).await, &mut damaged)?,
            messages: unless_damaged(admin.count_messages(&all).await, &mut damaged)?,
            keys: unless_damaged(admin.keys(&all, None, KEYS_COUNTED + 1).await, &mut damaged)?.len(),
            paused_throttles: throttles.into_iter().filter(|throttle| throttle.paused).collect(),
            troubled_keys: unless_damaged(admin.keys(&troubled, None, NAMED).await, &mut damaged)?,
            troubled_runs: unless_damaged(admin.runs(&troubled, None, NAMED).await, &mut damaged)?,
            troubled_messages: unless_damaged(admin.messages(&troubled, None, NAMED).await, &mut damaged)?,
            troubled_timers: unless_damaged(admin.timers(&troubled, None, NAMED).await, &mut damaged)?,
            troubled_schedules: unless_damaged(
                admin.named_timers(&troubled, None, NAMED).await,
                &mut damaged,
            )?,
            troubled_projections: unless_damaged(
                admin.projections(&troubled, None, NAMED).await,
                &mut damaged,
            )?,
            health,
            damaged,
        })
    }

    pub fn total(&self, status: Status) -> u64 {
        self.runs.iter().filter(|((_, other), _)| *other == status).map(|(_, count)| count).sum()
    }

    fn problem(&self) -> Option<String> {
        self.health.as_ref()?.problem.as_ref().map(ToString::to_string)
    }

    fn runs_by_type(&self) -> Table {
        let statuses: Vec<_> = Status::ALL.iter().copied().filter(|status| self.total(*status) > 0).collect();
        let columns: Vec<_> =
            std::iter::once("Type").chain(statuses.iter().map(|status| status.as_str())).collect();
        let kinds: BTreeSet<_> = self.runs.keys().map(|(kind, _)| kind).collect();
        let rows = kinds.into_iter().map(|kind| {
            let counts = statuses.iter().map(|status| match self.runs.get(&(kind.clone(), *status)) {
                Some(count) => Cell::new(count).toned(Cell::status(*status).tone),
                None => Cell::new(0).toned(Tone::Quiet),
            });
            std::iter::once(Cell::new(kind.name())).chain(counts).collect()
        });
        Table::plain("Runs", &columns, rows)
    }

    pub fn sheet(&self, place: &Place) -> Sheet {
        let entities = self.entities.iter();
        let entities = entities
            .map(|(kind, count)| vec![Cell::new(kind.name()), Cell::new(kind.family()), Cell::new(count)]);
        let keys =
            if self.keys > KEYS_COUNTED { format!("over {KEYS_COUNTED}") } else { self.keys.to_string() };
        Sheet {
            title: Cell::new(place),
            badge: engine_state(place, self.health.as_ref()),
            problem: self.problem().map(|problem| Cell::new(problem).toned(Tone::Bad)),
            facts: vec![
                ("runs", Cell::new(self.runs.values().sum::<u64>())),
                ("entities", Cell::new(self.entities.values().sum::<u64>())),
                ("timers set", Cell::new(self.timers)),
                ("messages waiting", Cell::new(self.messages)),
                ("signals' keys", Cell::new(keys)),
            ],
            tables: vec![
                Table::plain(
                    "Needs attention: damage (run `redrive verify`)",
                    &["What"],
                    self.damaged.iter().map(|what| vec![Cell::new(what).toned(Tone::Bad)]),
                ),
                troubled(&self.troubled_runs),
                troubled(&self.troubled_keys),
                troubled(&self.troubled_messages),
                troubled(&self.troubled_timers),
                troubled(&self.troubled_schedules),
                troubled(&self.troubled_projections),
                Table::of("Paused throttles", &self.paused_throttles),
                self.runs_by_type(),
                Table::plain("Entities", &["Type", "Family", "Count"], entities),
            ],
            ..Sheet::default()
        }
    }

    pub fn json(&self) -> Object {
        let of_kind = |kind: &Kind| Object::default().with("family", kind.family()).with("type", kind.name());
        let runs = self
            .runs
            .iter()
            .map(|((kind, status), count)| of_kind(kind).with("status", status).with("count", count));
        let entities = self.entities.iter().map(|(kind, count)| of_kind(kind).with("count", count));
        let engine = self.health.as_ref().map(|health| {
            Object::default().with("healthy", health.is_healthy()).with("problem", self.problem())
        });
        let attention = Object::default()
            .with("runs", json_of(&self.troubled_runs))
            .with("keys", json_of(&self.troubled_keys))
            .with("messages", json_of(&self.troubled_messages))
            .with("timers", json_of(&self.troubled_timers))
            .with("schedules", json_of(&self.troubled_schedules))
            .with("projections", json_of(&self.troubled_projections))
            .with("damage", &self.damaged);
        Object::default()
            .with("engine", engine)
            .with("runs", runs.collect::<Vec<_>>())
            .with("entities", entities.collect::<Vec<_>>())
            .with("timers", self.timers)
            .with("messages", self.messages)
            .with("keys", self.keys.min(KEYS_COUNTED))
            .with("has_more_keys", self.keys > KEYS_COUNTED)
            .with("paused_throttles", json_of(&self.paused_throttles))
            .with("attention", attention)
    }
}
