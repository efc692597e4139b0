//! Following one run as a stream of views.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use redrive_core::host::Link;
use redrive_core::{Address, Error};

use crate::run::news::News;
use crate::run::watchers::Report;
use crate::{Heartbeat, RunView, Saga};

/// A run as it stands, before its data is decoded.
pub(super) struct Sighting(Arc<Report>, Vec<Heartbeat>);

impl Sighting {
    pub(super) async fn of(report: Arc<Report>, link: &Link, run: &Address) -> Result<Self, Error> {
        let mut heartbeats = Vec::new();
        if report.has_heartbeats {
            heartbeats = Heartbeat::load_all(link.node().await?.reader(), run).await?;
        }
        Ok(Self(report, heartbeats))
    }

    pub(super) fn into_view<S: Saga>(self) -> Result<RunView<S::Data>, Error> {
        let Self(report, heartbeats) = self;
        Ok(RunView {
            status: report.status,
            position: report.position.clone(),
            data: S::options().data.read(&report.data)?,
            outcome: report.outcome.clone(),
            paused: report.paused,
            unread_signals: report.unread_signals.clone(),
            waiting_for: report.waiting_for.clone(),
            heartbeats,
        })
    }
}

/// The changes of one run, which is also a [`Stream`]. It holds only the latest, so a slow reader skips some and
/// costs the engine nothing.
pub struct Watch<S> {
    /// `None` once it has ended. The mutex is never locked, and only makes this `Sync`.
    sightings: Mutex<Option<BoxStream<'static, Result<Sighting, Error>>>>,
    saga: PhantomData<fn() -> S>,
}

impl<S: Saga> Watch<S> {
    pub(super) fn new(link: Link, run: Address, news: News) -> Self {
        let sightings = stream::try_unfold((link, run, news), |(link, run, mut news)| async move {
            let report = news.next(&link, &run).await?;
            Ok(Some((Sighting::of(report, &link, &run).await?, (link, run, news))))
        });
        Self { sightings: Mutex::new(Some(sightings.boxed())), saga: PhantomData }
    }

    /// The next view, or `None` after the one that shows the run finished, or after an error.
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<RunView<S::Data>, Error>> {
        StreamExt::next(self).await
    }
}

impl<S: Saga> Stream for Watch<S> {
    type Item = Result<RunView<S::Data>, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let slot = self.get_mut().sightings.get_mut();
        let Some(sightings) = slot else { return Poll::Ready(None) };
        let next = ready!(sightings.poll_next_unpin(cx)).map(|sighting| sighting?.into_view::<S>());
        if !matches!(&next, Some(Ok(view)) if !view.status.is_finished()) {
            *slot = None;
        }
        Poll::Ready(next)
    }
}

redrive_core::opaque_debug!(Watch<S>);
