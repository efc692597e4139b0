//! What a plan promises, as rules on the trace of its calls. It shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use super::route::{Part, Race, Work};
use super::world::{Call, Reply, Trace};

pub const END: usize = usize::MAX;

/// Moments are numbers of calls: at moment `n`, the calls before the `n`th have begun.
pub struct Model<'a> {
    trace: &'a Trace,
    by_label: BTreeMap<&'a str, Vec<(usize, &'a Call)>>,
    /// The nodes whose undo an operator skipped.
    skipped: &'a BTreeSet<String>,
}

impl<'a> Model<'a> {
    pub fn new(trace: &'a Trace, skipped: &'a BTreeSet<String>) -> Self {
        let mut by_label = BTreeMap::<_, Vec<_>>::new();
        for (moment, call) in trace.calls.iter().enumerate() {
            match &call.label {
                Some(label) => by_label.entry(&**label).or_default().push((moment, call)),
                None => {
                    assert!(call.upsets > 0 && call.output.is_none(), "a step that never started is undone")
                }
            }
        }
        Self { trace, by_label, skipped }
    }

    pub fn calls(&self, work: &Work) -> &[(usize, &'a Call)] {
        self.by_label.get(&*work.label).map_or(&[], Vec::as_slice)
    }

    fn replies(&self, work: &Work, undo: bool, moment: usize) -> Vec<Reply> {
        let earlier = self.calls(work).iter().filter(|(began, call)| call.undo == undo && *began < moment);
        earlier.map(|(_, call)| if call.ended <= moment { call.reply } else { Reply::Unknown }).collect()
    }

    fn moments(&self, works: &[&Work], wanted: impl Fn(&Call) -> bool) -> Vec<usize> {
        let calls = works.iter().flat_map(|work| self.calls(work));
        calls.filter(|(_, call)| wanted(call)).map(|(moment, _)| *moment).collect()
    }

    pub fn may_have_applied(&self, work: &Work, moment: usize) -> bool {
        self.replies(work, false, moment).iter().any(|reply| matches!(reply, Reply::Done | Reply::Unknown))
    }

    pub fn is_done(&self, work: &Work, moment: usize) -> bool {
        self.replies(work, false, moment).last() == Some(&Reply::Done)
            && self.replies(work, true, moment).is_empty()
    }

    /// Whether nothing of `part` that can be undone is left in effect.
    pub fn is_undone(&self, part: &Part, moment: usize) -> bool {
        part.works().into_iter().filter(|work| work.options.undo && self.may_have_applied(work, moment)).all(
            |work| {
                let last = self.replies(work, true, moment).pop();
                last == Some(Reply::Done) || last.is_some() && self.skipped.contains(&work.name)
            },
        )
    }

    /// Whether `part` is undone, and has made its last call.
    fn is_over(&self, part: &Part, moment: usize) -> bool {
        let mut calls = part.works().into_iter().flat_map(|work| self.calls(work));
        self.is_undone(part, moment) && calls.all(|(_, call)| call.ended <= moment)
    }

    /// Whether anything happened that could make `part` fail.
    pub fn may_have_failed(&self, part: &Part) -> bool {
        match part {
            Part::Work(work) => {
                !work.options.or_else
                    && self.replies(work, false, END).iter().any(|reply| *reply != Reply::Done)
            }
            Part::Wait(wait) => !wait.or_else,
            Part::Barrier => true,
            Part::Optional(_) => false,
            Part::Race(race) => !race.or_else && self.may_all_have_failed(race),
            _ => part.parts().iter().any(|part| self.may_have_failed(part)),
        }
    }

    fn may_all_have_failed(&self, race: &Race) -> bool {
        race.branches.iter().all(|branch| self.may_have_failed(branch))
    }

    /// Whether the run may go on to what follows `part`.
    pub fn is_passed(&self, part: &Part, moment: usize) -> bool {
        match part {
            Part::Work(work) => {
                let tried = !self.replies(work, false, moment).is_empty();
                self.is_done(work, moment) || work.options.or_else && tried && self.is_undone(part, moment)
            }
            Part::Barrier => false,
            Part::Wait(_) => true,
            Part::Race(race) => match race.winner() {
                Some(winner) => self.is_passed(winner, moment),
                None => race.verdict.is_some() && self.is_over(part, moment),
            },
            Part::Run(run) => {
                let mut losers = run.races().into_iter().flat_map(Race::losers);
                self.is_passed(run, moment) && losers.all(|loser| self.is_over(loser, moment))
            }
            Part::Optional(child) => self.is_passed(child, moment) || self.is_undone(child, moment),
            Part::Line(parts) | Part::Fork(parts) => parts.iter().all(|part| self.is_passed(part, moment)),
        }
    }

    /// Whether something in `part` is undone that no `or_else` or lost race accounts for.
    pub fn was_compensated(&self, part: &Part) -> bool {
        match part {
            Part::Work(work) => !work.options.or_else && !self.replies(work, true, END).is_empty(),
            Part::Optional(_) => false,
            _ => part.lasting_parts().iter().any(|part| self.was_compensated(part)),
        }
    }

    /// The rules that hold however the run ends.
    pub fn check(&self, whole: &Part) {
        let works = whole.works();
        let planned = BTreeSet::from_iter(works.iter().map(|work| &*work.label));
        assert!(self.by_label.keys().all(|label| planned.contains(label)), "something off the route ran");
        let keys =
            BTreeSet::from_iter(self.trace.calls.iter().map(|call| (&call.key, &call.label, call.undo)));
        let owners = BTreeSet::from_iter(
            keys.iter().filter(|(_, label, _)| label.is_some()).map(|(_, label, undo)| (label, undo)),
        );
        assert_eq!(
            keys.len(),
            BTreeSet::from_iter(keys.iter().map(|(key, ..)| key)).len(),
            "a key is shared"
        );
        assert_eq!(
            owners.len(),
            keys.iter().filter(|(_, label, _)| label.is_some()).count(),
            "a key has changed"
        );
        assert!(self.trace.calls.iter().all(|call| !call.in_pause), "something began during a pause");
        for work in works {
            self.check_attempts(work);
            self.check_requests(work);
        }
        assert!(self.trace.calls.iter().all(|call| call.ended != END), "a call outlives the run");
        whole.races().into_iter().for_each(|race| self.check_race(race));
        self.check_order(whole);
    }

    fn check_race(&self, race: &Race) {
        let label = &race.label;
        assert!(race.losers().all(|loser| self.is_undone(loser, END)), "a loser of {label} is not undone");
        let Some(verdicts) = self.trace.verdicts.get(label) else { return };
        assert!(
            verdicts.is_sorted_by(|first, second| first.stamp.upsets < second.stamp.upsets),
            "{label} ended twice"
        );
        assert!(race.winner().is_some() || self.may_all_have_failed(race), "{label} failed for nothing");
    }

    fn check_attempts(&self, work: &Work) {
        let (label, calls) = (&work.label, self.calls(work));
        for ((_, last), (moment, next)) in calls.iter().zip(calls.iter().skip(1)) {
            let (upset, retried) = (next.upsets > last.upsets, next.retries > last.retries);
            assert!(last.ended <= *moment, "{label} ran twice at once");
            match (last.undo, next.undo, last.reply) {
                (true, false, _) => panic!("{label} ran after its undo"),
                (false, true, reply) => {
                    assert!(
                        next.upsets > 0 || self.may_have_applied(work, *moment),
                        "{label} is undone for nothing"
                    );
                    assert!(
                        next.output.is_some() || upset || reply != Reply::Done,
                        "the undo of {label} lacks its output"
                    );
                    assert!(
                        next.output.is_none() || next.output == last.label && reply == Reply::Done,
                        "the undo of {label} has a wrong output"
                    );
                }
                (.., Reply::Done) => assert!(upset, "{label} ran again though it had succeeded"),
                (.., Reply::Rejected) => {
                    assert!(upset || retried, "{label} ran again though it had rejected")
                }
                _ => {}
            }
            if work.options.at_most_once
                && !work.is_ask
                && !next.undo
                && matches!(last.reply, Reply::Done | Reply::Unknown)
            {
                assert!(retried, "{label} may run at most once");
            }
        }
    }

    /// Once a call may have taken effect, every later one under its key sees the same data.
    fn check_requests(&self, work: &Work) {
        let calls = self.calls(work);
        for (index, (_, call)) in calls.iter().enumerate() {
            if matches!(call.reply, Reply::Done | Reply::Unknown) && !work.options.fresh_data {
                let mut repeats = calls[index..].iter().filter(|(_, later)| later.key == call.key);
                assert!(
                    repeats.all(|(_, later)| later.data == call.data),
                    "{} changed its request",
                    work.label
                );
            }
        }
    }

    fn check_order(&self, part: &Part) {
        part.parts().iter().for_each(|part| self.check_order(part));
        let Part::Line(parts) = part else { return };
        for (index, later) in parts.iter().enumerate() {
            let moments = self.moments(&later.works(), |_| true);
            let (Some(&first), Some(&last)) = (moments.iter().min(), moments.iter().max()) else { continue };
            let label = &self.trace.calls[first].label;
            for earlier in &parts[..index] {
                assert!(
                    self.is_passed(earlier, first),
                    "{label:?} began before all that precedes it was passed"
                );
                // The losers of its races go their own way meanwhile.
                let lasting = earlier.lasting_works();
                let again =
                    self.moments(&lasting, |call| !call.undo).into_iter().any(|moment| moment > first);
                assert!(!again, "something confirmed ran again after {label:?} began");
                for undo in
                    self.moments(&lasting, |call| call.undo).into_iter().filter(|moment| *moment > first)
                {
                    assert!(
                        last < undo && self.is_undone(later, undo),
                        "call {undo} is out of order with {label:?}"
                    );
                }
            }
        }
    }
}
