//! What holds of a run's effects on the world, however it is repaired and migrated.
//!
//! An effect is all that was done under one key of a step. A label has several if it got new keys.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Kind, Options, Plans};
use super::saga::{Data, Entry};
use super::world::{Call, Reply, Trace};

/// How each output that an operator gives begins.
pub const GIVEN: &str = "given";

/// What an operator's action allows that is otherwise forbidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Licence {
    /// A new key where nothing has happened under the old.
    Amend,
    /// A new key whatever has happened.
    NewKey,
    /// A new key where the old has been undone.
    Rewind,
    /// The same, and where it cannot be undone or may run only once.
    Repeat,
    /// Past a point of no return, a retry starts a child or a race anew.
    Rerun,
}

/// What the operator has done.
#[derive(Debug, Default)]
pub struct Record {
    /// Each with the number of calls that had begun before it.
    pub licences: Vec<(Licence, usize)>,
    /// The names of the nodes that were skipped, and of those whose undo was.
    pub skipped: BTreeSet<String>,
    pub skipped_undos: BTreeSet<String>,
}

/// The calls under one key, each with its moment.
#[derive(Default)]
struct Attempts<'a>(Vec<(usize, &'a Call)>);

struct Effect<'a> {
    label: &'a str,
    options: Options,
    step: Attempts<'a>,
    /// One for each key of the undo, in order.
    undos: Vec<Attempts<'a>>,
}

pub struct Effects<'a> {
    trace: &'a Trace,
    record: &'a Record,
    /// In the order in which they began.
    by_label: BTreeMap<&'a str, Vec<Effect<'a>>>,
    options: BTreeMap<&'a str, Options>,
}

fn name_in(label: &str) -> &str {
    label.rsplit(']').next().unwrap()
}

fn may_apply(call: &Call) -> bool {
    matches!(call.reply, Reply::Done | Reply::Unknown)
}

impl<'a> Attempts<'a> {
    fn began(&self) -> usize {
        self.0[0].0
    }

    fn first(&self) -> &'a Call {
        self.0[0].1
    }

    fn may_have_applied(&self) -> bool {
        self.0.iter().any(|(_, call)| may_apply(call))
    }

    fn is_done(&self, moment: usize) -> bool {
        self.0.iter().any(|(_, call)| call.reply == Reply::Done && call.ended <= moment)
    }

    fn check(&self, fresh_data: bool) {
        for ((_, last), (moment, next)) in self.0.iter().zip(&self.0[1..]) {
            let is_same_work = (&last.label, &last.step_key) == (&next.label, &next.step_key);
            assert!(is_same_work, "call {moment} has the key of other work");
            assert!(last.ended <= *moment, "call {moment} overlaps the one before");
            assert!(
                last.reply != Reply::Done || next.upsets > last.upsets,
                "call {moment} repeats a success"
            );
            let mark = |call: &Call| call.data.as_ref().map(|data| data.mark);
            assert!(
                fresh_data || mark(last) == mark(next),
                "call {moment} has amended data under the old key"
            );
            assert!(
                fresh_data || !may_apply(last) || last.data == next.data,
                "call {moment} changed its request"
            );
        }
    }
}

impl Effect<'_> {
    fn is_undone(&self, moment: usize) -> bool {
        self.undos.iter().any(|undo| undo.is_done(moment))
    }

    /// Whether it has succeeded, and its undo has not begun.
    fn stands(&self, moment: usize) -> bool {
        self.step.is_done(moment) && self.undos.iter().all(|undo| undo.began() > moment)
    }
}

