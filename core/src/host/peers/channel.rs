//! One node's way to another, which delivers notes once and in order over packets that may be lost or repeated.
//! Nothing here does I/O or reads a clock.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::doubling;
use crate::store::{Epoch, PAGE_BYTES};

/// A receipt waits this long for a packet that goes its way anyhow.
const RECEIPT_DELAY: Duration = Duration::from_millis(50);
const FIRST_RESEND: Duration = Duration::from_millis(400);
const LONGEST_RESEND: Duration = Duration::from_secs(3);

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::host) struct Packet {
    pub(in crate::host) from: Epoch,
    /// How many notes its sender has had from its recipient.
    received: u64,
    /// The number of the first of `notes`, from 0.
    first: u64,
    notes: Vec<Bytes>,
}

#[derive(Default)]
pub(super) struct Channel {
    /// The notes that the peer is not known to have, and how many came before them.
    unconfirmed: VecDeque<Bytes>,
    confirmed: u64,
    /// How many of them have been sent.
    sent: usize,
    resend_at: Option<Instant>,
    resends: u32,
    received: u64,
    receipt_at: Option<Instant>,
}

impl Channel {
    pub(super) fn push(&mut self, note: Bytes) {
        self.unconfirmed.push_back(note);
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// When it next has a packet, if nothing is pushed meanwhile.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.resend_at.into_iter().chain(self.receipt_at).min()
    }

    /// The packet to send now, if any.
    pub(super) fn next_packet(&mut self, from: Epoch, now: Instant) -> Option<Packet> {
        if self.resend_at.take_if(|due| *due <= now).is_some() {
            (self.sent, self.resends) = (0, self.resends.saturating_add(1));
        }
        let mut bytes = 0;
        let mut notes = Vec::new();
        for note in self.unconfirmed.range(self.sent..) {
            if bytes >= PAGE_BYTES {
                break;
            }
            bytes += note.len();
            notes.push(note.clone());
        }
        if notes.is_empty() && self.receipt_at.is_none_or(|due| due > now) {
            return None;
        }
        let first = self.confirmed + self.sent as u64;
        self.sent += notes.len();
        self.receipt_at = None;
        self.await_receipt(now);
        Some(Packet { from, received: self.received, first, notes })
    }

    /// The notes in `packet` that are next.
    pub(super) fn receive(&mut self, packet: Packet, now: Instant) -> Vec<Bytes> {
        let news = (packet.received.saturating_sub(self.confirmed) as usize).min(self.unconfirmed.len());
        if news > 0 {
            self.unconfirmed.drain(..news);
            self.confirmed += news as u64;
            (self.sent, self.resend_at, self.resends) = (self.sent.saturating_sub(news), None, 0);
            self.await_receipt(now);
        }
        if !packet.notes.is_empty() {
            self.receipt_at.get_or_insert(now + RECEIPT_DELAY);
        }
        // After a gap nothing is taken, and the peer sends it all again.
        let Some(repeated) = self.received.checked_sub(packet.first) else { return Vec::new() };
        let notes = Vec::from_iter(packet.notes.into_iter().skip(repeated as usize));
        self.received += notes.len() as u64;
        notes
    }

    fn await_receipt(&mut self, now: Instant) {
        if self.sent > 0 {
            self.resend_at
                .get_or_insert(now + doubling(FIRST_RESEND, LONGEST_RESEND, self.resends.saturating_add(1)));
        }
    }
}
