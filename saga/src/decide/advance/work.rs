//! Starting an attempt at a step, a call, or the undo of either.

use redrive_core::message::{Letter, ReplyTo};

use super::{Advance, Progress};
use crate::decide::{Blocked, Launch, guarded};
use crate::plan::code::Code;
use crate::plan::step::Key;
use crate::stored::journal::{Control, Entry, ThreadId};
use crate::{Role, StepContext};

const STUCK_AFTER_CRASHES: u32 = 10;

impl Advance<'_, '_> {
    pub(super) fn attempt(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let (now, thread) = (self.decider.now(), self.decider.thread(id));
        let Some(work) = thread.work.as_ref().filter(|work| work.flight.is_none()) else { return Ok(false) };
        let stuck = match work {
            _ if work.in_doubt && code.at_most_once && work.undo.is_none() => Some(format!(
                "it may run at most once, and an attempt's outcome is unknown ({}); find out what happened, then retry, skip or cancel",
                work.error.as_deref().unwrap_or("it was interrupted")
            )),
            _ if work.crashes >= STUCK_AFTER_CRASHES => Some(format!(
                "the process died during {} attempts in a row; if it is the cause, mend it, then retry or skip",
                work.crashes
            )),
            _ => None,
        };
        if let Some(message) = stuck {
            return self.record(Entry::Stuck(id, self.decider.failure(id, message, true)));
        }
        if work.not_before.is_some_and(|not_before| not_before > now) {
            return Ok(false);
        }
        if code.role != Role::Step {
            return self.call(id, code);
        }
        if !self.permits.acquire(id, thread.at, code) {
            self.progress = Progress::Queued;
            return Ok(false);
        }
        let (identity, undo) = (&self.decider.machine.identity, work.undo.as_ref());
        let key = |undo| Key::new(u128::from_be_bytes(identity.uid), work.instance, undo);
        let cx = StepContext {
            address: self.decider.address.clone(),
            key: key(undo.is_some()),
            step_key: key(false),
            attempt: work.attempts.saturating_add(1),
            now,
            scheduled_for: identity.scheduled_for,
        };
        let (run, retry) =
            if undo.is_some() { (&code.undo, code.undo_retry) } else { (&code.run, code.retry) };
        let run = run.as_ref().ok_or_else(|| self.lost_undo(id))?;
        let number = cx.attempt;
        let attempt = guarded(self.decider.name(id), || {
            run(cx, self.data(id), undo.and_then(|undo| undo.of.output.as_ref()), *self.decider.limits)
        })?;
        // If downtime has used the deadline up, the step gets one more try: downtime never undoes a run.
        let left = retry.deadline.map(|whole| {
            Some((work.first_started.unwrap_or(now) + whole).since(now))
                .filter(|left| !left.is_zero())
                .unwrap_or(whole)
        });
        let launch = Launch {
            thread: id,
            node: thread.at,
            undo: undo.is_some(),
            number,
            attempt,
            timeout: code.timeout.into_iter().chain(left).min(),
        };
        self.decider.decided.launches.push(launch);
        self.record(Entry::AttemptStarted(id))
    }

    fn lost_undo(&self, id: ThreadId) -> Blocked {
        Blocked(format!(
            "{:?} is being undone, and this build has no undo for it; put the undo back",
            self.decider.name(id)
        ))
    }

    fn call(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let (decider, thread) = (&*self.decider, self.decider.thread(id));
        let undo = thread.work.as_ref().and_then(|work| work.undo.as_ref());
        let mut letter: Letter = match (undo, decider.machine.child_of(decider.address, thread)) {
            (Some(_), Some(child)) => Control::Undo.letter(child),
            _ => {
                let request = if undo.is_some() { &code.undo_request } else { &code.request };
                let request = request.as_ref().ok_or_else(|| self.lost_undo(id))?;
                guarded(decider.name(id), || {
                    request(self.data(id), undo.and_then(|undo| undo.of.output.as_ref()), decider.limits)
                })?
            }
        };
        if code.role == Role::Ask
            && let Err(error) = letter.check(decider.limits, &|_| true)
        {
            let failure = decider.failure(id, error.to_string(), false);
            self.decider.give_up(id, failure);
            return Ok(true);
        }
        self.decider.record(Entry::AttemptStarted(id));
        let decider = &mut *self.decider;
        letter.to = decider.machine.child_of(decider.address, decider.thread(id)).unwrap_or(letter.to);
        letter.reply_to = Some(ReplyTo { address: decider.address.clone(), token: decider.token(id) });
        decider.decided.letters.push(letter);
        Ok(true)
    }
}
