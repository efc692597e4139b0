//! Driving keyed signals, requests, races and interruption.

use std::future::pending;
use std::time::Duration;

use redrive::admin::Action;
use redrive::{Builder, Engine, Error, Outcome, Plan, Request, Saga, Signal, Status, StepContext, StepError};
use redrive_testkit::{CrashTest, Faked, SagaTest};
use tokio::time::sleep;

use crate::common::HOUR;

const PAID: Signal<u32> = Signal::new("paid");
const TIP: Request<u32, u32> = Request::new("tip");

/// Its data is the sum of what it is paid, tipped and quoted. The first carrier is the quicker.
struct Order;

async fn quote(cx: &StepContext, hours: u32) -> Result<u32, StepError> {
    tokio::select! {
        () = sleep(HOUR * hours) => Ok(hours * 1000),
        stop = cx.stopped() => Err(stop.into()),
    }
}

impl Saga for Order {
    const NAME: &str = "order";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        let carrier = |plan: &mut Plan<Self>, name, hours| {
            plan.step(name, async move |_, cx, _| quote(cx, hours).await)
                .keep(|sum, price| *sum += price)
                .undo(async |_, _, _, _| Ok(()))
                .stop_grace(HOUR);
        };
        plan.on_request(TIP, |sum, tip| {
            *sum += tip;
            if tip > 0 { Ok(tip) } else { Err("nothing".to_owned()) }
        });
        for part in ["deposit", "rest"] {
            plan.wait(part, PAID).key(move |_| part.to_owned()).keep(|sum, cents| *sum += cents);
        }
        plan.race("quote").branch(|plan| carrier(plan, "air", 1)).branch(|plan| carrier(plan, "sea", 2));
        plan.step("ship", async |_, _, _| Ok(()));
    }
}

async fn start(builder: Builder) -> Result<SagaTest<Order>, Error> {
    let test = SagaTest::open(builder).await?;
    test.start(0).await?;
    Ok(test)
}

async fn start_paid(builder: Builder) -> Result<SagaTest<Order>, Error> {
    let test = start(builder).await?;
    for part in ["deposit", "rest"] {
        test.settled(test.run().keyed(part).signal(PAID, 0)).await?;
    }
    Ok(test)
}

/// The first attempt at shipping hangs, and is deaf to being told to stop.
fn hanging() -> Builder {
    let ship = async |_: &Order, cx: &StepContext, _: &u32| {
        if cx.attempt() == 1 { pending().await } else { Ok::<(), StepError>(()) }
    };
    Faked::new(Order).step("ship", ship).register(Engine::builder())
}

#[tokio::test(start_paused = true)]
async fn keyed_signals_and_requests_take_the_run_as_far_as_it_can_go() -> Result<(), Error> {
    let test = start(Engine::builder().saga(Order)).await?;
    test.settled(test.run().keyed("deposit").signal(PAID, 1)).await?;
    assert_eq!(test.route().await?, ["deposit", "rest"]);
    test.settled(test.engine().keyed("rest").signal(PAID, 10)).await?;
    assert_eq!(test.route().await?[2..], ["air", "sea"]);
    assert_eq!(test.settled(test.run().request(TIP, 100)).await?, Ok(100));
    assert!(test.settled(test.run().request(TIP, 0)).await?.is_err());
    assert_eq!(test.outcome().await?, Outcome::Completed(1111));
    assert_eq!(test.route().await?[4..], ["quote won by branch 1", "ship", "undo sea"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fake_chooses_the_winner_and_keeps_its_steps_grace() -> Result<(), Error> {
    let deaf = Faked::new(Order).step("air", async |_, _, _: &u32| pending::<Result<u32, StepError>>().await);
    let test = start_paid(deaf.register(Engine::builder())).await?;
    test.advance(HOUR * 2).await;
    assert_eq!(test.route().await?[4..], ["quote won by branch 2", "ship"]);
    assert_eq!(test.outcome().await?, Outcome::Completed(2000));
    assert_eq!(test.route().await?[6..], ["undo air"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_ends_a_step_that_hangs() -> Result<(), Error> {
    let test = start_paid(hanging()).await?;
    test.advance(HOUR * 2).await;
    test.act(Action::Interrupt).await?;
    assert_eq!(test.run().view().await?.status, Status::Running);
    test.advance(Duration::from_secs(6)).await;
    assert_eq!(test.run().view().await?.status, Status::Completed);
    assert!(test.act(Action::Interrupt).await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
#[should_panic = "after a year: \"ship\""]
async fn an_outcome_that_a_step_holds_up_names_the_step() {
    let _ = start_paid(hanging()).await.unwrap().outcome().await;
}

#[tokio::test(start_paused = true)]
#[should_panic = "it waits for signal"]
async fn an_outcome_that_a_key_holds_up_names_the_key() {
    let _ = start(Engine::builder().saga(Order)).await.unwrap().outcome().await;
}

#[tokio::test(start_paused = true)]
async fn the_crash_driver_takes_them_all_through_every_commit() {
    let scenario = async |engine: &Engine, (): &()| {
        let run = engine.saga::<Order>("order");
        engine.keyed("rest").signal_once("delivery", PAID, 10).await?;
        run.start(0).await?;
        run.keyed("deposit").signal_once("by hand", PAID, 1).await?;
        assert_eq!(run.request_once("click", TIP, 100).await?, Ok(100));
        sleep(HOUR * 5).await;
        // A crash may have ended the attempt already.
        if run.view().await?.position == ["ship"] {
            engine.admin().act(run.address(), Action::Interrupt, None).await?;
        }
        assert_eq!(run.outcome().await?, Outcome::Completed(1111));
        Ok(())
    };
    assert!(CrashTest::new(|| (), |()| hanging()).run(scenario).await > 20);
}