impl<'a> Effects<'a> {
    pub fn new(trace: &'a Trace, record: &'a Record, plans: &'a Plans) -> Self {
        let options = BTreeMap::from_iter(plans.nodes().into_iter().filter_map(|node| match node.kind {
            Kind::Step(options) | Kind::Ask(options) => Some((&*node.name, options)),
            _ => None,
        }));
        let mut by_key = BTreeMap::<_, Attempts<'_>>::new();
        let of_steps = trace.calls.iter().enumerate().filter(|(_, call)| call.step_key.is_some());
        of_steps.for_each(|(moment, call)| by_key.entry(&call.key).or_default().0.push((moment, call)));
        let mut in_order = Vec::from_iter(by_key.into_values());
        in_order.sort_by_key(Attempts::began);

        let mut by_label = BTreeMap::<_, Vec<Effect<'_>>>::new();
        for attempts in in_order {
            let call = attempts.first();
            let Some(label) = call.label.as_deref() else {
                assert!(call.upsets > 0 || call.output.is_some(), "a step that never started is undone");
                continue;
            };
            let (effects, options) = (by_label.entry(label).or_default(), options[name_in(label)]);
            attempts.check(options.fresh_data);
            if call.undo {
                let effect = effects.iter_mut().find(|effect| effect.step.first().step_key == call.step_key);
                effect.unwrap().undos.push(attempts);
            } else {
                effects.push(Effect { label, options, step: attempts, undos: Vec::new() });
            }
        }
        Self { trace, record, by_label, options }
    }

