//! The web console: pages on loopback, under a path that is a secret.
//!
//! The token is in the path and not in a cookie, because a browser sends a cookie to every port of
//! a host, and so to every other local server.

mod act;
mod bulk;
mod button;
mod choice;
mod guard;
mod html;
mod listing;
mod pages;
mod pending;
mod show;
mod visit;

use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};
use redrive::admin::{
    Admin, EntitySummary, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary, RunSummary, ThrottleInfo,
};
use redrive::{FileOptions, TimerInfo};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::place::Place;
use crate::terminal;
use crate::view::Listed;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 6] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css")),
    ("console.js", SCRIPT, include_str!("../../assets/console.js")),
    ("dialog.js", SCRIPT, include_str!("../../assets/dialog.js")),
    ("dom.js", SCRIPT, include_str!("../../assets/dom.js")),
    ("follow.js", SCRIPT, include_str!("../../assets/follow.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

struct Console {
    place: Place,
    token: String,
    read_only: bool,
    /// Shared by requests that overlap, since a closed file can be opened only once.
    admin: Mutex<Weak<Admin>>,
    previews: bulk::Previews,
}

impl Console {
    async fn admin(&self) -> Result<Arc<Admin>> {
        let mut shared = self.admin.lock().await;
        if let Some(admin) = shared.upgrade() {
            return Ok(admin);
        }
        // The pages were checked at the start, which reads the whole file.
        let admin = Arc::new(self.place.open_with(FileOptions::default().check_integrity(false)).await?);
        *shared = Arc::downgrade(&admin);
        Ok(admin)
    }

    /// Like `admin`, but `None` for a closed file.
    async fn admin_unless_closed(&self) -> Result<Option<Arc<Admin>>> {
        match self.place {
            Place::File(_) => Ok(self.place.open_unless_closed().await?.map(Arc::new)),
            Place::Postgres(_) => self.admin().await.map(Some),
        }
    }
}

fn listing<T: Listed + 'static>() -> (&'static str, MethodRouter<Arc<Console>>) {
    (T::PAGE, get(listing::listing::<T>).post(bulk::bulk::<T>))
}

pub async fn serve(place: Place, port: u16, read_only: bool) -> Result<()> {
    // A pool of connections is worth keeping, and a file must be let go.
    let kept = Some(Arc::new(place.open().await?)).filter(|_| matches!(place, Place::Postgres(_)));
    let admin = Mutex::new(kept.as_ref().map(Arc::downgrade).unwrap_or_default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let (token, previews) = (uuid::Uuid::new_v4().simple().to_string(), bulk::Previews::default());
    let console = Arc::new(Console { place, token, read_only, admin, previews });

    let pages = [
        ("", get(pages::overview)),
        listing::<RunSummary>(),
        listing::<EntitySummary>(),
        listing::<PendingTimer>(),
        listing::<TimerInfo>(),
        listing::<PendingMessage>(),
        listing::<KeyInfo>(),
        listing::<ProjectionSummary>(),
        listing::<ThrottleInfo>(),
        ("nodes", get(pages::nodes)),
        ("actions", get(pages::actions)),
        ("search", get(pages::search)),
        ("show", get(show::show)),
        ("history", get(show::history)),
        ("children", get(show::children)),
        ("act", post(act::act)),
    ];
    let mut router = Router::new()
        .route("/{token}", get(Redirect::temporary(&format!("/{}/", console.token))))
        .fallback(pages::unknown);
    for (name, page) in pages {
        router = router.route(&format!("/{{token}}/{name}"), page);
    }
    for (name, content_type, content) in ASSETS {
        router = router.route(&format!("/{{token}}/{name}"), get(([(CONTENT_TYPE, content_type)], content)));
    }
    let router = router.layer(middleware::from_fn_with_state(console.clone(), guard::guard));

    terminal::report(format_args!("http://{}/{}/", listener.local_addr()?, console.token));
    let power = if read_only { "read" } else { "read and change" };
    terminal::note(format_args!(
        "whoever has this address can {power} {}; Ctrl-C stops the console",
        console.place
    ));
    Ok(axum::serve(listener, router.with_state(console)).await?)
}
