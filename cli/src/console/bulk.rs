//! An action on all that a listing's filter lets pass: first a dry run, and then the action on those that passed it.
//!
//! The answer is a stream of reports, and the work stops when nobody reads them any more.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Form;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use indicatif::HumanCount;
use redrive::admin::Filter;
use redrive::{Address, Error};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc};

use super::Console;
use super::act::{Actor, Answers, refusal};
use super::choice::{Choice, kinds_of};
use super::visit::Visit;
use crate::commands::act::REHEARSED;
use crate::view::{Listed, Offer, Pages, Wish, without_address};
use crate::{json, text};

/// Actions in flight together share a commit.
const AT_ONCE: usize = 64;
const PREVIEWS_KEPT: usize = 4;
/// How many targets' effects, and how many causes of refusal, a report spells out.
const EXAMPLES: usize = 5;
const REPORTS: &str = "application/x-ndjson";

/// How far some work has come. Each replaces the one before.
#[derive(Serialize)]
pub(super) struct Report {
    pub text: String,
    /// After a dry run that leaves something to do: what the confirmation must bring along.
    pub ticket: Option<String>,
    pub is_last: bool,
}

impl Report {
    pub fn new(lines: impl IntoIterator<Item = String>) -> Self {
        let text = Vec::from_iter(lines.into_iter().map(|line| text::visible(&line))).join("\n");
        Self { text, ticket: None, is_last: true }
    }

    fn line(&self) -> String {
        json::line(self) + "\n"
    }
}

impl IntoResponse for Report {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, REPORTS)], self.line()).into_response()
    }
}

/// The offers that passed a dry run, each with the digest of what it would do.
type Previewed = Vec<(Offer, u32)>;

/// What the latest dry runs found acceptable, each under its ticket.
pub(super) type Previews = Mutex<VecDeque<(String, Previewed)>>;

#[derive(Default)]
struct Tally {
    accepted: u64,
    needless: u64,
    refused: u64,
    /// Some causes of refusal, each with its count and the first target that gave it.
    causes: BTreeMap<String, (u64, Address)>,
    examples: Vec<String>,
}

impl Tally {
    /// Fails unless `error` is the target's own refusal.
    fn refuse(&mut self, target: &Address, error: anyhow::Error) -> Result<()> {
        let cause = match error.downcast_ref::<Error>() {
            None | Some(Error::Store(_) | Error::OutcomeUnknown(_) | Error::ShuttingDown) => {
                return Err(error);
            }
            Some(refusal) => without_address(refusal, target),
        };
        self.refused += 1;
        if self.causes.len() < EXAMPLES || self.causes.contains_key(&cause) {
            self.causes.entry(cause).or_insert((0, target.clone())).0 += 1;
        }
        Ok(())
    }

    fn lines(&self, total: usize, outcome: &str) -> Vec<String> {
        let mut lines =
            vec![format!("{} of {}: {outcome}", HumanCount(self.accepted), HumanCount(total as u64))];
        lines.extend((self.needless > 0).then(|| format!("{}: needless", HumanCount(self.needless))));
        let causes = self.causes.iter();
        lines.extend(causes.map(|(cause, (count, first))| {
            format!("{} (such as {}) {cause}", HumanCount(*count), first.id())
        }));
        let others = self.refused - self.causes.values().map(|(count, _)| count).sum::<u64>();
        lines.extend((others > 0).then(|| format!("{}: refused for other reasons", HumanCount(others))));
        [lines, self.examples.clone()].concat()
    }
}

struct Job {
    console: Arc<Console>,
    actor: Actor,
    wish: Wish,
    filter: Filter,
    reports: mpsc::Sender<Report>,
    /// The lines of the latest report.
    progress: Vec<String>,
}

impl Job {
    /// Fails if the operator has gone, or has pressed Stop.
    async fn report(&mut self, lines: Vec<String>) -> Result<()> {
        self.progress = lines;
        let report = Report { is_last: false, ..Report::new(self.progress.clone()) };
        self.reports.send(report).await.ok().context("nobody follows it")
    }

    /// All are chosen before any is acted on, since an action can move its target in a listing.
    async fn choose<T: Listed>(&mut self) -> Result<Vec<Offer>> {
        let (admin, filter, mut offers) = (self.actor.admin.clone(), self.filter.clone(), Vec::new());
        let mut pages = Pages::<T>::new(&admin, &filter, usize::MAX);
        while let Some(page) = pages.next().await? {
            offers.extend(page.iter().filter_map(|item| item.part_in(&self.wish)));
            self.report(vec![format!("Counting: {}", HumanCount(offers.len() as u64))]).await?;
        }
        Ok(offers)
    }

