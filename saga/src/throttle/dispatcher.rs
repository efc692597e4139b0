//! Reading a throttle's waiters in turn, and offering each a permit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use redrive_core::host::{Call, Company, Here, Node};
use redrive_core::scan::{Damage, Scan};
use redrive_core::store::{KeyRange, Row, StoreError};
use redrive_core::{Address, Error, doubling, wire};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::ledger::{Findings, Next, Search, Use};
use super::queue::{Permit, Queue};
use crate::stored::journal::ThreadId;
use crate::stored::throttle::{self, Part, Waiter, key_of_waiter};

/// Each offer keeps a run in memory until its commit. This is enough to fill commits.
const MOST_OFFERS: usize = 512;
/// Mostly a few permits are free, so little of each key is read.
const FIRST_PAGE: usize = 16;
/// How long a waiter that could not take its permit is passed over, so that it holds up nobody.
const SHORTEST_SHELVING: Duration = Duration::from_millis(200);
const SHELVING_OF_BROKEN: Duration = Duration::from_mins(1);
const LONGEST_SHELVING: Duration = Duration::from_hours(1);

/// A permit for the waiter whose row has the key `row`.
pub(crate) struct Offer {
    pub(crate) thread: ThreadId,
    pub(crate) row: Vec<u8>,
    pub(crate) permit: Permit,
}

/// Makes a call that holds a permit, which fails if `address` has moved. Its permit cannot follow.
pub(crate) async fn call_with_permit<C: Call<Reply = ()>>(
    node: &Node,
    address: &Address,
    call: C,
) -> Result<(), Error> {
    match node.call_here(address, call).await? {
        Here::Done(()) => Ok(()),
        Here::Elsewhere(_) => Err(Error::refused(address, "it is moving between nodes")),
    }
}

/// Makes an offer to the run at an address, and ends after the commit that answers it.
pub(crate) type Deliver = fn(Arc<Node>, Address, Offer) -> BoxFuture<'static, Result<(), Error>>;

/// A waiter to whom an offer has been made.
struct Offered {
    row: Vec<u8>,
    key: Arc<str>,
    undo: bool,
    at: Instant,
}

impl Offered {
    fn shelving_after(&self, error: &Error) -> Duration {
        match error {
            _ if error.is_unrecoverable() => SHELVING_OF_BROKEN,
            // A commit fails for all who are in it, so that says nothing of this waiter.
            Error::OutcomeUnknown(_) => SHORTEST_SHELVING,
            // One whose recovery times out must leave the permit to others for most of the time.
            _ => (self.at.elapsed() * 4).clamp(SHORTEST_SHELVING, LONGEST_SHELVING),
        }
    }
}

type Answered = (Offered, Result<(), Error>);

/// The first waiters of one key.
struct Line {
    key: Arc<str>,
    waiters: VecDeque<(Vec<u8>, Waiter)>,
    /// How many of them this search can use.
    wanted: usize,
    has_more: bool,
}

/// The waiting undos, or the rest.
struct Lane {
    part: Part,
    /// The key whose turn came last.
    last_served: Option<Arc<str>>,
    /// How many keys shared the permits last time, which says how much of each to read.
    width: usize,
}

/// A search, which goes back to the ledger however it ends.
struct OpenSearch {
    queue: Arc<Queue>,
    search: Search,
    findings: Findings,
    is_complete: bool,
}

impl Drop for OpenSearch {
    fn drop(&mut self) {
        self.findings.is_partial |= !self.is_complete;
        let (search, findings) = (std::mem::take(&mut self.search), std::mem::take(&mut self.findings));
        self.queue.change(|ledger, now| ledger.end_search(search, findings, now));
    }
}

pub(super) struct Dispatcher {
    queue: Arc<Queue>,
    node: Arc<Node>,
    deliver: Deliver,
    /// Each node of a cluster has `Limit::Steps` to itself, and shares only the rows of its queue.
    only_runs_of: Option<Arc<Company>>,
    lanes: [Lane; 2],
    offers: JoinSet<Answered>,
    /// The rows of those who have an offer or are shelved, which a search passes over.
    passed_over: BTreeSet<Vec<u8>>,
    /// By when they are looked at again.
    shelved: BTreeMap<Instant, Vec<Offered>>,
}

