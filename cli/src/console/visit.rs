//! One request for a page, and what every page has around its content.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use redrive::Error;
use redrive::admin::Admin;
use serde::de::DeserializeOwned;

use super::html::{MENU, Page};
use super::{Console, pending};
use crate::text;
use crate::view::{Absent, Cell, Sheet, Table, Tone, engine_state};

/// How long the engine or the database has to say how it is.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Visit {
    pub console: Arc<Console>,
    pub uri: Uri,
    /// Whether the page's script asked, and not a person.
    is_automatic: bool,
}

/// The address of the request cannot be made sense of.
#[derive(Debug)]
pub(super) struct BadAddress;

impl fmt::Display for BadAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this address is wrong")
    }
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Self::Rejection> {
        let is_automatic = parts.headers.contains_key("redrive-refresh");
        Ok(Self { console: console.clone(), uri: parts.uri.clone(), is_automatic })
    }
}

/// The store, and what is known of its engine.
struct Reached {
    admin: Arc<Admin>,
    engine: Cell,
    warning: String,
    /// Whether actions are stored, to be carried out later.
    is_direct: bool,
}

impl Visit {
    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        serde_urlencoded::from_str(self.uri.query().unwrap_or_default()).context(BadAddress)
    }

    /// `None` for a closed file, unless a person asks.
    async fn reach(&self) -> Result<Option<Reached>> {
        let admin = if self.is_automatic {
            self.console.admin_unless_closed().await?
        } else {
            Some(self.console.admin().await?)
        };
        let Some(admin) = admin else { return Ok(None) };
        let asked =
            tokio::time::timeout(PATIENCE, async { tokio::try_join!(admin.health(), admin.has_engine()) });
        let (health, has_engine) = asked
            .await
            .ok()
            .context("no answer came; see whether the engine or the database is frozen")??;
        let engine = engine_state(health.as_ref(), has_engine);
        let warning = match health.as_ref().and_then(|health| health.problem.as_ref()) {
            Some(problem) => text::visible(&format!("The engine is not serving: {problem}.")),
            None if has_engine => String::new(),
            None => "No engine is running. Nothing moves, and actions wait for the next one.".to_owned(),
        };
        Ok(Some(Reached { admin, engine, warning, is_direct: health.is_none() }))
    }

    pub async fn answer<F: Future<Output = Result<Page>>>(
        &self,
        build: impl FnOnce(Arc<Admin>) -> F,
    ) -> Response {
        let Reached { admin, engine, warning, is_direct } = match self.reach().await {
            Ok(Some(reached)) => reached,
            Ok(None) => return StatusCode::NO_CONTENT.into_response(),
            Err(error) => return self.respond(unreadable(&error)),
        };
        let built = async {
            let mut page = build(admin.clone()).await?;
            pending::annotate(&admin, is_direct, &mut page.sheet.tables).await?;
            anyhow::Ok(page)
        };
        self.respond(match built.await {
            Ok(page) => Page { engine, warning, ..page },
            Err(error)
                if error.is::<Absent>() || matches!(error.downcast_ref(), Some(Error::NotFound { .. })) =>
            {
                Page { engine, warning, ..failure(StatusCode::NOT_FOUND, "Not found", &error) }
            }
            Err(error) if is_mistake(&error) => {
                Page { engine, warning, ..failure(StatusCode::BAD_REQUEST, "Not understood", &error) }
            }
            Err(error) => unreadable(&error),
        })
    }

    pub fn respond(&self, page: Page) -> Response {
        let console = &self.console;
        let page = Page {
            store: Cell::new(&console.place),
            root: format!("/{}/", console.token),
            read_only: console.read_only,
            ..page
        };
        match page.render() {
            Ok(html) => (page.status, Html(html)).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}

/// Whether the fault lies with what was asked, and not with the store.
pub(super) fn is_mistake(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Error>()
        .is_none_or(|error| matches!(error, Error::Invalid { .. } | Error::Refused { .. }))
}

/// A page with the title that the menu gives it.
pub(super) fn menu_page(name: &'static str, tables: Vec<Table>, if_empty: String) -> Page {
    let title = MENU.iter().find(|(link, _)| *link == name).map_or("Search", |(_, title)| title);
    let sheet = Sheet { title: Cell::new(title), tables, ..Sheet::default() };
    Page { section: name, sheet, if_empty, ..Page::default() }
}

pub(super) fn failure(status: StatusCode, title: &str, error: &anyhow::Error) -> Page {
    let problem = Some(Cell::new(text::explain(error)));
    Page { status, sheet: Sheet { title: Cell::new(title), problem, ..Sheet::default() }, ..Page::default() }
}

fn unreadable(error: &anyhow::Error) -> Page {
    Page {
        engine: Cell::state("engine unknown", Tone::Bad),
        warning: text::visible(&format!(
            "The store cannot be read, so this page is out of date: {}.",
            text::explain(error)
        )),
        ..failure(StatusCode::SERVICE_UNAVAILABLE, "The store cannot be read", error)
    }
}
