//! The web console: pages on loopback, under a path that is a secret.
//!
//! The token is in the path and not in a cookie, because a browser sends a cookie to every port of
//! a host, and so to every other local server.

mod guard;
mod html;
mod pages;

use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};
use redrive::admin::{
    Admin, EntitySummary, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary, RunSummary, ThrottleInfo,
};
use redrive::{FileOptions, TimerInfo};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::place::Place;
use crate::terminal;

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

struct Console {
    place: Place,
    token: String,
    read_only: bool,
    /// Shared by requests that overlap, since a closed file can be opened only once.
    admin: Mutex<Weak<Admin>>,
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

pub async fn serve(place: Place, port: u16, read_only: bool) -> Result<()> {
    // A pool of connections is worth keeping, and a file must be let go.
    let kept = Some(Arc::new(place.open().await?)).filter(|_| matches!(place, Place::Postgres(_)));
    let admin = Mutex::new(kept.as_ref().map(Arc::downgrade).unwrap_or_default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let console =
        Arc::new(Console { place, token: uuid::Uuid::new_v4().simple().to_string(), read_only, admin });

    let mut router = Router::new()
        .route("/{token}/", get(pages::overview))
        .route("/{token}/runs", get(pages::listing::<RunSummary>))
        .route("/{token}/entities", get(pages::listing::<EntitySummary>))
        .route("/{token}/timers", get(pages::listing::<PendingTimer>))
        .route("/{token}/schedules", get(pages::listing::<TimerInfo>))
        .route("/{token}/messages", get(pages::listing::<PendingMessage>))
        .route("/{token}/keys", get(pages::listing::<KeyInfo>))
        .route("/{token}/projections", get(pages::listing::<ProjectionSummary>))
        .route("/{token}/throttles", get(pages::listing::<ThrottleInfo>))
        .route("/{token}/actions", get(pages::actions))
        .route("/{token}/search", get(pages::search))
        .route("/{token}/show", get(pages::show))
        .route("/{token}/act", post(pages::act));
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
