//! A whole store at a glance.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use redrive::admin::{
    ActionRecord, Admin, EntitySummary, Filter, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary,
    RunSummary, ThrottleInfo,
};
use redrive::internal::saga::Trend;
use redrive::{Error, Family, Health, Kind, NodeInfo, Role, Status, StoreError, TimerInfo};

use super::listing::json_of;
use super::{Cell, Count, Depth, Listed, Sheet, Table, Tone, charts, link, projection};
use crate::json::Object;
use crate::place::Place;
use crate::select::qualified;
use crate::text;

/// How many of each sort that need attention are named.
const NAMED: usize = 10;
/// How many of the latest actions are looked through for refusals, and for how long one is shown.
const ACTIONS: usize = 100;
const REFUSAL_SHOWN: Duration = Duration::from_hours(24);

pub struct Overview {
    health: Option<Health>,
    has_engine: bool,
    is_sealed: bool,
    /// What the engine has passed over, and what kept a listing from being read.
    damaged: BTreeSet<String>,
    runs: BTreeMap<(Kind, Status), Count>,
    entities: BTreeMap<Kind, Count>,
    timers: Count,
    messages: Count,
    keys: Count,
    troubled: Vec<Troubled>,
    behind: Vec<ProjectionSummary>,
    paused_throttles: Vec<ThrottleInfo>,
    refused: Vec<ActionRecord>,
    nodes: Vec<NodeInfo>,
    trend: Trend,
}

/// Whether an engine runs, and how it is if it was reached.
pub fn engine_state(health: Option<&Health>, has_engine: bool) -> Cell {
    match health {
        Some(health) if health.is_healthy() => Cell::state("engine running", Tone::Good),
        Some(health) if health.role == Role::Active => Cell::state("engine is not serving", Tone::Bad),
        Some(health) if health.role == Role::Opening => Cell::state("engine opening", Tone::Warning),
        Some(_) => Cell::state("engine stopping", Tone::Warning),
        None if has_engine => Cell::state("engine running", Tone::Good),
        None => Cell::state("no engine running", Tone::Warning),
    }
}

/// Those of one sort that need attention.
struct Troubled {
    page: &'static str,
    total: Count,
    table: Table,
    json: Vec<Object>,
}

/// Reads a store part by part. One damaged row must not hide the other parts.
struct Survey<'a> {
    admin: &'a Admin,
    depth: Depth,
    damaged: BTreeSet<String>,
    /// Whether a part was left out for want of a key.
    is_sealed: bool,
}

impl Survey<'_> {
    fn unless_damaged<T: Default>(&mut self, part: Result<T, Error>) -> Result<T, Error> {
        match part {
            Err(Error::Store(StoreError::Damaged { detail })) => {
                self.damaged.insert(format!("a count or a list here is left out: {detail}"));
                Ok(T::default())
            }
            Err(Error::Sealed { .. }) => {
                self.is_sealed = true;
                Ok(T::default())
            }
            other => other,
        }
    }

    async fn count<T: Listed>(&mut self, filter: &Filter) -> Result<Count, Error> {
        self.unless_damaged(T::count(&self.depth.of(self.admin), filter).await)
    }

    async fn troubled<T: Listed>(&mut self) -> Result<Troubled, Error> {
        let filter = Filter::default().needing_attention();
        let counted = T::count(&self.depth.of(self.admin), &filter).await;
        let is_none = counted.as_ref().is_ok_and(|total| total.is_none());
        let named = T::page(&self.depth.of(self.admin), &filter, None, if is_none { 0 } else { NAMED }).await;
        let (mut total, named) = (self.unless_damaged(counted)?, self.unless_damaged(named)?);
        total.number = total.number.max(named.len() as u64);
        let which = if total.number > named.len() as u64 {
            format!("the first {} of ", named.len())
        } else {
            String::new()
        };
        let table = Table::of(format!("Needs attention: {} ({which}{total})", T::PLURAL), &named);
        let table = table.with_more([("List them", link(T::PAGE, &[("attention", "true")]))]);
        Ok(Troubled {
            page: T::PAGE,
            total,
            table: Table { is_urgent: true, ..table },
            json: json_of(&named),
        })
    }

    /// Where a type has more runs than a glance reads, each status is counted by its own index.
    async fn runs(&mut self, kind: &Kind) -> Result<BTreeMap<(Kind, Status), Count>, Error> {
        let (of_kind, look) = (Filter::default().type_name(kind.name()), self.depth.of(self.admin));
        let first = self.unless_damaged(look.count_runs(&of_kind).await)?;
        let mut counts = BTreeMap::new();
        for status in Status::ALL {
            let key = (kind.clone(), *status);
            let mut count = Count::by(&look, first.get(&key).copied().unwrap_or(0));
            if count.is_partial && *status != Status::Completed {
                let look = self.depth.of(self.admin);
                let marked = self.unless_damaged(look.count_runs(&of_kind.clone().status(*status)).await)?;
                count = Count::by(&look, marked.get(&key).copied().unwrap_or(0));
            }
            counts.extend((!count.is_none()).then_some((key, count)));
        }
        Ok(counts)
    }
}

