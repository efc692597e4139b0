//! Hearing of one run's changes, on this node or wherever a cluster has it.

use std::sync::Arc;

use redrive_core::host::{Link, Node, Tenure};
use redrive_core::{Address, Error};

use crate::Sagas;
use crate::run::afar::Awaited;
use crate::run::driver::calls::{GoOnInGrace, Look};
use crate::run::watchers::{Report, Revision, Subscription};

pub(crate) struct News {
    source: Source,
    seen: Revision,
    /// Where the run stood when this began, until that is taken.
    first: Option<Arc<Report>>,
}

enum Source {
    /// Changes are heard of only for as long as this tenure lasts.
    Here(Arc<Tenure>, Subscription),
    Cluster {
        every_change: bool,
    },
}

impl News {
    /// The first news is where the run stands, unless only its outcome is wanted and that is sure to be heard of.
    pub(crate) async fn begin(node: Arc<Node>, run: &Address, every_change: bool) -> Result<Self, Error> {
        let source = match node.company() {
            Some(_) => Source::Cluster { every_change },
            // Subscribed before the first look, so that no change falls between the two.
            None => Source::Here(
                node.tenure()?,
                node.factory::<Sagas>(run.kind())?.shared.watchers.subscribe(run, every_change),
            ),
        };
        let first = match &source {
            Source::Here(_, Subscription { found_going: true, .. }) | Source::Cluster { .. }
                if !every_change =>
            {
                None
            }
            _ => Some(Arc::new(node.ask(run, Look).await?)),
        };
        Ok(Self { source, seen: first.as_ref().map(|first| first.revision).unwrap_or_default(), first })
    }

    pub(crate) async fn next(&mut self, link: &Link, run: &Address) -> Result<Arc<Report>, Error> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        let report = match &mut self.source {
            Source::Here(tenure, subscription) => {
                match tenure.while_serving(subscription.after(self.seen)).await {
                    Ok(news) => news?,
                    Err(Error::ShuttingDown) => {
                        Arc::new(Box::pin(next_in_grace(link, tenure, run, self.seen)).await?)
                    }
                    Err(error) => return Err(error),
                }
            }
            Source::Cluster { every_change } => {
                let awaited = if *every_change { Awaited::Change(Some(self.seen)) } else { Awaited::Outcome };
                Arc::new(Box::pin(awaited.of(&*link.node().await?, run)).await?)
            }
        };
        self.seen = report.revision;
        Ok(report)
    }
}

/// During a shutdown, a running step can follow another run for as long as that needs only its
/// steps. Timers and messages wait for the next `open`.
async fn next_in_grace(link: &Link, tenure: &Tenure, run: &Address, seen: Revision) -> Result<Report, Error> {
    let node = link.node().await?;
    node.call(run, GoOnInGrace, None).await?;
    loop {
        let next_commit = node.next_commit();
        let report = node.ask(run, Look).await?;
        if report.revision > seen {
            return Ok(report);
        }
        if !report.has_step_in_flight {
            return Err(Error::ShuttingDown);
        }
        tenure.within_grace(next_commit).await?;
    }
}