impl Dispatcher {
    pub(super) fn new(queue: Arc<Queue>, node: Arc<Node>, deliver: Deliver) -> Self {
        let lanes =
            [Part::WaitingUndos, Part::Waiting].map(|part| Lane { part, last_served: None, width: 1 });
        Self {
            only_runs_of: node.company().filter(|_| queue.address == throttle::of_all_steps()),
            queue,
            node,
            deliver,
            lanes,
            offers: JoinSet::new(),
            passed_over: BTreeSet::new(),
            shelved: BTreeMap::new(),
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self) {
        let mut failures = 0;
        loop {
            while let Some(answered) = self.offers.try_join_next() {
                self.note_answer(answered);
            }
            let can_offer = self.offers.len() < MOST_OFFERS;
            match can_offer.then(|| self.queue.read(|ledger, now| ledger.next(now))) {
                None => self.wait(None).await,
                Some(Next::Wait { until }) => self.wait(until).await,
                Some(Next::Search(search)) => match self.search(search).await {
                    Ok(()) => failures = 0,
                    Err(error) => {
                        tracing::warn!(throttle = %self.queue.address, %error, "its queue could not be read, and is tried again");
                        failures += 1;
                        sleep(doubling(Duration::from_millis(20), Duration::from_secs(2), failures)).await;
                    }
                },
            }
            // A store may answer without ever yielding.
            tokio::task::consume_budget().await;
        }
    }

    async fn wait(&mut self, until: Option<redrive_core::Timestamp>) {
        let (queue, unshelve_at) = (self.queue.clone(), self.shelved.keys().next().copied());
        let expiry = async {
            match until {
                Some(until) => queue.clock.sleep_until(until).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(answered) = self.offers.join_next() => self.note_answer(answered),
            () = async { sleep_until(unshelve_at.unwrap_or_else(Instant::now)).await }, if unshelve_at.is_some() => {
                for shelved in self.shelved.pop_first().into_iter().flat_map(|(_, shelved)| shelved) {
                    self.look_again(&shelved);
                }
            }
            () = queue.work.notified() => {}
            () = expiry => {}
        }
    }

    fn note_answer(&mut self, answered: Result<Answered, JoinError>) {
        match answered {
            Ok((offered, Err(error))) => {
                tracing::warn!(throttle = %self.queue.address, %error, "a waiter is passed over for now");
                self.shelved
                    .entry(Instant::now() + offered.shelving_after(&error))
                    .or_default()
                    .push(offered);
            }
            // Even after a success: a run that reloads in that commit loses the permit, and keeps its row.
            Ok((offered, Ok(()))) => self.look_again(&offered),
            // Its waiter would be passed over for good, so a panic must end the tenure.
            Err(error) => {
                if let Ok(panic) = error.try_into_panic() {
                    std::panic::resume_unwind(panic);
                }
            }
        }
    }

    fn look_again(&mut self, offered: &Offered) {
        self.passed_over.remove(&offered.row);
        self.queue.change(|ledger, _| ledger.hint(&offered.key, offered.undo));
    }

    async fn search(&mut self, search: Search) -> Result<(), StoreError> {
        let findings = Findings::default();
        let mut open = OpenSearch { queue: self.queue.clone(), search, findings, is_complete: false };
        self.search_lanes(&open.search, &mut open.findings).await?;
        open.is_complete = true;
        Ok(())
    }

    async fn search_lanes(&mut self, search: &Search, findings: &mut Findings) -> Result<(), StoreError> {
        if search.may_have_undos {
            let undos = Part::WaitingUndos.all_of(&self.queue.address);
            let first = Scan::rows(self.node.reader(), undos).passing_damage(&drop).take(1).await?;
            findings.saw_undos = !first.is_empty();
        }
        for lane in usize::from(!findings.saw_undos)..self.lanes.len() {
            let room = self.queue.read(|ledger, now| ledger.room(now)).min(MOST_OFFERS - self.offers.len());
            // New work waits for as long as an undo that could go has not been reached.
            if room == 0 || findings.is_partial {
                findings.is_partial = true;
                break;
            }
            let lines = self.gather(&self.lanes[lane], search, room, findings).await?;
            self.deal(lane, lines, room, findings);
        }
        Ok(())
    }

    /// The stretches of the lane to read, beginning after the key whose turn came last.
    fn stretches(&self, lane: &Lane, search: &Search) -> Vec<KeyRange> {
        let of_key = |key: &str| KeyRange::prefix(&lane.part.of(&self.queue.address).text(key));
        let whole = lane.part.all_of(&self.queue.address);
        let turn = lane.last_served.as_deref().map_or(whole.start.clone(), |key| of_key(key).end);
        if search.is_backlog {
            return vec![KeyRange { start: turn.clone(), ..whole.clone() }, KeyRange { end: turn, ..whole }];
        }
        let mut hinted = Vec::from_iter(search.hinted_keys().map(|key| of_key(key)));
        let served = hinted.partition_point(|range| range.start < turn);
        hinted.rotate_left(served);
        hinted
    }

    /// The lines of as many keys as there are permits, in the order of their turns.
    async fn gather(
        &self,
        lane: &Lane,
        search: &Search,
        room: usize,
        findings: &mut Findings,
    ) -> Result<Vec<Line>, StoreError> {
        let address = &self.queue.address;
        let on_damage = |damage| self.node.note_damage(format_args!("the queue of {address}"), damage);
        let mut lines = Vec::new();
        for stretch in self.stretches(lane, search) {
            let mut rows =
                Scan::rows(self.node.reader(), stretch).first_page(FIRST_PAGE).passing_damage(&on_damage);
            let mut line: Option<Line> = None;
            while let Some(row) = rows.next().await? {
                let (key, waiter) = match self.read_waiter(&row) {
                    Ok(Some(found)) => found,
                    Ok(None) => continue,
                    Err(error) => {
                        on_damage(Damage::Row(error));
                        continue;
                    }
                };
                end_line(line.take_if(|line| line.key != key), &mut lines, findings);
                if line.is_none() && lines.len() == room {
                    findings.is_partial = true;
                    return Ok(lines);
                }
                let line = line.get_or_insert_with(|| {
                    let wanted =
                        self.queue.read(|ledger, _| ledger.room_of(&key)).min(room.div_ceil(lane.width));
                    Line { key, waiters: VecDeque::new(), wanted, has_more: false }
                });
                if line.waiters.len() < line.wanted {
                    line.waiters.push_back((row.key, waiter));
                } else {
                    line.has_more = true;
                    rows.skip_to(&KeyRange::prefix(&lane.part.of(address).text(&line.key)).end);
                }
            }
            end_line(line, &mut lines, findings);
        }
        Ok(lines)
    }

    /// The waiter in `row` and its key, unless it is to be passed over.
    fn read_waiter(&self, row: &Row) -> Result<Option<(Arc<str>, Waiter)>, StoreError> {
        if self.passed_over.contains(&row.key) {
            return Ok(None);
        }
        let waiter: Waiter = wire::decode(&row.value, "a throttle's waiter")?;
        let is_served = self.only_runs_of.as_ref().is_none_or(|company| company.owns(&waiter.run));
        Ok(Some((key_of_waiter(&row.key)?, waiter)).filter(|_| is_served))
    }

    /// Gives each line one permit in turn, until the permits or the lines run out.
    fn deal(&mut self, lane: usize, lines: Vec<Line>, mut room: usize, findings: &mut Findings) {
        self.lanes[lane].width = lines.len().max(1);
        let (mut lines, undo) = (VecDeque::from(lines), self.lanes[lane].part == Part::WaitingUndos);
        while let Some(mut line) = lines.pop_front() {
            let key = line.key.clone();
            if line.waiters.is_empty() && !line.has_more {
                continue;
            }
            let Some((row, waiter)) = line.waiters.pop_front_if(|_| room > 0 && self.hand_out(&key)) else {
                // Too few of the line may have been read, and new work must not have what is left.
                findings.is_partial |= undo && self.queue.read(|ledger, _| ledger.room_of(&key)) > 0;
                findings.left_waiting.insert(key);
                continue;
            };
            room -= 1;
            self.lanes[lane].last_served = Some(key.clone());
            self.offer(Offered { row, key, undo, at: Instant::now() }, waiter);
            lines.push_back(line);
        }
    }

    /// Counts a permit for `key`, if there is still room for it.
    fn hand_out(&self, key: &Arc<str>) -> bool {
        self.queue.read(|ledger, now| {
            let has_room = ledger.room(now) > 0 && ledger.room_of(key) > 0;
            if has_room {
                ledger.hand_out(key);
            }
            has_room
        })
    }

    fn offer(&mut self, offered: Offered, waiter: Waiter) {
        self.passed_over.insert(offered.row.clone());
        let permit = Permit::new(self.queue.clone(), offered.key.clone(), Use::Unstarted);
        let offer = Offer { thread: waiter.thread, row: offered.row.clone(), permit };
        let answer = (self.deliver)(self.node.clone(), waiter.run, offer);
        self.offers.spawn(async { (offered, answer.await) });
    }
}

/// A key that is at its limit takes no turn, so that it delays no other.
fn end_line(line: Option<Line>, lines: &mut Vec<Line>, findings: &mut Findings) {
    match line {
        Some(line) if line.waiters.is_empty() => drop(findings.left_waiting.insert(line.key)),
        line => lines.extend(line),
    }
}