impl Overview {
    pub async fn load(admin: &Admin, depth: Depth) -> Result<Self> {
        let (all, health) = (Filter::default(), admin.health().await?);
        let damaged = health.iter().flat_map(|health| health.damaged.clone()).collect();
        let (mut survey, mut runs, mut entities) =
            (Survey { admin, depth, damaged, is_sealed: false }, BTreeMap::new(), BTreeMap::new());
        for kind in survey.unless_damaged(admin.types().await)? {
            if kind.family() == Family::Saga {
                runs.extend(survey.runs(&kind).await?);
            } else if EntitySummary::FAMILIES.contains(&kind.family()) {
                let count = survey
                    .count::<EntitySummary>(&all.clone().family(kind.family()).type_name(kind.name()))
                    .await?;
                entities.extend((!count.is_none()).then_some((kind, count)));
            }
        }
        let mut behind = survey.unless_damaged(admin.projections(&all, None, usize::MAX).await)?;
        behind.retain(|summary| projection::is_behind(summary) && summary.progress.error.is_none());
        let mut paused_throttles = survey.unless_damaged(depth.of(admin).throttles().await)?;
        paused_throttles.retain(|throttle| throttle.paused);
        let mut refused = survey.unless_damaged(admin.actions(None, ACTIONS).await)?;
        refused.retain(|record| record.refusal.is_some() && text::now().since(record.time) < REFUSAL_SHOWN);
        refused.truncate(NAMED);
        Ok(Self {
            has_engine: admin.has_engine().await?,
            timers: survey.count::<PendingTimer>(&all).await?,
            messages: survey.count::<PendingMessage>(&all).await?,
            keys: survey.count::<KeyInfo>(&all).await?,
            troubled: vec![
                survey.troubled::<RunSummary>().await?,
                survey.troubled::<KeyInfo>().await?,
                survey.troubled::<PendingMessage>().await?,
                survey.troubled::<PendingTimer>().await?,
                survey.troubled::<TimerInfo>().await?,
                survey.troubled::<ProjectionSummary>().await?,
            ],
            nodes: admin.nodes().await?,
            trend: survey.unless_damaged(admin.trend().await)?,
            damaged: survey.damaged,
            is_sealed: survey.is_sealed,
            health,
            runs,
            entities,
            behind,
            paused_throttles,
            refused,
        })
    }

    pub fn total(&self, status: Status) -> Count {
        self.runs.iter().filter(|((_, other), _)| *other == status).map(|(_, count)| *count).sum()
    }

    fn problem(&self) -> Option<String> {
        self.health.as_ref()?.problem.as_ref().map(ToString::to_string)
    }

    fn runs_by_type(&self) -> Table {
        let statuses: Vec<_> =
            Status::ALL.iter().copied().filter(|status| !self.total(*status).is_none()).collect();
        let columns: Vec<_> =
            std::iter::once("Type").chain(statuses.iter().map(|status| status.as_str())).collect();
        let kinds: BTreeSet<_> = self.runs.keys().map(|(kind, _)| kind).collect();
        let rows = kinds.into_iter().map(|kind| {
            let counts = statuses.iter().map(|status| match self.runs.get(&(kind.clone(), *status)) {
                Some(count) => {
                    Cell::count(*count, link("runs", &[("type", kind.name()), ("status", status.as_str())]))
                        .toned(Cell::status(*status).tone)
                }
                None => Cell::new(0).toned(Tone::Quiet),
            });
            std::iter::once(Cell::new(kind.name()).linked(link("runs", &[("type", kind.name())])))
                .chain(counts)
                .collect()
        });
        Table::plain("Runs", &columns, rows)
    }