    fn all(&self) -> impl Iterator<Item = &Effect<'a>> {
        self.by_label.values().flatten()
    }

    fn licences(&self, kinds: &[Licence], moment: usize) -> usize {
        self.record.licences.iter().filter(|(kind, since)| kinds.contains(kind) && *since <= moment).count()
    }

    fn has_skipped_undo(&self, label: &str) -> bool {
        self.record.skipped_undos.contains(name_in(label))
    }

    /// The rules that hold however the run ends.
    pub fn check(&self, register: &[Entry]) {
        assert!(self.trace.calls.iter().all(|call| !call.in_pause), "something began during a pause");
        self.by_label.values().for_each(|effects| self.check_new_keys(effects));
        for effect in self.all() {
            self.check_undo(effect);
            self.check_footing(effect);
        }
        self.check_asks(register);
    }

    /// Each new key of a step needs an action of its own that allows it.
    fn check_new_keys(&self, effects: &[Effect<'_>]) {
        use Licence::{Amend, NewKey, Repeat, Rerun, Rewind};
        const ENOUGH: [&[Licence]; 3] = [
            &[Amend, Rewind, NewKey, Repeat, Rerun],
            &[Rewind, NewKey, Repeat, Rerun],
            &[NewKey, Repeat, Rerun],
        ];
        let mut needed = [0; 3];
        for (old, new) in effects.iter().zip(&effects[1..]) {
            let (label, moment) = (old.label, new.step.began());
            assert!(
                old.step.0.iter().all(|(_, call)| call.ended <= moment),
                "{label} went back to an old key"
            );
            let is_cleared = old.is_undone(moment) || self.has_skipped_undo(label);
            let gravity = match old.step.may_have_applied() {
                false => 0,
                true if is_cleared && !old.options.at_most_once => 1,
                true => 2,
            };
            for level in 0..=gravity {
                needed[level] += 1;
                assert!(needed[level] <= self.licences(ENOUGH[level], moment), "call {moment} has a new key");
            }
            let is_owed_an_undo = old.options.undo && old.step.may_have_applied() && !is_cleared;
            assert!(
                !is_owed_an_undo || self.licences(&[NewKey], moment) > 0,
                "call {moment} doubles {label}"
            );
        }
    }

    fn check_undo(&self, effect: &Effect<'_>) {
        let (label, Some(undo)) = (effect.label, effect.undos.first()) else { return };
        assert!(
            effect.step.0.iter().all(|(_, call)| call.ended <= undo.began()),
            "{label} ran after its undo"
        );
        let is_called_for =
            effect.step.may_have_applied() || undo.first().upsets > 0 || undo.first().output.is_some();
        assert!(is_called_for, "{label} is undone for nothing");
        for (old, new) in effect.undos.iter().zip(&effect.undos[1..]) {
            let moment = new.began();
            let enough: &[_] =
                if old.may_have_applied() { &[Licence::NewKey] } else { &[Licence::Amend, Licence::NewKey] };
            assert!(self.licences(enough, moment) > 0, "call {moment} has a new key for an undo");
            assert!(old.0.iter().all(|(_, call)| call.ended <= moment), "an undo of {label} has an old key");
        }
    }

    /// All that a step finds in its data stands when it begins, and is not undone before it.
    fn check_footing(&self, effect: &Effect<'_>) {
        let (label, moment) = (effect.label, effect.step.began());
        let needs_undo =
            effect.options.undo && effect.step.may_have_applied() && !self.has_skipped_undo(label);
        for kept in &effect.step.first().data.as_ref().unwrap().kept {
            assert!(self.stands(kept, moment), "call {moment} builds on {kept}, which does not stand");
            let mut earlier = self.by_label.get(&**kept).into_iter().flatten();
            let footing = earlier.rfind(|earlier| earlier.stands(moment));
            if let Some(undo) = footing.and_then(|footing| footing.undos.first()) {
                assert!(!needs_undo || effect.is_undone(undo.began()), "{kept} is undone before {label}");
            }
        }
    }

    fn stands(&self, label: &str, moment: usize) -> bool {
        if let Some(effects) = self.by_label.get(label) {
            return effects.iter().any(|effect| effect.stands(moment));
        }
        let last_ask =
            self.trace.calls.iter().take(moment).rfind(|call| call.label.as_deref() == Some(label));
        label.starts_with(GIVEN) || last_ask.is_some_and(|call| !call.undo && call.reply == Reply::Done)
    }

    /// How often the register has each label, less how often that was undone.
    fn check_asks(&self, register: &[Entry]) -> BTreeMap<String, usize> {
        let mut standing = BTreeMap::<_, usize>::new();
        for (label, is_undo) in register.iter().filter(|(label, _)| !label.starts_with(GIVEN)) {
            let count = standing.entry(label.clone()).or_default();
            let may_repeat = self.licences(&[Licence::Repeat, Licence::Rerun], usize::MAX);
            let most = if self.options[name_in(label)].undo { 1 } else { 1 + may_repeat };
            *count =
                if *is_undo { count.checked_sub(1).expect("an ask is undone twice") } else { *count + 1 };
            assert!(*count <= most, "{label} is asked twice");
        }
        standing
    }

    /// The labels of all that has an undo, may have applied, and is neither undone nor listed, once for each key.
    fn left(&self, register: &[Entry], not_undone: &[String]) -> Vec<String> {
        let is_left = |effect: &&Effect<'_>| effect.step.may_have_applied() && !effect.is_undone(usize::MAX);
        let steps = self.all().filter(is_left).map(|effect| effect.label.to_owned());
        let asks = self.check_asks(register).into_iter().filter(|(_, count)| *count > 0);
        let is_listed = |name: &str| not_undone.iter().any(|listed| listed.rsplit('/').next() == Some(name));
        let all = steps.chain(asks.map(|(label, _)| label));
        all.filter(|label| self.options[name_in(label)].undo && !is_listed(name_in(label))).collect()
    }

    pub fn check_compensated(&self, register: &[Entry], not_undone: &[String], round: u64) {
        let mut left = self.left(register, not_undone);
        left.retain(|label| label.starts_with(&format!("/{round}")));
        assert_eq!(left, [""; 0], "something that may have applied is not undone");
    }

    /// What stands at the end is what the data says.
    pub fn check_completed(&self, register: &[Entry], not_undone: &[String], data: &Data) {
        let kept = BTreeSet::from_iter(&data.kept);
        assert_eq!(kept.len(), data.kept.len(), "an output was kept twice");
        assert_eq!(kept.iter().find(|label| !self.stands(label, usize::MAX)), None, "it is kept, and undone");
        let mut unaccounted = self.left(register, not_undone);
        for label in kept {
            if let Some(index) = unaccounted.iter().position(|left| left == label) {
                unaccounted.remove(index);
            }
        }
        unaccounted
            .retain(|label| !self.record.skipped.contains(name_in(label)) && !self.has_skipped_undo(label));
        let has_forced_keys = self.licences(&[Licence::NewKey], usize::MAX) > 0;
        let is_forsaken = |label: &String| {
            has_forced_keys && self.by_label.get(&**label).is_some_and(|effects| effects.len() > 1)
        };
        assert_eq!(
            unaccounted.iter().find(|label| !is_forsaken(label)),
            None,
            "it is neither kept nor undone"
        );
    }

    /// Whether the root's step or ask called `name` has been tried in `round`, or passed over by an operator.
    pub fn was_tried(&self, name: &str, round: u64) -> bool {
        let label = format!("/{round}[]{name}");
        self.record.skipped.contains(name)
            || self.trace.calls.iter().any(|call| call.label.as_ref() == Some(&label))
    }
}
