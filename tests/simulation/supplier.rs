//! An outside service that honours keys, and so knows which of a run's steps stand and which are undone.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use redrive::plan::StepBuilder;
use redrive::{Plan, Retry, Saga, StepContext, StepError, Storable};

use super::meters::{self, Gate};
use super::world::{Ending, Facts, Op, World};

/// What a run asks for, as its data has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Task {
    pub turn: u8,
    /// How many amendments the data has had.
    pub revision: usize,
    pub is_doomed: bool,
}

/// One call of a step or an undo.
#[derive(Clone, Debug, PartialEq)]
pub struct Errand {
    pub run: Op,
    pub step: &'static str,
    pub task: Task,
    pub undo: bool,
    pub key: String,
    step_key: String,
    attempt: u32,
    /// All of the data that it saw.
    saw: String,
    /// For an undo, its step's output.
    given: Option<u64>,
    pub ending: Ending,
}

impl Errand {
    fn may_have_applied(&self) -> bool {
        !matches!(self.ending, Ending::Rejected | Ending::Deferred)
    }

    fn undoes(&self, step: &Self) -> bool {
        self.undo && self.step_key == step.key
    }
}

async fn serve(world: &World, cx: &StepContext, errand: Errand) -> Result<u64, StepError> {
    let (undo, is_doomed) = (errand.undo, errand.task.is_doomed);
    let _metered = meters::enter(world, Gate::Steps, 0);
    let index = world.facts().errands.len();
    let record = |ending| world.facts().errands[index].ending = ending;
    world.facts().errands.push(errand);
    let heeds_a_stop = world.chance(50);
    tokio::select! {
        biased;
        stop = cx.stopped(), if heeds_a_stop => return Err(stop.into()),
        () = world.pause(20) => {}
    }

    record(Ending::Failed);
    world.maybe_panic(2);
    if world.fault("steps that failed", 22) {
        return Err("the connection broke".into());
    }
    if world.fault("steps that were deferred", 10) {
        record(Ending::Deferred);
        return Err(StepError::retry_after(world.millis(80)));
    }
    if if undo { world.fault("undos that rejected", 3) } else { is_doomed } {
        record(Ending::Rejected);
        return Err(StepError::reject("no"));
    }
    let output = world.below(u64::MAX);
    record(Ending::Returned(output));
    Ok(output)
}

pub fn quickly() -> Retry {
    Retry::forever().backoff(Duration::from_millis(10), Duration::from_millis(100))
}

/// A step that calls the supplier, and has an undo. The run's id must be the op that started it.
pub fn step<'a, S: Saga + AsRef<World>, D: Storable + Debug>(
    plan: &'a mut Plan<S, D>,
    name: &'static str,
    task: fn(&D, &str) -> Task,
) -> StepBuilder<'a, S, D, u64> {
    let errand = move |cx: &StepContext, data: &D, undo, given| Errand {
        run: cx.id().parse().unwrap(),
        step: name,
        task: task(data, name),
        undo,
        key: cx.key().to_owned(),
        step_key: cx.step_key().to_owned(),
        attempt: cx.attempt(),
        saw: format!("{data:?}"),
        given,
        ending: Ending::Interrupted,
    };
    plan.step(name, async move |saga: &S, cx: &StepContext, data: &D| {
        serve(saga.as_ref(), cx, errand(cx, data, false, None)).await
    })
    .undo(async move |saga: &S, cx: &StepContext, data: &D, output: Option<u64>| {
        serve(saga.as_ref(), cx, errand(cx, data, true, output)).await.map(drop)
    })
    .retry(quickly())
    .undo_retry(quickly())
}

pub fn errands_of(facts: &Facts, run: Op) -> Vec<&Errand> {
    facts.errands.iter().filter(|errand| errand.run == run).collect()
}

/// For each key under which a step may have applied and that no undo has answered, its last such call.
pub fn standing<'a>(errands: &[&'a Errand]) -> Vec<&'a Errand> {
    let mut by_key = BTreeMap::new();
    for errand in errands {
        match (errand.undo, errand.ending) {
            (false, _) if errand.may_have_applied() => drop(by_key.insert(&errand.key, *errand)),
            (true, Ending::Returned(_)) => drop(by_key.remove(&errand.step_key)),
            _ => {}
        }
    }
    by_key.into_values().collect()
}

/// Checks what must hold of each key, whatever was done to its run.
pub fn check(facts: &Facts) {
    for (index, errand) in facts.errands.iter().enumerate() {
        let before = &facts.errands[..index];
        for earlier in before.iter().filter(|earlier| earlier.key == errand.key) {
            let what = |errand: &Errand| (errand.run, errand.step, errand.task.turn, errand.undo);
            let both = || format!("{earlier:#?}, {errand:#?}");
            assert!(what(earlier) == what(errand), "4: two steps share a key: {}", both());
            assert!(earlier.attempt < errand.attempt, "4: a start was not stored: {}", both());
            let is_same_request =
                earlier.saw == errand.saw || !earlier.may_have_applied() && earlier.task == errand.task;
            assert!(is_same_request, "4: one key was sent with two requests: {}", both());
        }
        let is_undone = before.iter().any(|earlier| earlier.undoes(errand));
        assert!(!is_undone, "4: a step ran with a key that had been undone: {errand:#?}");
        // A lower output is the op of an operator's skip.
        if let Some(given) = errand.given.filter(|given| *given >= facts.requests.len() as u64) {
            let last = before.iter().rfind(|earlier| errand.undoes(earlier));
            let ending = last.map(|step| step.ending);
            assert_eq!(ending, Some(Ending::Returned(given)), "2: {errand:#?} got another step's output");
        }
    }
}