    fn entities_by_type(&self) -> Table {
        let row = |(kind, count): (&Kind, &Count)| {
            let count = Cell::count(*count, link("entities", &[("type", &qualified(kind))]));
            vec![Cell::new(kind.name()), Cell::new(kind.family()), count]
        };
        Table::plain("Entities", &["Type", "Family", "Count"], self.entities.iter().map(row))
    }

    pub fn sheet(self, place: &Place) -> Sheet {
        let count = |count, page: &str| Cell::count(count, page.to_owned());
        let mut sheet = Sheet {
            title: Cell::new(place),
            badge: engine_state(self.health.as_ref(), self.has_engine),
            problem: self.problem().map(|problem| Cell::new(problem).toned(Tone::Bad)),
            facts: vec![
                ("runs", count(self.runs.values().copied().sum(), "runs")),
                ("entities", count(self.entities.values().copied().sum(), "entities")),
                ("timers set", count(self.timers, "timers")),
                ("messages waiting", count(self.messages, "messages")),
                ("signals' keys", count(self.keys, "keys")),
            ],
            ..Sheet::default()
        };
        for Troubled { page, .. } in
            self.troubled.iter().filter(|troubled| troubled.total.is_partial && troubled.json.is_empty())
        {
            let link = link(page, &[("attention", "true"), ("whole", "true")]);
            let words = format!("{page} past the first {}", HumanCount(Admin::GLANCE as u64));
            sheet
                .facts
                .push(("not searched for trouble", Cell::new(words).toned(Tone::Warning).linked(link)));
        }
        if self.is_sealed {
            sheet.facts.push((
                "left out",
                Cell::new("what is sealed; give the keys in REDRIVE_KEYS").toned(Tone::Warning),
            ));
        }
        charts::fill(&mut sheet, &self.trend);
        let urgent = |table| Table { is_urgent: true, ..table };
        let damage = self.damaged.iter().map(|what| vec![Cell::new(what).toned(Tone::Bad)]);
        sheet.tables.push(urgent(Table::plain(
            "Needs attention: damage (run `redrive verify`)",
            &["What"],
            damage,
        )));
        let others = [
            urgent(Table::of("Projections that are behind", &self.behind)),
            urgent(Table::of("Actions that were refused", &self.refused)),
            Table::of("Paused throttles", &self.paused_throttles),
            self.runs_by_type(),
            self.entities_by_type(),
            Table::of("Nodes", &self.nodes),
        ];
        sheet.tables.extend(self.troubled.into_iter().map(|troubled| troubled.table).chain(others));
        sheet
    }

    pub fn json(&self) -> Object {
        let of_kind = |kind: &Kind| Object::default().with("family", kind.family()).with("type", kind.name());
        let runs = self
            .runs
            .iter()
            .map(|((kind, status), count)| of_kind(kind).with("status", status).with("count", count.number));
        let entities = self.entities.iter().map(|(kind, count)| of_kind(kind).with("count", count.number));
        let engine = self.health.as_ref().map(|health| {
            Object::default().with("healthy", health.is_healthy()).with("problem", self.problem())
        });
        let attention =
            self.troubled.iter().fold(Object::default(), |all, sort| all.with(sort.page, &sort.json));
        let totals =
            self.troubled.iter().fold(Object::default(), |all, sort| all.with(sort.page, sort.total.number));
        Object::default()
            .with("engine", engine)
            .with("has_engine", self.has_engine)
            .with("runs", runs.collect::<Vec<_>>())
            .with("entities", entities.collect::<Vec<_>>())
            .with("timers", self.timers.number)
            .with("messages", self.messages.number)
            .with("keys", self.keys.number)
            .with("has_more_keys", self.keys.is_partial)
            .with("paused_throttles", json_of(&self.paused_throttles))
            .with("projections_behind", json_of(&self.behind))
            .with("refused_actions", json_of(&self.refused))
            .with("attention", attention.with("damage", &self.damaged))
            .with("attention_totals", totals)
    }
}
