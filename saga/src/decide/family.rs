//! A run's dealings with its children, its parent, and the entities that it asks.

use redrive_core::message::{Answer, ReplyTo};
use redrive_core::{Codec, Error, Payload, wire};

use super::Decider;
use crate::machine::Mode;
use crate::stored::control::{Addressed, Control, Parentage, Token};
use crate::stored::journal::{Entry, ThreadId};
use crate::{Cause, Failure, FailureKind, NodeRole, Outcome, Trigger};

/// How the trouble that a blocked run reports to its parent begins.
pub(crate) const BLOCKED_CHILD: &str = "it is blocked: ";

impl Decider<'_> {
    pub(super) fn token(&self, id: ThreadId) -> Vec<u8> {
        let (instance, undo) = self
            .thread(id)
            .work
            .as_ref()
            .map_or_else(Default::default, |work| (work.instance, work.undo.is_some()));
        wire::encode(&Token { uid: self.machine.identity.uid, thread: id, instance, undo })
    }

    /// The thread whose call in flight has `token`.
    fn caller(&self, token: &[u8]) -> Option<ThreadId> {
        let id = wire::decode::<Token>(token, "a token").ok()?.thread;
        let thread = self.machine.threads.get(&id)?;
        (thread.work.as_ref()?.flight.is_some() && !self.machine.is_step(thread) && self.token(id) == token)
            .then_some(id)
    }

    pub(crate) fn answered(&mut self, token: &[u8], answer: Answer) -> Result<(), Error> {
        let Some(id) = self.caller(token) else { return Ok(()) };
        let is_child = self.machine.shape.node(self.thread(id).at).role == NodeRole::Child;
        let result = match answer {
            Answer::Reply(reply) => Ok(Some(reply)),
            Answer::Done => Ok(None),
            Answer::Declined(reason) => Err(self.failure(id, FailureKind::Other, reason, false)),
            Answer::Refusal(cause) if is_child => {
                let cause: Cause = wire::decode(cause.bytes(), "a child's outcome")?;
                let failure = self.failure(
                    id,
                    FailureKind::ChildFailed,
                    format!("its child was compensated: {}", cause.trigger),
                    false,
                );
                if !cause.not_undone.is_empty() {
                    self.record(Entry::ChildLeft(
                        cause.not_undone.iter().map(|step| format!("{}/{step}", failure.step)).collect(),
                    ));
                }
                let detail = cause.failure().and_then(|failure| failure.detail.clone());
                if failure.undo { Ok(None) } else { Err(Failure { detail, ..failure }) }
            }
            Answer::Refusal(refusal) => {
                let detail = (refusal.codec() == Codec::Json)
                    .then(|| String::from_utf8_lossy(refusal.bytes()).into_owned());
                let message = format!(
                    "the entity refused{}",
                    detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
                );
                Err(Failure { detail, ..self.failure(id, FailureKind::Rejected, message, false) })
            }
        };
        match result {
            Ok(output) => self.record(Entry::Confirmed { thread: id, output }),
            Err(failure) => self.give_up(id, failure),
        }
        Ok(())
    }

    fn parentage(&self) -> Option<Parentage> {
        let Token { uid, instance, .. } =
            wire::decode(&self.machine.identity.parent()?.token, "a token").ok()?;
        Some(Parentage { uid, instance })
    }

    pub(crate) fn controlled(
        &mut self,
        addressed: Addressed,
        reply_to: Option<ReplyTo>,
    ) -> Result<(), Error> {
        let Addressed { control, only_for } = addressed;
        if only_for.is_some() && only_for != self.parentage() {
            return Ok(());
        }
        match (control, &self.machine.mode, reply_to) {
            (Control::Abort, Mode::Forward, _) if !self.machine.sealed => {
                self.record(Entry::CompensationBegun(Trigger::Cancelled))
            }
            (Control::Abort, ..) => {}
            (Control::Undo, Mode::Completed(_), Some(reply_to))
                if !self.machine.sealed && self.machine.identity.round == 0 =>
            {
                self.record(Entry::Recalled(reply_to));
            }
            (Control::Undo, ..) => {
                return self.refuse("it cannot be undone any more; undo its work by hand, then skip");
            }
            // Its answer is on its way. If it is recalled later, its parent is not paused then.
            (
                Control::ParentPaused(_) | Control::EndPauses,
                Mode::Completed(_) | Mode::Compensated(..),
                _,
            ) => {}
            (Control::ParentPaused(paused), ..) => self.change_pause(Entry::ParentPaused(paused)),
            (Control::EndPauses, ..) => self.end_pauses(),
            (Control::ReportAgain, ..) => self.report(None),
            (Control::Forget, ..) => self.forget(),
            (Control::GiveWay(uid), Mode::Compensated(..), _)
                if self.parentage().is_some_and(|own| own.uid == uid) =>
            {
                self.forget();
            }
            (Control::GiveWay(_) | Control::Granted(_), ..) => {}
            (Control::Claimed { claim, key, value }, ..) => self.claimed(claim, &key, value),
            (Control::Trouble { token, trouble }, ..) => {
                if let Some(id) = self.caller(&token) {
                    let child = self.machine.child_of(self.address, self.thread(id));
                    let trouble = trouble.zip(child).map(|(trouble, child)| {
                        self.failure(
                            id,
                            FailureKind::Other,
                            format!("{child} needs attention: {trouble}"),
                            false,
                        )
                    });
                    self.record(Entry::ChildTrouble { thread: id, trouble });
                }
            }
        }
        Ok(())
    }

    /// Sends `control` to the child that the thread has started. Returns whether there is one.
    pub(super) fn tell_child(&mut self, id: ThreadId, control: &Control) -> bool {
        let thread = self.thread(id);
        let Some((child, work)) = self.machine.child_of(self.address, thread).zip(thread.work.as_ref())
        else {
            return false;
        };
        let parentage = Parentage { uid: self.machine.identity.uid, instance: work.instance };
        self.decided.messages.push(control.message_for(child, Some(parentage)));
        true
    }

    /// Tells a child that is still going forward to stop. Returns whether there was one.
    pub(super) fn abort_child(&mut self, id: ThreadId) -> bool {
        let thread = self.thread(id);
        let going = thread
            .work
            .as_ref()
            .is_some_and(|work| work.flight.is_some() && work.undo.is_none() && !work.abort_sent);
        if !going || !self.tell_child(id, &Control::Abort) {
            return false;
        }
        self.record(Entry::AbortSent(id));
        self.drop_trouble(id);
        true
    }

    /// Stops showing the trouble of a child that has been sent something to end it. Otherwise the
    /// caller who sent that could be told that the run is still stuck.
    pub(super) fn drop_trouble(&mut self, id: ThreadId) {
        let thread = self.thread(id);
        let in_trouble = thread.work.as_ref().is_some_and(|work| work.child_trouble.is_some());
        if in_trouble && self.tell_child(id, &Control::ReportAgain) {
            self.record(Entry::ChildTrouble { thread: id, trouble: None });
        }
    }

    pub(super) fn announce_end(&mut self) {
        let identity = &self.machine.identity;
        let (follow_ups, answer) = match self.machine.outcome() {
            Some(Outcome::Compensated(cause)) => (
                &identity.on_compensated,
                Answer::Refusal(Payload::new(Codec::Postcard, 1, wire::encode(&cause))),
            ),
            _ if identity.owned => {
                (&identity.on_completed, Answer::Reply(self.machine.root_data().without_copy()))
            }
            _ => (&identity.on_completed, Answer::Done),
        };
        self.decided.messages.extend(
            follow_ups
                .iter()
                .cloned()
                .chain(identity.reply_to.iter().map(|reply_to| reply_to.answer(answer.clone()))),
        );
    }

    /// Tells the parent when this run becomes stuck or blocked, and when that is over.
    pub(crate) fn report_trouble(&mut self) {
        let machine = &*self.machine;
        if machine.identity.parent().is_none() {
            return;
        }
        let trouble = match machine.outcome() {
            Some(Outcome::Stuck { failure, .. }) => Some(failure),
            Some(Outcome::Blocked(message)) => {
                let step = machine.position().pop().unwrap_or_default();
                Some(Failure {
                    step,
                    undo: false,
                    message: format!("{BLOCKED_CHILD}{message}"),
                    outcome_unknown: false,
                    detail: None,
                    kind: FailureKind::Other,
                })
            }
            _ => None,
        };
        self.report(trouble);
    }

    fn report(&mut self, trouble: Option<Failure>) {
        if let Some(parent) = self.machine.identity.parent().filter(|_| trouble != self.machine.reported) {
            let report = Control::Trouble { token: parent.token.clone(), trouble: trouble.clone() };
            self.decided.messages.push(report.message(parent.address.clone()));
            self.record(Entry::Reported(trouble));
        }
    }

    pub(crate) fn forget_children(&mut self) {
        let children = self.machine.all_children(self.address);
        self.decided
            .messages
            .extend(children.map(|(child, parentage)| Control::Forget.message_for(child, parentage)));
    }

    pub(crate) fn forget(&mut self) {
        self.forget_children();
        self.delete_terms();
        self.decided.forget = true;
    }
}
