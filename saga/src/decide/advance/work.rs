//! Starting an attempt at a step, a call, or the undo of either.

use std::sync::Arc;

use redrive_core::message::ReplyTo;

use super::Advance;
use crate::decide::admission::Applicant;
use crate::decide::{Blocked, Launch, guarded};
use crate::machine::Work;
use crate::plan::code::{CallCode, Patience, StepCode};
use crate::plan::step::Key;
use crate::plan::tether::Tether;
use crate::stored::control::Control;
use crate::stored::journal::{Entry, ThreadId};
use crate::{FailureKind, StepContext};

const STUCK_AFTER_CRASHES: u32 = 10;

impl Advance<'_, '_> {
    /// The thread's work, unless an attempt at it is in flight.
    fn idle_work(&self, id: ThreadId) -> Option<&Work> {
        self.decider.thread(id).work.as_ref().filter(|work| work.flight.is_none())
    }

    /// Why the step must not be tried again until a person says so.
    fn needs_operator(&self, work: &Work, code: &StepCode) -> Option<String> {
        if work.in_doubt && code.at_most_once && work.undo.is_none() {
            let actions = if self.decider.machine.sealed { "retry or skip" } else { "retry, skip or cancel" };
            let error = work.error.as_deref().unwrap_or("it was interrupted");
            return Some(format!(
                "it may run at most once, and an attempt's outcome is unknown ({error}); find out what happened, then {actions}"
            ));
        }
        (work.crashes >= STUCK_AFTER_CRASHES).then(|| {
            format!(
                "the process died during {} attempts in a row; if it is the cause, mend it, then retry or skip",
                work.crashes
            )
        })
    }

    pub(super) fn attempt(&mut self, id: ThreadId, code: &StepCode) -> Result<bool, Blocked> {
        let Some(work) = self.idle_work(id) else { return Ok(false) };
        if let Some(message) = self.needs_operator(work, code) {
            let failure = self.decider.failure(id, FailureKind::Other, message, true);
            return self.record(Entry::Stuck { thread: id, failure });
        }
        if work.not_before.is_some_and(|not_before| not_before > self.decider.now()) {
            return Ok(false);
        }
        let applicant =
            Applicant { thread: id, instance: work.instance, undo: work.undo.is_some(), needs: &code.needs };
        if !self.admit(&applicant)? {
            return Ok(false);
        }
        let Some(work) = self.idle_work(id) else { return Ok(false) };
        let launch = self.launch(id, work, code)?;
        self.decider.decided.launches.push(launch);
        self.record(Entry::AttemptStarted(id))
    }

    fn launch(&self, id: ThreadId, work: &Work, code: &StepCode) -> Result<Launch, Blocked> {
        let (now, identity, undo) = (self.decider.now(), &self.decider.machine.identity, work.undo.as_ref());
        let key = |instance, undo| Key::new(u128::from_be_bytes(identity.uid), instance, undo);
        let step_key = key(undo.map_or(work.instance, |undo| undo.of.instance), false);
        let number = work.attempts.saturating_add(1);
        let tether = Arc::new(Tether::new(*self.decider.limits));
        let cx = StepContext {
            tether: tether.clone(),
            address: self.decider.address.clone(),
            key: if undo.is_some() { key(work.instance, true) } else { step_key.clone() },
            step_key,
            attempt: number,
            now,
            scheduled_for: identity.scheduled_for,
            headers: self.decider.machine.headers.clone(),
            signal_headers: self.decider.machine.signal_headers.clone(),
        };
        let (run, retry) = match undo {
            Some(_) => (code.undo.as_ref().ok_or_else(|| self.lost_undo(id))?, code.undo_retry),
            None => (&code.run, code.retry),
        };
        // A service may hold an earlier attempt's request under this key, and would refuse another.
        let data = work.seen.as_ref().filter(|_| !code.fresh_data).unwrap_or_else(|| self.data(id));
        let output = undo.and_then(|undo| undo.of.output.as_ref());
        let attempt = guarded(self.decider.name(id), || run(cx, data, output, *self.decider.limits))?;
        // If downtime has used the deadline up, the step gets one more try: downtime never undoes a run.
        let left = retry.deadline.map(|whole| {
            let left = (work.first_started.unwrap_or(now) + whole).since(now);
            if left.is_zero() { whole } else { left }
        });
        let timeout = code.patience.timeout.into_iter().chain(left).min();
        Ok(Launch {
            thread: id,
            node: self.decider.thread(id).at,
            undo: undo.is_some(),
            number,
            attempt,
            patience: Patience { timeout, ..code.patience },
            tether,
        })
    }

    fn lost_undo(&self, id: ThreadId) -> Blocked {
        Blocked(format!(
            "{:?} is being undone, and this build has no undo for it; put the undo back",
            self.decider.name(id)
        ))
    }

    pub(super) fn call(&mut self, id: ThreadId, code: &CallCode) -> Result<bool, Blocked> {
        let Some(work) = self.idle_work(id) else { return Ok(false) };
        let decider = &*self.decider;
        let undo = work.undo.as_ref();
        let mut message = match (undo, decider.machine.child_of(decider.address, decider.thread(id))) {
            (Some(_), Some(child)) => Control::Undo.message(child),
            _ => {
                let request = match undo {
                    Some(_) => code.undo.as_ref().ok_or_else(|| self.lost_undo(id))?,
                    None => &code.request,
                };
                let reply = undo.and_then(|undo| undo.of.output.as_ref());
                guarded(decider.name(id), || {
                    request(decider.address.id(), self.data(id), reply, decider.limits)
                })?
            }
        };
        let choose_id = code.child_id.as_ref().filter(|_| undo.is_none());
        let child_id = choose_id.map(|choose| self.look(id, decider.thread(id).at, choose)).transpose()?;
        let checked = match &child_id {
            Some(child_id) => decider.limits.check_id(child_id, format_args!("the id of {}", code.callee)),
            None if code.is_child() => Ok(()),
            None => message.check(decider.limits, &|_| true),
        };
        if let Err(error) = checked {
            let failure = decider.failure(id, FailureKind::Other, error.to_string(), false);
            self.decider.give_up(id, failure);
            return Ok(true);
        }
        self.decider.record(Entry::AttemptStarted(id));
        if let Some(child_id) = child_id {
            // A child that this run has undone may still have the id.
            if self.decider.machine.generation.is_some() {
                let give_way = Control::GiveWay(self.decider.machine.identity.uid);
                self.decider.decided.messages.push(give_way.message(code.callee.address(&child_id)));
            }
            self.decider.record(Entry::ChildNamed { thread: id, id: child_id });
        }
        let decider = &mut *self.decider;
        message.to = decider.machine.child_of(decider.address, decider.thread(id)).unwrap_or(message.to);
        message.reply_to = Some(ReplyTo { address: decider.address.clone(), token: decider.token(id) });
        decider.decided.messages.push(message);
        Ok(true)
    }
}
