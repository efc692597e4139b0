//! The messages that an inbox has passed and that must wait: each that fails, and its sender's later
//! ones. They are known by their numbers, so that one is tried again with no search of the inbox.

use std::collections::{BTreeMap, BTreeSet};

use crate::message::StoredMessage;
use crate::store::PAGE_BYTES;
use crate::{Address, Timestamp};

/// Whose messages keep their order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Sender {
    Known(Address),
    /// The message of this number came from outside the engine, and waits for no other.
    Outside(u64),
}

impl Sender {
    fn of(number: u64, stored: &StoredMessage) -> Self {
        stored.from.clone().map_or(Self::Outside(number), Self::Known)
    }
}

/// One sender's messages.
#[derive(Default)]
struct Line {
    /// The size of each, by its number.
    waiting: BTreeMap<u64, usize>,
    /// When they are read again, unless the first is parked.
    turn: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Lines {
    by_sender: BTreeMap<Sender, Line>,
    turns: BTreeSet<(Timestamp, Sender)>,
}

impl Lines {
    pub(super) fn next_turn(&self) -> Option<Timestamp> {
        self.turns.first().map(|(turn, _)| *turn)
    }

    /// Whether an earlier message of the same sender waits.
    pub(super) fn holds(&self, number: u64, stored: &StoredMessage) -> bool {
        let line = self.by_sender.get(&Sender::of(number, stored));
        line.is_some_and(|line| line.waiting.range(..number).next().is_some())
    }

    /// Has a message wait until `turn`, or for as long as an earlier one does.
    pub(super) fn join(&mut self, number: u64, stored: &StoredMessage, size: usize, turn: Option<Timestamp>) {
        let sender = Sender::of(number, stored);
        self.by_sender.entry(sender.clone()).or_default().waiting.insert(number, size);
        if !self.holds(number, stored) {
            self.set_turn(sender, turn);
        }
    }

    /// Makes it the turn of a message's line. Without `stored`, the line has to be searched for.
    pub(super) fn hurry(&mut self, number: u64, stored: Option<&StoredMessage>) {
        let search = || {
            let found = self.by_sender.iter().find(|(_, line)| line.waiting.contains_key(&number));
            found.map(|(sender, _)| sender.clone())
        };
        if let Some(sender) = stored.map(|stored| Sender::of(number, stored)).or_else(search) {
            self.set_turn(sender, Some(Timestamp::MIN));
        }
    }

    /// Takes out up to `limit` messages, or a page of bytes, whose turn has come.
    pub(super) fn take_due(&mut self, now: Timestamp, limit: usize) -> Vec<u64> {
        let (mut due, mut bytes) = (Vec::new(), 0);
        while due.len() < limit
            && bytes < PAGE_BYTES
            && let Some((_, sender)) = self.turns.first().filter(|(turn, _)| *turn <= now).cloned()
            && let Some(line) = self.by_sender.get_mut(&sender)
            && let Some((number, size)) = line.waiting.pop_first()
        {
            due.push(number);
            bytes += size;
            if line.waiting.is_empty() {
                self.set_turn(sender.clone(), None);
                self.by_sender.remove(&sender);
            } else {
                // A long line goes behind the others that are due.
                self.set_turn(sender, Some(now));
            }
        }
        due
    }

    fn set_turn(&mut self, sender: Sender, turn: Option<Timestamp>) {
        let Some(line) = self.by_sender.get_mut(&sender) else { return };
        if let Some(earlier) = std::mem::replace(&mut line.turn, turn) {
            self.turns.remove(&(earlier, sender.clone()));
        }
        if let Some(turn) = turn {
            self.turns.insert((turn, sender));
        }
    }
}
