//! The other members of a cluster, and what is on its way to them. The store is the only way there.

mod channel;
mod note;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use self::channel::Channel;
pub(super) use self::channel::Packet;
pub(super) use self::note::{Answer, Errand, Note, Wish};
use super::behavior::Company;
use super::shared::{Topic, store_backoff, telemetry};
use crate::store::{Cluster, Epoch, Roster};
use crate::{Address, Kind, wire};

pub(super) struct Peers {
    pub(super) company: Arc<Company>,
    state: Mutex<State>,
    /// Rung when a packet may be due.
    outgoing: Notify,
    /// Rung when a peer has confirmed notes, or has gone.
    confirmed: Notify,
}

#[derive(Default)]
struct State {
    peers: BTreeMap<Epoch, Peer>,
    /// The types whose commits this node wants to hear of.
    followed: BTreeSet<Kind>,
    last_errand: u64,
}

#[derive(Default)]
struct Peer {
    channel: Channel,
    /// Who awaits each errand that it has been sent.
    errands: BTreeMap<u64, oneshot::Sender<Answer>>,
    follows: BTreeSet<Kind>,
    has_said_farewell: bool,
}

impl Peer {
    fn tell(&mut self, note: &Note) {
        self.channel.push(wire::encode(note).into());
    }
}

/// Takes a wait back if its caller goes away.
struct Awaited<'a>(&'a Peers, Epoch, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let Self(peers, to, number) = *self;
        peers.with(to, |peer| peer.errands.remove(&number).map(|_| peer.tell(&Note::GiveUp(number))));
    }
}

impl Peers {
    pub(super) fn new(company: Arc<Company>) -> Self {
        let (state, outgoing, confirmed) = Default::default();
        let peers = Self { company, state, outgoing, confirmed };
        peers.meet(&peers.company.roster());
        peers
    }

    fn with<T>(&self, member: Epoch, act: impl FnOnce(&mut Peer) -> T) -> Option<T> {
        let result = self.state.lock().peers.get_mut(&member).map(act);
        self.outgoing.notify_one();
        result
    }

    /// Makes the peers those of `roster`. The errands of any that has gone are left with no answer.
    pub(super) fn meet(&self, roster: &Roster) {
        let State { peers, followed, .. } = &mut *self.state.lock();
        peers.retain(|member, _| roster.members.contains_key(member));
        for member in roster.members.keys().filter(|member| **member != self.company.member()) {
            let peer = peers.entry(*member).or_insert_with(|| {
                let mut peer = Peer::default();
                followed.iter().for_each(|kind| peer.tell(&Note::Follow(kind.clone())));
                peer
            });
            // Wake-ups that went by the last roster may have gone to the wrong node.
            peer.tell(&Note::LookAgain);
        }
        self.outgoing.notify_one();
        self.confirmed.notify_waiters();
    }

    pub(super) fn tell(&self, member: Epoch, note: &Note) {
        self.with(member, |peer| peer.tell(note));
    }

    pub(super) fn tell_all(&self, note: &Note) {
        self.state.lock().peers.values_mut().for_each(|peer| peer.tell(note));
        self.outgoing.notify_one();
    }

    /// The answer of `member`, or `None` if it lost its lease first.
    pub(super) async fn send(&self, member: Epoch, errand: &Errand) -> Option<Answer> {
        let (answer, answered) = oneshot::channel();
        let number = {
            let mut state = self.state.lock();
            state.last_errand += 1;
            state.last_errand
        };
        let note = Bytes::from(wire::encode(&Note::Errand(number, errand.clone())));
        let is_sent = self.with(member, |peer| {
            if !peer.has_said_farewell {
                peer.errands.insert(number, answer);
                peer.channel.push(note);
            }
            !peer.has_said_farewell
        });
        if is_sent != Some(true) {
            return Some(Answer::NotHere);
        }
        telemetry::count_forwarded_call();
        let _awaited = errand.is_wait().then(|| Awaited(self, member, number));
        answered.await.ok()
    }

