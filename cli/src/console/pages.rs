//! What each page shows, and the one request that acts.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use askama::Template;
use axum::Form;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use redrive::admin::{Action, Admin, EntitySummary, Filter, KeyInfo, Place, Repair, RunSummary};
use redrive::store::format_of;
use redrive::{Address, Family, Status, TimerInfo};
use serde::{Deserialize, Serialize};

use super::Console;
use super::html::{Link, MENU, Page, Target, Tile, query};
use crate::view::{Cell, Detail, EVENTS, Listed, Overview, Sheet, Table, Tone, engine_state};
use crate::{json, text};

const ROWS: usize = 100;
const COMING_TIMERS: usize = 5;
/// How many records back the latest activity begins, and how many of its entries are shown.
const RECENT: usize = 12;

/// One request for a page.
pub(super) struct Visit {
    console: Arc<Console>,
    /// The last part of the path.
    name: String,
    /// Whether the page's script asked, and not a person.
    automatic: bool,
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Self::Rejection> {
        let name = parts.uri.path().rsplit('/').next().unwrap_or_default().to_owned();
        Ok(Self { console: console.clone(), name, automatic: parts.headers.contains_key("redrive-refresh") })
    }
}

impl Visit {
    async fn answer<F: Future<Output = Result<Page>>>(
        &self,
        build: impl FnOnce(Arc<Admin>) -> F,
    ) -> Response {
        let console = &self.console;
        let built = async {
            let admin = if self.automatic {
                console.admin_unless_closed().await?
            } else {
                Some(console.admin().await?)
            };
            let Some(admin) = admin else { return Ok(None) };
            let engine = engine_state(&console.place, admin.health().await?.as_ref());
            anyhow::Ok(Some((engine, build(admin).await)))
        };
        let (status, engine, page) = match built.await {
            Ok(None) => return StatusCode::NO_CONTENT.into_response(),
            Ok(Some((engine, Ok(page)))) => (StatusCode::OK, engine, page),
            Ok(Some((engine, Err(error)))) if !error.is::<redrive::Error>() => {
                (StatusCode::NOT_FOUND, engine, failure("Not found", &error))
            }
            Ok(Some((_, Err(error)))) | Err(error) => (
                StatusCode::SERVICE_UNAVAILABLE,
                Cell::default(),
                failure("The store cannot be read", &error),
            ),
        };
        let page = Page { store: Cell::new(&console.place), engine, read_only: console.read_only, ..page };
        match page.render() {
            Ok(html) => (status, Html(html)).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    /// A page with the title that the menu gives it.
    fn page(&self, tables: Vec<Table>, if_empty: String) -> Page {
        let title = MENU.iter().find(|(link, _)| *link == self.name).map_or("Search", |(_, title)| title);
        let sheet = Sheet { title: Cell::new(title), tables, ..Sheet::default() };
        Page { section: self.name.clone(), sheet, if_empty, ..Page::default() }
    }
}

fn failure(title: &str, error: &anyhow::Error) -> Page {
    let problem = Some(Cell::new(text::explain(error)));
    Page { sheet: Sheet { title: Cell::new(title), problem, ..Sheet::default() }, ..Page::default() }
}

pub(super) async fn overview(visit: Visit) -> Response {
    let place = &visit.console.place;
    let build = async |admin: Arc<Admin>| {
        let overview = Overview::load(&admin).await?;
        let mut sheet =
            Sheet { title: Cell::new("Overview"), badge: Cell::default(), ..overview.sheet(place) };
        let timers = admin.timers(&Filter::default(), None, COMING_TIMERS).await?;
        let from = u64::from(admin.offset().await?).saturating_sub(RECENT as u64);
        let latest: Vec<_> = admin.activity(from.into()).await?.0.into_iter().rev().take(RECENT).collect();
        sheet.tables.extend([Table::of("Coming timers", &timers), Table::of("Latest activity", &latest)]);
        let tile = |status: &Status| {
            let (count, label) = (overview.total(*status), Cell::status(*status));
            let label = if count == 0 { label.toned(Tone::Plain) } else { label };
            Tile { label, count, href: format!("runs?status={status}") }
        };
        let (tiles, if_empty) = (Status::ALL.iter().map(tile).collect(), "Nothing is stored yet.".to_owned());
        Ok(Page { section: "./".to_owned(), sheet, tiles, if_empty, ..Page::default() })
    };
    visit.answer(build).await
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Choice {
    status: Option<Status>,
    attention: Option<bool>,
    prefix: Option<String>,
    /// How many pages come before.
    page: Option<usize>,
}

impl Choice {
    fn filter(&self) -> Filter {
        let filter = Filter::default().id_prefix(self.prefix.as_deref().unwrap_or_default());
        let filter = self.status.into_iter().fold(filter, Filter::status);
        if self.attention == Some(true) { filter.needing_attention() } else { filter }
    }

    fn link(&self, label: &str, other: Self) -> Link {
        let current = (self.status, self.attention) == (other.status, other.attention);
        Link { label: label.to_owned(), href: format!("?{}", query(other)), current }
    }

    fn tabs(&self) -> Vec<Link> {
        let all = Self { prefix: self.prefix.clone(), ..Self::default() };
        let mut tabs = vec![
            self.link("all", all.clone()),
            self.link("needs attention", Self { attention: Some(true), ..all.clone() }),
        ];
        let of = |status: &Status| self.link(status.as_str(), Self { status: Some(*status), ..all.clone() });
        tabs.extend(Status::ALL.iter().map(of));
        tabs
    }
}

pub(super) async fn listing<T: Listed>(visit: Visit, Query(choice): Query<Choice>) -> Response {
    let build = async |admin: Arc<Admin>| {
        let (filter, number) = (choice.filter(), choice.page.unwrap_or(0));
        let mut items = T::page(&admin, &filter, None, ROWS).await?;
        for _ in 0..number {
            let Some(last) = items.last() else { break };
            items = T::page(&admin, &filter, Some(last), ROWS).await?;
        }
        let turn = |label, page| choice.link(label, Choice { page: Some(page), ..choice.clone() });
        let previous = number.checked_sub(1).map(|page| turn("Previous", page));
        let next = (items.len() == ROWS).then(|| turn("Next", number + 1));
        Ok(Page {
            tabs: if T::FACETS.status { choice.tabs() } else { Vec::new() },
            pager: previous.into_iter().chain(next).collect(),
            search: choice.prefix.clone().unwrap_or_default(),
            ..visit.page(vec![Table::of("", &items)], format!("No {} here.", T::PLURAL))
        })
    };
    visit.answer(build).await
}

pub(super) async fn actions(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let table = Table::of("", &admin.actions(None, ROWS).await?);
        Ok(visit.page(vec![table], "No operator has acted yet.".to_owned()))
    };
    visit.answer(build).await
}

#[derive(Deserialize)]
pub(super) struct Search {
    prefix: String,
}

pub(super) async fn search(visit: Visit, Query(Search { prefix }): Query<Search>) -> Response {
    async fn found<T: Listed>(admin: &Admin, prefix: &str, name: &str, page: &mut Page) -> Result<()> {
        let items = T::page(admin, &Filter::default().id_prefix(prefix), None, ROWS).await?;
        let (link, title) = MENU.iter().find(|(link, _)| *link == name).context("no such listing")?;
        if items.len() == ROWS {
            let href = format!("{link}?{}", query([("prefix", prefix), ("page", "1")]));
            page.pager.push(Link { label: format!("More {}", T::PLURAL), href, current: false });
        }
        page.sheet.tables.push(Table::of(*title, &items));
        Ok(())
    }
    let build = async |admin: Arc<Admin>| {
        // A pasted id often brings a space along.
        let prefix = prefix.trim();
        let mut page = visit.page(Vec::new(), format!("No id begins with “{}”.", text::visible(prefix)));
        page.search = prefix.to_owned();
        found::<RunSummary>(&admin, prefix, "runs", &mut page).await?;
        found::<EntitySummary>(&admin, prefix, "entities", &mut page).await?;
        found::<TimerInfo>(&admin, prefix, "schedules", &mut page).await?;
        found::<KeyInfo>(&admin, prefix, "keys", &mut page).await?;
        Ok(page)
    };
    visit.answer(build).await
}

pub(super) async fn show(visit: Visit, Query(target): Query<Target>) -> Response {
    let (address, read_only) = (target.address(), visit.console.read_only);
    let build = async |admin: Arc<Admin>| {
        let detail = Detail::load(&admin, &address, EVENTS).await?;
        let section = match address.kind().family() {
            Family::Saga => "runs",
            Family::Timer => "schedules",
            Family::Projection => "projections",
            Family::Throttle => "throttles",
            Family::Signal => "keys",
            _ => "entities",
        };
        let offers = if read_only { Vec::new() } else { detail.offers(&admin).await };
        let can_mend = offers.iter().any(|(_, action)| *action == Action::Skip);
        let places = if can_mend { detail.places_to_mend(&admin).await } else { Vec::new() };
        Ok(Page { section: section.to_owned(), sheet: detail.sheet(), offers, places, ..Page::default() })
    };
    visit.answer(build).await
}

#[derive(Deserialize)]
pub(super) struct Wanted {
    /// As JSON.
    action: String,
    /// The places of a run that the page showed, as JSON.
    places: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Answers {
    #[serde(default)]
    reason: String,
    #[serde(default)]
    value: String,
    version: Option<u32>,
}

/// Answers in plain text, which the page's script shows.
pub(super) async fn act(
    State(console): State<Arc<Console>>,
    Query(target): Query<Target>,
    Query(wanted): Query<Wanted>,
    Form(answers): Form<Answers>,
) -> Response {
    let acted = async {
        let mut action = serde_json::from_str(&wanted.action).context("there is no such action")?;
        if let Action::Signal { payload, .. } | Action::KeyedSignal { payload, .. } = &mut action {
            *payload = json::to_payload(&json::parse(&answers.value)?, answers.version.unwrap_or(1));
        }
        let (admin, address) = (console.admin().await?, target.address());
        let outcome = console.place.outcome_of_action(admin.health().await?.is_some());
        let report = format!("{action} on {address}: {outcome}");
        let reason = Some(answers.reason.trim()).filter(|reason| !reason.is_empty());
        match &wanted.places {
            None => admin.act(&address, action, reason).await?,
            Some(places) => {
                let places = serde_json::from_str(places).context("there is no such place")?;
                mend_at(&admin, &address, action, places, reason).await?;
            }
        }
        anyhow::Ok(report)
    };
    match acted.await {
        Ok(report) => text::visible(&report).into_response(),
        Err(error) => (StatusCode::CONFLICT, text::visible(&text::explain(&error))).into_response(),
    }
}

/// Retries or skips, unless the run has left one of `places`.
async fn mend_at(
    admin: &Admin,
    run: &Address,
    action: Action,
    places: Vec<Place>,
    reason: Option<&str>,
) -> Result<()> {
    ensure!(!places.is_empty(), "the run moved while the page was made; look again before you act");
    let repair = if action == Action::Skip { Repair::skip() } else { Repair::retry() };
    let repair = places.into_iter().fold(repair, Repair::at);
    // Format 1 cannot store the places, so they are checked just before a plain action.
    if format_of(&*admin.freeze().await?).await? < 2 {
        admin.repair(run, &repair.dry_run()).await?;
        return Ok(admin.act(run, action, reason).await?);
    }
    admin.repair(run, &reason.into_iter().fold(repair, Repair::reason)).await?;
    Ok(())
}
