//! What an activation does next, as a function of one state.

use crate::Timestamp;
use crate::host::shared::{Grip, Stage};

/// How far the present round has come. A round pulls inputs, decides on them, and commits once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    NotBegun,
    Pulled,
    Decided,
}

/// The inputs that an activation has taken in and not decided on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    Empty,
    /// Results of its own tasks, or whatever follows a recovery.
    Fresh,
    /// Calls, messages or timers that the last round had no room for.
    LeftOver,
}

/// All that decides an activation's next move.
#[derive(Clone, Copy, Debug)]
pub(super) struct State {
    pub(super) stage: Stage,
    pub(super) grip: Grip,
    pub(super) round: Round,
    pub(super) queue: Queue,
    /// Its mailbox holds a call or a wake-up.
    pub(super) is_called: bool,
    /// Its inbox has rows that it has not looked at, or a timer or a message's retry is due.
    pub(super) has_stored_work: bool,
    /// When a failing message is next tried.
    pub(super) retry_at: Option<Timestamp>,
    pub(super) has_tasks: bool,
    /// Its queue holds nothing but results of tasks, which can follow it to another node.
    pub(super) has_only_results: bool,
    pub(super) holds_up_move: bool,
    /// It has waits or a stash, which exist only in memory, or its behaviour is costly to reload.
    pub(super) is_pinned: bool,
    /// Its recovery failed, and has answered for the address long enough.
    pub(super) is_stale: bool,
    /// It stays in memory for a while when it is idle, as its type does, or because it is large.
    pub(super) lingers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    /// Take in calls, due timers and messages.
    Pull,
    /// Decide on what is queued.
    Decide,
    /// Store what was decided, and release its replies and tasks.
    Commit,
    /// Recover from the store again.
    Reload,
    /// Drop the tasks, and tell the behaviour.
    CutOff,
    /// Stay in memory until the mailbox rings, a task or a wait ends, or this instant.
    Sleep { until: Option<Timestamp> },
    /// Stay in memory until the mailbox rings, the idle time is up, or the type needs the room.
    Rest,
    /// Leave memory.
    Retire,
    /// Leave memory for another node, and leave its tasks running here.
    Part,
}

impl State {
    pub(super) fn next_move(&self) -> Move {
        let is_serving = self.stage == Stage::Serving;
        // Once the grace is over no task may be left behind, so it ends here.
        let is_moving = self.grip != Grip::Held && self.stage < Stage::GraceOver;
        // What is stored keeps, so a shutdown leaves it to the next tenure.
        let has_inputs = self.queue != Queue::Empty || self.is_called || (is_serving && self.has_stored_work);
        match self.round {
            Round::Decided => Move::Commit,
            Round::Pulled => Move::Decide,
            Round::NotBegun if is_moving => self.move_out(),
            Round::NotBegun if has_inputs => self.begin_round(),
            Round::NotBegun if is_serving => self.idle(),
            Round::NotBegun => self.close(),
        }
    }

    fn begin_round(&self) -> Move {
        match self.queue {
            _ if self.is_stale => Move::Reload,
            // Taking more while some are left over would let the queue grow without bound.
            Queue::LeftOver => Move::Decide,
            Queue::Empty | Queue::Fresh => Move::Pull,
        }
    }

    fn move_out(&self) -> Move {
        let is_held_up = self.holds_up_move && self.grip != Grip::Overdue;
        if self.is_called || !self.has_only_results || (is_held_up && self.queue != Queue::Empty) {
            self.begin_round()
        } else if is_held_up {
            Move::Sleep { until: None }
        } else {
            Move::Part
        }
    }

    fn idle(&self) -> Move {
        if self.has_tasks || self.is_pinned || self.retry_at.is_some() {
            Move::Sleep { until: self.retry_at }
        } else if self.lingers {
            Move::Rest
        } else {
            Move::Retire
        }
    }

    fn close(&self) -> Move {
        match self.stage {
            _ if !self.has_tasks => Move::Retire,
            Stage::Closing => Move::Sleep { until: None },
            _ => Move::CutOff,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: State = State {
        stage: Stage::Serving,
        grip: Grip::Held,
        round: Round::NotBegun,
        queue: Queue::Empty,
        is_called: false,
        has_stored_work: false,
        retry_at: None,
        has_tasks: false,
        has_only_results: true,
        holds_up_move: false,
        is_pinned: false,
        is_stale: false,
        lingers: false,
    };
    const CLOSING: State = State { stage: Stage::Closing, ..IDLE };
    const GRACE_OVER: State = State { stage: Stage::GraceOver, ..IDLE };
    const MOVING: State = State { grip: Grip::Moving, ..IDLE };
    const LATER: Option<Timestamp> = Some(Timestamp::MAX);

    #[test]
    fn each_state_has_its_move() {
        let table = [
            (IDLE, Move::Retire),
            (State { lingers: true, ..IDLE }, Move::Rest),
            (State { has_tasks: true, lingers: true, ..IDLE }, Move::Sleep { until: None }),
            (State { is_pinned: true, ..IDLE }, Move::Sleep { until: None }),
            (State { retry_at: LATER, ..IDLE }, Move::Sleep { until: LATER }),
            (State { is_called: true, ..IDLE }, Move::Pull),
            (State { has_stored_work: true, has_tasks: true, ..IDLE }, Move::Pull),
            (State { queue: Queue::Fresh, ..IDLE }, Move::Pull),
            (State { queue: Queue::LeftOver, is_called: true, ..IDLE }, Move::Decide),
            (State { round: Round::Pulled, is_called: true, ..IDLE }, Move::Decide),
            (State { round: Round::Decided, is_called: true, is_stale: true, ..IDLE }, Move::Commit),
            (State { is_stale: true, ..IDLE }, Move::Retire),
            (State { is_stale: true, is_called: true, ..IDLE }, Move::Reload),
            (State { is_called: true, ..CLOSING }, Move::Pull),
            (State { has_stored_work: true, is_pinned: true, lingers: true, ..CLOSING }, Move::Retire),
            (State { has_tasks: true, retry_at: LATER, ..CLOSING }, Move::Sleep { until: None }),
            (State { has_tasks: true, ..GRACE_OVER }, Move::CutOff),
            (State { has_tasks: true, queue: Queue::Fresh, ..GRACE_OVER }, Move::Pull),
            (State { round: Round::Decided, has_tasks: true, ..GRACE_OVER }, Move::Commit),
            (GRACE_OVER, Move::Retire),
            (State { has_tasks: true, has_stored_work: true, is_pinned: true, ..MOVING }, Move::Part),
            (State { queue: Queue::Fresh, ..MOVING }, Move::Part),
            (State { queue: Queue::Fresh, has_only_results: false, ..MOVING }, Move::Pull),
            (State { is_called: true, ..MOVING }, Move::Pull),
            (State { holds_up_move: true, ..MOVING }, Move::Sleep { until: None }),
            (State { holds_up_move: true, queue: Queue::Fresh, ..MOVING }, Move::Pull),
            (State { holds_up_move: true, grip: Grip::Overdue, ..IDLE }, Move::Part),
            (State { stage: Stage::Closing, has_tasks: true, ..MOVING }, Move::Part),
            (State { stage: Stage::GraceOver, has_tasks: true, ..MOVING }, Move::CutOff),
        ];
        for (state, expected) in table {
            assert_eq!(state.next_move(), expected, "{state:?}");
        }
    }
}
