//! A value that has just been read back is not decoded again, and no closure can tell.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use redrive::{Format, Saga, SagaOptions, StepContext, StepError};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

use crate::support::*;

thread_local! {
    static DECODED: Cell<u32> = const { Cell::new(0) };
    static ALIVE: Cell<u32> = const { Cell::new(0) };
}

/// A field that is not stored. Only decoding makes one by `Default`.
#[derive(Debug)]
struct Scratch(AtomicBool);

impl Scratch {
    fn new(touched: bool) -> Self {
        ALIVE.set(ALIVE.get() + 1);
        Self(touched.into())
    }
}

impl Default for Scratch {
    fn default() -> Self {
        DECODED.set(DECODED.get() + 1);
        Self::new(false)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        ALIVE.set(ALIVE.get() - 1);
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Value {
    n: i64,
    #[serde(skip)]
    scratch: Scratch,
}

impl Value {
    fn touched(n: i64) -> Self {
        Self { n, scratch: Scratch::new(true) }
    }

    /// Panics if anything has touched this copy before.
    fn touch(&self) -> i64 {
        assert!(!self.scratch.0.swap(true, Ordering::Relaxed), "a skipped field has lived on");
        self.n
    }

    fn add(&mut self, other: Self) {
        self.n = self.touch() + other.touch();
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.n == other.n
    }
}

/// With `ADAPTED`, the data is stored as the negative of the input.
struct Counting<const ADAPTED: bool = false>(fn(&mut Plan<Self>));

impl<const ADAPTED: bool> Counting<ADAPTED> {
    async fn one(&self, _: &StepContext, data: &Value) -> Result<Value, StepError> {
        data.touch();
        Ok(Value::touched(1))
    }
}

impl<const ADAPTED: bool> Saga for Counting<ADAPTED> {
    const NAME: &str = "counting";
    type Input = Value;
    type Data = Value;

    fn plan(&self, plan: &mut Plan<Self>) {
        self.0(plan);
    }

    fn options() -> SagaOptions<Self> {
        let negate = |value: &Value| Value { n: -value.n, scratch: Scratch::new(false) };
        let data = if ADAPTED {
            Format::json().adapt(negate, move |stored| negate(&stored))
        } else {
            Format::json()
        };
        SagaOptions::default().data_format(data)
    }
}

async fn result<const ADAPTED: bool>(saga: Counting<ADAPTED>) -> i64 {
    let engine = Rig::default().open(Engine::builder().saga(saga)).await.unwrap();
    let run = engine.saga::<Counting<ADAPTED>>("run");
    let (started, data) = tokio::join!(run.start(Value::touched(10)), completed(&run));
    started.unwrap();
    data.touch()
}

#[tokio::test(start_paused = true)]
async fn each_value_of_a_plain_saga_is_decoded_once() {
    let plain: Counting = Counting(|plan| {
        for name in ["s1", "s2", "s3"] {
            plan.step(name, Counting::one).keep(Value::add);
        }
    });
    assert_eq!(result(plain).await, 13);
    // The input is read back. Each step reads back its output and its new data, and decodes the
    // old data for `keep`, since the step itself may have changed its own copy.
    assert_eq!(DECODED.get(), 1 + 3 * 3);
}

fn every_closure<const ADAPTED: bool>(plan: &mut Plan<Counting<ADAPTED>>) {
    plan.step("kept", Counting::one).keep(Value::add).retry(Retry::never());
    plan.step("not kept", Counting::one).retry(Retry::never());
    plan.ensure("first", |data| data.touch() > 0);
    plan.ensure("second", |data| data.touch() > 0);
    plan.set("unchanged", |data| _ = data.touch());
    plan.set("changed", |data| data.n = data.touch() + 1);
    plan.parallel("both")
        .branch(|plan| _ = plan.step("left", Counting::one).keep(Value::add).retry(Retry::never()))
        .branch(|plan| _ = plan.step("right", Counting::one).keep(Value::add).retry(Retry::never()));
    let items = |data: &Value| vec![Value::touched(data.touch())];
    plan.for_each("items", items, |plan| plan.set("item", |item| item.n = item.touch() + 1))
        .keep(|data, mut items| data.add(items.remove(0)));
}

#[tokio::test(start_paused = true)]
async fn a_skipped_field_never_lives_on_from_one_closure_to_the_next() {
    assert_eq!(result(Counting::<false>(every_closure)).await, 29);
    assert_eq!(result(Counting::<true>(every_closure)).await, 29);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_stays_in_memory_holds_no_decoded_value() {
    let saga: Counting = Counting(|plan| {
        plan.step("not kept", Counting::one).undo(async |_, _, _, _| Ok(()));
        plan.step("kept", Counting::one).keep(Value::add);
        // So many items keep the run in memory, with some ended, some waiting and some to come.
        let items = |_: &Value| (0..300).map(Value::touched).collect();
        plan.for_each("items", items, |plan| {
            plan.set("before", |item| item.n += 1);
            plan.sleep("nap", MINUTE);
            plan.set("after", |item| item.n += 1);
        });
    });
    let rig = Rig::default();
    let engine = rig.open(Engine::builder().saga(saga)).await.unwrap();
    let run = engine.saga::<Counting>("run");
    run.start(Value::touched(0)).await.unwrap();
    rig.clock().advance(MINUTE * 5).await;
    assert_eq!(ALIVE.get(), 0);
    assert_eq!(run.view().await.unwrap().position, ["nap"]);
    rig.clock().advance(HOUR).await;
    assert_eq!(ALIVE.get(), 0);
    assert_eq!(run.view().await.unwrap().status, Status::Completed);
}