    pub(super) fn note_answer(&self, from: Epoch, number: u64, answer: Answer) {
        if let Some(caller) = self.with(from, |peer| peer.errands.remove(&number)).flatten() {
            let _ = caller.send(answer);
        }
    }

    pub(super) fn note_farewell(&self, from: Epoch) {
        self.with(from, |peer| {
            peer.has_said_farewell = true;
            std::mem::take(&mut peer.errands)
                .into_values()
                .for_each(|caller| drop(caller.send(Answer::NotHere)));
        });
    }

    pub(super) fn note_follower(&self, from: Epoch, kind: Kind) {
        self.with(from, |peer| {
            peer.follows.insert(kind);
            // It has been listening since before this node knew.
            peer.tell(&Note::LookAgain);
        });
    }

    /// Has the others announce their commits on `topics`.
    pub(super) fn follow(&self, topics: &[Topic]) {
        let State { peers, followed, .. } = &mut *self.state.lock();
        for kind in topics.iter().filter_map(Topic::kind).filter(|kind| followed.insert((*kind).clone())) {
            peers.values_mut().for_each(|peer| peer.tell(&Note::Follow(kind.clone())));
            self.outgoing.notify_one();
        }
    }

    /// Tells each of the others what concerns it of a commit: its topics, and the recipients of its messages.
    pub(super) fn announce(&self, topics: &[Topic], recipients: Vec<Address>) {
        let (roster, mut by_owner) = (self.company.roster(), BTreeMap::<_, Vec<_>>::new());
        for recipient in recipients {
            by_owner.entry(roster.owner_of(&recipient)).or_default().push(recipient);
        }
        for (member, peer) in &mut self.state.lock().peers {
            let followed =
                topics.iter().filter(|topic| topic.kind().is_some_and(|kind| peer.follows.contains(kind)));
            let followed = Vec::from_iter(BTreeSet::from_iter(followed).into_iter().cloned());
            let news = (!followed.is_empty()).then_some(Note::Announce(followed));
            for note in by_owner.remove(&Some(*member)).map(Note::Wake).iter().chain(&news) {
                peer.tell(note);
                self.outgoing.notify_one();
            }
        }
    }

    /// The notes in `packet` that this node has not had yet.
    pub(super) fn open(&self, packet: Packet) -> Vec<Bytes> {
        let notes = self.with(packet.from, |peer| peer.channel.receive(packet, Instant::now()));
        self.confirmed.notify_waiters();
        notes.unwrap_or_default()
    }

    /// Ends once every peer has had all that it was told.
    pub(super) async fn until_confirmed(&self) {
        loop {
            let confirmed = self.confirmed.notified();
            if self.state.lock().peers.values().all(|peer| peer.channel.is_confirmed()) {
                return;
            }
            confirmed.await;
        }
    }

    fn due_packets(&self) -> (Vec<(Epoch, Packet)>, Option<Instant>) {
        let (peers, now) = (&mut self.state.lock().peers, Instant::now());
        let packet = |(to, peer): (&Epoch, &mut Peer)| {
            Some((*to, peer.channel.next_packet(self.company.member(), now)?))
        };
        let packets = peers.iter_mut().filter_map(packet).collect();
        (packets, peers.values().filter_map(|peer| peer.channel.next_due()).min())
    }

    /// Posts whatever is due, and never waits to fill a packet. It runs until it is dropped.
    pub(super) async fn post(&self, cluster: &dyn Cluster) {
        let mut failures = 0_u32;
        loop {
            let (packets, next_due) = self.due_packets();
            if packets.is_empty() {
                tokio::select! {
                    biased;
                    () = self.outgoing.notified() => {}
                    () = async { match next_due { Some(due) => sleep_until(due).await, None => pending().await } } => {}
                }
                continue;
            }
            let packets = packets.iter().map(|(to, packet)| (*to, wire::encode(packet))).collect();
            failures = match cluster.post(packets).await {
                Ok(()) => 0,
                Err(error) => {
                    tracing::debug!(%error, "packets for other nodes were lost, and are sent again");
                    sleep(store_backoff(failures)).await;
                    failures.saturating_add(1)
                }
            };
            tokio::task::consume_budget().await;
        }
    }
}
