//! Doing what the other nodes ask.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::poll_immediate;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Tenure;
use super::routing::{Awaits, lost_reply};
use crate::host::activation::{Input, Wake};
use crate::host::behavior::{Barrier, CarriedError, Content, Replies, Unpacked, headed, unpack_for_any};
use crate::host::peers::{Answer, Errand, Note, Packet, Peers, Wish};
use crate::host::shared::{Stage, store_backoff};
use crate::store::{Cluster, Epoch};
use crate::{Address, Error, wire};

/// A packet from a node that has only just joined waits this long for the roster that has it.
const INTRODUCTION: Duration = Duration::from_secs(1);

/// The waits that are being served, by their callers and numbers, each with what ends it.
pub(super) type Waits = Mutex<BTreeMap<(Epoch, u64), CancellationToken>>;

impl Tenure {
    /// Collects packets, and acts on their notes in order. It runs until it is dropped.
    pub(super) async fn collect(self: &Arc<Self>, peers: &Arc<Peers>, cluster: &dyn Cluster) {
        let mut failures = 0_u32;
        loop {
            let packets = match cluster.collect(self.term.epoch).await {
                Ok(packets) => packets,
                Err(error) => {
                    tracing::debug!(%error, "packets from other nodes could not be collected");
                    failures = failures.saturating_add(1);
                    sleep(store_backoff(failures)).await;
                    continue;
                }
            };
            failures = 0;
            for packet in packets {
                match wire::decode(&packet, "a packet") {
                    Ok(packet) => self.open(peers, packet).await,
                    Err(error) => tracing::error!(%error, "what another node sent is passed over"),
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn open(self: &Arc<Self>, peers: &Arc<Peers>, packet: Packet) {
        let from = packet.from;
        if from > peers.company.roster().version {
            self.roster_is_stale.notify_one();
            let _ = timeout(INTRODUCTION, peers.company.until(|roster| roster.version >= from)).await;
        }
        for note in peers.open(packet) {
            match wire::decode(&note, "a note") {
                Ok(note) => self.hear(peers, from, note).await,
                Err(error) => tracing::error!(%error, "what another node sent is passed over"),
            }
        }
    }

    async fn hear(self: &Arc<Self>, peers: &Arc<Peers>, from: Epoch, note: Note) {
        match note {
            Note::Errand(number, errand) => self.take_errand(peers, from, number, errand).await,
            Note::Answer(number, answer) => peers.note_answer(from, number, answer),
            Note::GiveUp(number) => {
                self.waits.lock().remove(&(from, number)).iter().for_each(CancellationToken::cancel)
            }
            Note::Wake(recipients) => self.wake_recipients(recipients),
            Note::Follow(kind) => peers.note_follower(from, kind),
            Note::Announce(topics) => self.term.subscriptions.announce(&topics),
            Note::LookAgain => {
                self.roster_is_stale.notify_one();
                self.look_again();
            }
            Note::Farewell => peers.note_farewell(from),
        }
    }

    fn wake_recipients(&self, recipients: Vec<Address>) {
        let is_crowd = recipients.len() > super::CROWD;
        for recipient in recipients {
            if is_crowd {
                self.wake_in_turn(recipient)
            } else {
                self.wake(&recipient, Wake::ForMessages, None)
            }
        }
    }

    /// Wakes whoever a wake-up or an announcement that went astray may have been for.
    pub(in crate::host) fn look_again(&self) {
        self.visited.notify_one();
        self.term.subscriptions.announce_everything();
    }

    async fn take_errand(self: &Arc<Self>, peers: &Arc<Peers>, from: Epoch, number: u64, errand: Errand) {
        // Before the check, so that a node which leaves either waits for the answer or takes no errand.
        let owed = (!errand.is_wait()).then(|| self.term.activations.token());
        if self.is_deaf.load(Ordering::SeqCst) {
            return peers.tell(from, &Note::Answer(number, Answer::NotHere));
        }
        let given_up = CancellationToken::new();
        if errand.is_wait() {
            self.waits.lock().insert((from, number), given_up.clone());
        }
        let (tenure, peers) = (self.clone(), peers.clone());
        let mut answering = async move {
            if let Some(answer) = given_up.run_until_cancelled(tenure.serve(errand)).await {
                peers.tell(from, &Note::Answer(number, answer));
            }
            if owed.is_none() {
                tenure.waits.lock().remove(&(from, number));
            }
        }
        .boxed();
        // Polled here first, so that calls reach their mailbox in the order in which they were sent.
        if poll_immediate(&mut answering).await.is_none() {
            self.spawn("the serving of another node's call", Stage::Ended, answering);
        }
    }

    /// Does `errand`, if this node runs its address.
    pub(super) async fn serve(&self, errand: Errand) -> Answer {
        let served = if errand.is_from_task {
            self.term.own(self.try_serve(errand)).await
        } else {
            self.try_serve(errand).await
        };
        match served {
            Some(Ok(reply)) => Answer::Reply(reply),
            // These are this node's own troubles, with which it stored nothing.
            None | Some(Err(Error::ShuttingDown | Error::Standby)) => Answer::NotHere,
            Some(Err(error)) => Answer::Failed(CarriedError(error)),
        }
    }

    async fn try_serve(&self, errand: Errand) -> Option<Result<Vec<u8>, Error>> {
        let Errand { address, once, content, wants_reply, .. } = errand;
        let holding = self.term.holdings.of(&address)?;
        let factory = self.term.resources.catalog.factory(address.kind());
        let unknown = || Error::not_registered(address.kind());
        let (input, replies) = match content {
            Wish::Wait(wish) => {
                let Some(factory) = factory else { return Some(Err(unknown())) };
                return holding
                    .while_held(self.while_serving(factory.attend(&address, &wish)))
                    .await
                    .map(Result::flatten);
            }
            Wish::Instruction(instruction) => {
                (Input::Instruction(Box::new(instruction)), Replies::of::<Vec<u8>>())
            }
            Wish::Parcel(parcel) => match unpack_for_any(&parcel).or_else(|| factory?.unpack(&parcel)) {
                Some(Unpacked(Ok(Content::Call(call)), replies)) => {
                    (Input::Call(headed(parcel.headers, call)), replies)
                }
                Some(Unpacked(Ok(Content::Question(question)), replies)) => {
                    (Input::Question(question), replies)
                }
                Some(Unpacked(Err(error), _)) => return Some(Err(error)),
                None => return Some(Err(unknown())),
            },
        };
        // Nobody would hear that this build cannot recover the address, and another's could.
        if !wants_reply
            && self.term.company.as_ref().is_some_and(|company| company.is_mixed())
            && let Err(error) =
                self.offer(&address, Input::Question(Box::new(Barrier)), None, Awaits::Reply).await.ok()?
        {
            return Some(Err(error));
        }
        let awaits = if wants_reply { Awaits::Reply } else { Awaits::Room };
        let reply = self.offer(&address, input, once, awaits).await.ok()?;
        Some(reply.and_then(|reply| match awaits {
            Awaits::Reply => (replies.pack)(reply).map_err(|cause| lost_reply(&address, &cause)),
            Awaits::Room => Ok(Vec::new()),
        }))
    }
}
