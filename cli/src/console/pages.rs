//! The pages that are neither a listing under a filter, nor about one thing.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use redrive::admin::{
    Admin, EntitySummary, Filter, KeyInfo, PendingMessage, ProjectionSummary, RunSummary, ThrottleInfo,
};
use redrive::{Status, TimerInfo};
use serde::Deserialize;

use super::html::{MENU, Page, ROWS, Tile, pager};
use super::visit::{Visit, failure, menu_page};
use crate::text;
use crate::view::{Cell, Depth, Listed, Overview, Sheet, Table, Tone, link};

const COMING_TIMERS: usize = 5;
/// How many records back the latest activity begins, and how many of its entries are shown.
const RECENT: usize = 12;

pub(super) async fn overview(visit: Visit) -> Response {
    let place = &visit.console.place;
    let build = async |admin: Arc<Admin>| {
        let overview = Overview::load(&admin, Depth::Glance).await?;
        let tile = |status: &Status| {
            let (count, label) = (overview.total(*status), Cell::status(*status));
            let label = if count.is_none() { label.toned(Tone::Plain) } else { label };
            Tile { label, count, href: link("runs", &[("status", status.as_str())]) }
        };
        let tiles = Status::ALL.iter().map(tile).collect();
        let mut sheet =
            Sheet { title: Cell::new("Overview"), badge: Cell::default(), ..overview.sheet(place) };
        let timers = admin.glance().timers(&Filter::default(), None, COMING_TIMERS).await?;
        let from = u64::from(admin.offset().await?).saturating_sub(RECENT as u64);
        let latest: Vec<_> = admin.activity(from.into()).await?.0.into_iter().rev().take(RECENT).collect();
        sheet.tables.extend([Table::of("Coming timers", &timers), Table::of("Latest activity", &latest)]);
        Ok(Page {
            section: "./",
            sheet,
            tiles,
            if_empty: "Nothing is stored yet.".to_owned(),
            ..Page::default()
        })
    };
    visit.answer(build).await
}

pub(super) async fn nodes(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let none = "No node has joined this store. An engine that opens a store alone is not a node.";
        Ok(menu_page("nodes", vec![Table::of("", &admin.nodes().await?)], none.to_owned()))
    };
    visit.answer(build).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paged {
    #[serde(default)]
    page: u16,
}

pub(super) async fn actions(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let Paged { page } = visit.query()?;
        let skipped = usize::from(page) * ROWS;
        let records = admin.actions(None, skipped + ROWS + 1).await?;
        let table = Table::of("", &Vec::from_iter(records.iter().skip(skipped).take(ROWS).cloned()));
        let pager = pager(page, records.len() > skipped + ROWS, |page| {
            link("actions", &[("page", &page.to_string())])
        });
        Ok(Page { pager, ..menu_page("actions", vec![table], "No operator has acted yet.".to_owned()) })
    };
    visit.answer(build).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    #[serde(default)]
    prefix: String,
}

/// Those whose ids begin with the first of `spellings`, and then those of the others.
async fn found<T: Listed>(admin: &Admin, spellings: &[String]) -> Result<Table> {
    let (mut items, mut more) = (Vec::new(), Vec::new());
    for prefix in spellings {
        let page = T::page(&admin.glance(), &Filter::default().id_prefix(prefix), None, ROWS).await?;
        if page.len() == ROWS {
            let link = link(T::PAGE, &[("prefix", prefix), ("order", "id"), ("page", "1")]);
            more.push(Cell::new(format!("More that begin with “{prefix}”")).linked(link));
        }
        items.extend(page);
    }
    let title = MENU.iter().find(|(link, _)| *link == T::PAGE).map_or(T::PLURAL, |(_, title)| title);
    Ok(Table { more, ..Table::of(title, &items) })
}

pub(super) async fn search(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        // A pasted id often brings a space along.
        let prefix = visit.query::<Search>()?.prefix.trim().to_owned();
        let others = Vec::from_iter(admin.other_spellings(&prefix).await?);
        let spellings = [std::slice::from_ref(&prefix), &others].concat();
        let tables = vec![
            found::<RunSummary>(&admin, &spellings).await?,
            found::<EntitySummary>(&admin, &spellings).await?,
            found::<TimerInfo>(&admin, &spellings).await?,
            found::<KeyInfo>(&admin, &spellings).await?,
            found::<ProjectionSummary>(&admin, &spellings).await?,
            found::<ThrottleInfo>(&admin, &spellings).await?,
            found::<PendingMessage>(&admin, &spellings).await?,
        ];
        let mut page =
            menu_page("search", tables, format!("No id begins with “{}”.", text::visible(&prefix)));
        if !others.is_empty() {
            page.notes.push(Cell::new(format!(
                "This includes near matches in letter case: “{}”.",
                others.join("”, “")
            )));
        }
        Ok(Page { search: prefix, ..page })
    };
    visit.answer(build).await
}

pub(super) async fn unknown(visit: Visit) -> Response {
    // The guard has seen that the path begins with the token, so this leads nowhere else.
    if let Some(path) = visit.uri.path().strip_suffix('/') {
        let query = visit.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        return Redirect::temporary(&format!("{path}{query}")).into_response();
    }
    visit.respond(failure(
        StatusCode::NOT_FOUND,
        "Not found",
        &anyhow!("the console has no such page; choose one above"),
    ))
}
