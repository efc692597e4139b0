//! Fakes, signals, time and routes, and the crash driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use redrive::{Builder, Engine, Error, Format, Outcome, Plan, Saga, Signal, Status, StepContext, StepError};
use redrive_testkit::{CrashTest, Faked, SagaTest};

use crate::common::HOUR;

const APPROVAL: Signal<()> = Signal::new("approval");

/// Its real steps must never run in a test.
struct Checkout;

impl Checkout {
    async fn charge(&self, _: &StepContext, _: &u64) -> Result<u64, StepError> {
        Err(StepError::reject("the real bank"))
    }
}

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.when(
            "large",
            |cents| *cents > 1000,
            |plan| _ = plan.wait("approved", APPROVAL).within(HOUR * 72),
        );
        plan.step("charge", Self::charge)
            .output_format(Format::postcard().version(3))
            .keep(|cents, fee| *cents += fee)
            .undo(async |_, _, _, _| Err(StepError::reject("the real bank")));
        plan.sleep("cooling-off", HOUR);
        plan.for_each("parcels", |_| vec!['a', 'b'], |plan| _ = plan.step("ship", async |_, _, _| Ok(())))
            .concurrency(1);
    }
}

fn paying() -> Faked<Checkout> {
    Faked::new(Checkout).step("charge", async |_, _, cents: &u64| Ok(cents / 10))
}

async fn start(saga: Faked<Checkout>, cents: u64) -> Result<SagaTest<Checkout>, Error> {
    let test = SagaTest::open(saga.register(Engine::builder())).await?;
    test.start(cents).await?;
    Ok(test)
}

#[tokio::test(start_paused = true)]
async fn a_fake_feeds_the_real_keep_and_the_route_follows_signals_and_time() -> Result<(), Error> {
    let mut test = start(paying(), 5000).await?;
    test.advance(HOUR * 71).await;
    assert_eq!(test.route().await?, ["approved"]);
    test.signal(APPROVAL, ()).await?;
    assert_eq!(test.route().await?, ["approved", "charge", "cooling-off"]);
    test.restart(paying().register(Engine::builder())).await?;
    assert_eq!(test.run().view().await?.status, Status::Waiting);
    assert_eq!(test.outcome().await?, Outcome::Completed(5500));
    assert_eq!(test.route().await?[3..], ["ship", "ship"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_items_step_and_an_undo_can_be_faked_and_retries_stay_off_the_route() -> Result<(), Error> {
    let saga = paying()
        .step("ship", async |_, cx, parcel: &char| match (parcel, cx.attempt()) {
            ('a', _) => Ok(()),
            (_, 1) => Err(StepError::retry_after(HOUR)),
            _ => Err(StepError::reject("lost")),
        })
        .undo("charge", async |_, cx, _: &u64, fee: Option<u64>| match (fee, cx.attempt()) {
            (Some(10), 1) => Err("the line is down".into()),
            (Some(10), _) => Ok(()),
            _ => Err(StepError::reject("the wrong output")),
        });
    let test = start(saga, 100).await?;
    assert!(matches!(test.outcome().await?, Outcome::Compensated(_)));
    assert_eq!(test.route().await?, ["charge", "cooling-off", "ship", "ship", "undo charge"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fake_that_fits_no_step_fails_at_open() {
    let fakes = [
        ("no step of this name", paying().step("chrage", async |_, _, _: &u64| Ok(()))),
        ("no step of this name", paying().step("cooling-off", async |_, _, _: &u64| Ok(()))),
        (
            "`&u64` for the data and `u64` for the output",
            paying().step("charge", async |_, _, _: &u64| Ok(1)),
        ),
        ("no undo", paying().undo("ship", async |_, _, _: &char, _: Option<()>| Ok(()))),
    ];
    for (reason, saga) in fakes {
        let error = start(saga, 1).await.unwrap_err().to_string();
        assert!(error.contains(reason) && error.contains("in saga \"checkout\""), "{error}");
    }
}

#[tokio::test(start_paused = true)]
#[should_panic = "was last at \"approved\""]
async fn an_outcome_that_never_comes_fails_the_test() {
    struct Patient;

    impl Saga for Patient {
        const NAME: &str = "patient";
        type Input = ();
        type Data = ();

        fn plan(&self, plan: &mut Plan<Self>) {
            plan.wait("approved", APPROVAL);
        }
    }
    let test = SagaTest::<Patient>::open(Engine::builder().saga(Patient)).await.unwrap();
    test.start(()).await.unwrap();
    let _ = test.outcome().await;
}

type Charges = Arc<AtomicU32>;

/// Its charge ignores the key, and so is not safe to repeat.
fn careless(charges: &Charges) -> Builder {
    let charges = charges.clone();
    let charge =
        async move |_: &Checkout, _: &StepContext, _: &u64| Ok(u64::from(charges.fetch_add(1, Relaxed)));
    Faked::new(Checkout).step("charge", charge).register(Engine::builder())
}

#[tokio::test(start_paused = true)]
#[should_panic = "charged twice"]
async fn the_crash_driver_catches_a_step_that_is_not_safe_to_repeat() {
    CrashTest::new(Charges::default, careless)
        .run(async |engine, charges| {
            let run = engine.saga::<Checkout>("order");
            run.start(1).await?;
            run.outcome().await?;
            assert!(charges.load(Relaxed) < 2, "charged twice");
            Ok(())
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_world_can_change_while_the_process_is_down() {
    let changed = AtomicU32::new(0);
    let crashes = CrashTest::new(Charges::default, careless)
        .meanwhile(|charges, _| charges.store(100, Relaxed))
        .run(async |engine, charges| {
            let run = engine.saga::<Checkout>("order");
            run.start(1).await?;
            run.outcome().await?;
            changed.fetch_add(u32::from(charges.load(Relaxed) >= 100), Relaxed);
            Ok(())
        })
        .await;
    assert!(crashes > 0 && changed.into_inner() as usize == crashes);
}
