//! The pages about one thing.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use axum::response::Response;
use redrive::admin::{Admin, HistoryEntry};
use redrive::{Address, Family};
use serde::Deserialize;

use super::button::Button;
use super::html::{Page, pager};
use super::visit::Visit;
use crate::view::{self, Absent, Cell, Depth, Detail, EVENTS, Sheet, Table, Tone, heading_of, link_about};

const ACTIONS: usize = 20;
/// How many entries of a run's history, or of its children, make a page.
const ENTRIES: usize = 500;

#[derive(Deserialize)]
pub(super) struct Target {
    family: Family,
    r#type: String,
    id: String,
    /// The number of the event that an entity's page ends before.
    before: Option<u64>,
    #[serde(default)]
    page: u16,
}

impl Target {
    pub fn address(&self) -> Address {
        Address::new(self.family, &self.r#type, &self.id)
    }
}

fn section(family: Family) -> &'static str {
    match family {
        Family::Saga => "runs",
        Family::Timer => "schedules",
        Family::Projection => "projections",
        Family::Throttle => "throttles",
        Family::Signal => "keys",
        _ => "entities",
    }
}

/// What is left of something that is gone, if an operator has acted on it.
async fn remains(admin: &Admin, address: &Address) -> Result<Option<Sheet>> {
    let actions = admin.glance().actions(Some(address), ACTIONS).await?;
    let (badge, tables) =
        (Cell::state("no longer stored", Tone::Quiet), vec![Table::of("Actions", &actions)]);
    Ok((!actions.is_empty()).then(|| Sheet { badge, tables, ..heading_of(address) }))
}

pub(super) async fn show(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let target = visit.query::<Target>()?;
        let (address, section) = (target.address(), section(target.family));
        let detail = match Detail::load(&admin, &address, EVENTS, target.before, Depth::Glance).await {
            Err(absent) if absent.is::<Absent>() => {
                return Ok(Page {
                    section,
                    sheet: remains(&admin, &address).await?.ok_or(absent)?,
                    ..Page::default()
                });
            }
            detail => detail?,
        };
        let offers = if visit.console.read_only { Vec::new() } else { detail.offers(&admin).await };
        Ok(Page {
            section,
            sheet: detail.sheet(),
            buttons: offers.iter().map(Button::of).collect(),
            ..Page::default()
        })
    };
    visit.answer(build).await
}

/// One page of those of a run's entries that are `wanted`, and whether more follow.
async fn entries(
    admin: &Admin,
    target: &Target,
    mut wanted: impl FnMut(&HistoryEntry) -> bool + Send,
) -> Result<(Vec<HistoryEntry>, bool)> {
    let (run, mut last, mut found) = (target.address(), None, Vec::new());
    let mut to_skip = usize::from(target.page) * ENTRIES;
    while found.len() <= ENTRIES {
        let read = admin.history(&run, last.as_ref(), ENTRIES).await?;
        let Some(end) = read.last() else { return Ok((found, false)) };
        last = Some(end.clone());
        found.extend(read.into_iter().filter(&mut wanted));
        to_skip -= found.drain(..to_skip.min(found.len())).len();
    }
    found.truncate(ENTRIES);
    Ok((found, true))
}

fn part_of_run(name: &str, target: &Target, mut table: Table, has_next: bool) -> Page {
    let run = target.address();
    table.more.push(Cell::new("Back to the run").linked(link_about("show", &run, &[])));
    Page {
        section: "runs",
        sheet: Sheet { tables: vec![table], ..heading_of(&run) },
        pager: pager(target.page, has_next, |page| link_about(name, &run, &[("page", &page.to_string())])),
        if_empty: "There is no more.".to_owned(),
        ..Page::default()
    }
}

pub(super) async fn history(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let target = visit.query()?;
        let (found, has_next) = entries(&admin, &target, |_| true).await?;
        Ok(part_of_run("history", &target, Table::of("History (oldest first)", &found), has_next))
    };
    visit.answer(build).await
}

pub(super) async fn children(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let (target, mut seen) = (visit.query()?, HashSet::new());
        let is_new =
            |entry: &HistoryEntry| entry.child.as_ref().is_some_and(|child| seen.insert(child.clone()));
        let (found, has_next) = entries(&admin, &target, is_new).await?;
        let table = view::children("Children", found.iter().filter_map(|entry| entry.child.as_ref()));
        Ok(part_of_run("children", &target, table, has_next))
    };
    visit.answer(build).await
}