    /// Returns the ticket, if any target would accept.
    async fn rehearse(&mut self, offers: Vec<Offer>) -> Result<Option<String>> {
        offers.first().map_or(Ok(()), |offer| self.actor.check_answers(offer))?;
        let (mut tally, mut accepted) = (Tally::default(), Vec::new());
        self.report(tally.lines(offers.len(), REHEARSED)).await?;
        for some in offers.chunks(AT_ONCE) {
            let rehearsals =
                join_all(Vec::from_iter(some.iter().map(|offer| self.actor.rehearse(offer.clone())))).await;
            for (offer, rehearsal) in some.iter().zip(rehearsals) {
                match rehearsal {
                    Err(error) => tally.refuse(&offer.address, error)?,
                    Ok(rehearsal) if rehearsal.is_needless => tally.needless += 1,
                    Ok(rehearsal) => {
                        tally.accepted += 1;
                        let digest = rehearsal.digest();
                        if accepted.len() < EXAMPLES && !rehearsal.effects.is_empty() {
                            tally.examples.push(format!("For example, {}:", offer.address.id()));
                            tally.examples.extend(rehearsal.effects);
                        }
                        accepted.push((rehearsal.offer, digest));
                    }
                }
            }
            self.report(tally.lines(offers.len(), REHEARSED)).await?;
        }
        if accepted.is_empty() {
            return Ok(None);
        }
        let (ticket, mut previews) = (uuid::Uuid::new_v4().to_string(), self.console.previews.lock().await);
        previews.push_front((ticket.clone(), accepted));
        previews.truncate(PREVIEWS_KEPT);
        Ok(Some(ticket))
    }

    /// Acts on those of `previewed` that are still among the `chosen`.
    async fn carry_out(&mut self, mut previewed: Previewed, chosen: Vec<Offer>) -> Result<()> {
        let identity = |offer: &Offer| (offer.address.clone(), offer.wish.to_string());
        let (chosen, total): (HashSet<_>, _) = (chosen.iter().map(identity).collect(), previewed.len());
        previewed.retain(|(offer, _)| chosen.contains(&identity(offer)));
        let (mut tally, left) = (Tally::default(), (total - previewed.len()) as u64);
        tally.examples.extend(
            (left > 0).then(|| {
                format!("{}: left alone, since the filter no longer lets them pass", HumanCount(left))
            }),
        );
        self.actor.admin = Arc::new(self.actor.admin.in_bulk(&self.filter).await?);
        self.report(tally.lines(total, self.actor.outcome)).await?;
        for some in previewed.chunks(AT_ONCE) {
            let results = join_all(Vec::from_iter(
                some.iter().map(|(offer, digest)| self.actor.carry_out(offer, Some(*digest))),
            ))
            .await;
            for ((offer, _), result) in some.iter().zip(results) {
                match result {
                    Ok(()) => tally.accepted += 1,
                    Err(error) => tally.refuse(&offer.address, error)?,
                }
            }
            self.report(tally.lines(total, self.actor.outcome)).await?;
        }
        Ok(())
    }

    async fn run<T: Listed>(mut self, previewed: Option<Previewed>) {
        let worked = async {
            let chosen = self.choose::<T>().await?;
            match previewed {
                None => self.rehearse(chosen).await,
                Some(previewed) => self.carry_out(previewed, chosen).await.map(|()| None),
            }
        };
        let last = match worked.await {
            Ok(ticket) => Report { ticket, ..Report::new(self.progress) },
            Err(error) => Report::new(
                [vec![format!("It stopped early: {}", text::explain(&error))], self.progress].concat(),
            ),
        };
        // A closed file is let go before the page is told, and reads it again.
        drop(self.actor);
        let _ = self.reports.send(last).await;
    }
}

async fn begin<T: Listed + 'static>(visit: Visit, answers: Answers) -> Result<Response> {
    let wish = serde_json::from_str(&answers.in_bulk).context("there is no such action")?;
    ensure!(T::IN_BULK.contains(&wish), "`{wish}` cannot be done to {} in bulk", T::PLURAL);
    let actor = Actor::new(&visit.console, answers).await?;
    let filter = visit.query::<Choice>()?.filter::<T>(&kinds_of::<T>(&actor.admin).await?)?;
    let mut previewed = None;
    if !actor.answers.dry_run {
        let mut previews = visit.console.previews.lock().await;
        let found = previews.iter().position(|(ticket, _)| *ticket == actor.answers.ticket);
        let (_, offers) = found
            .and_then(|found| previews.remove(found))
            .context("its preview is used or gone; preview it again")?;
        previewed = Some(offers);
    }
    let (reports, mut sent) = mpsc::channel(1);
    tokio::spawn(
        Job { console: visit.console, actor, wish, filter, reports, progress: Vec::new() }
            .run::<T>(previewed),
    );
    let lines = futures::stream::poll_fn(move |cx| {
        sent.poll_recv(cx).map(|report| report.map(|report| Ok::<_, Infallible>(report.line())))
    });
    Ok(([(CONTENT_TYPE, REPORTS)], Body::from_stream(lines)).into_response())
}

pub(super) async fn bulk<T: Listed + 'static>(visit: Visit, Form(answers): Form<Answers>) -> Response {
    begin::<T>(visit, answers).await.unwrap_or_else(|error| refusal(&error))
}
