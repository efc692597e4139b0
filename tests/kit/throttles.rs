//! A throttled saga under test: other limits, a queue to wait in, and crashes.

use std::sync::{Arc, Mutex};

use redrive::admin::Action;
use redrive::{Builder, Engine, Error, Outcome, Plan, Saga, SagaOptions, Status, StepError, Throttle};
use redrive_testkit::{CrashTest, Faked, SagaTest};

use crate::common::HOUR;

const BANK: Throttle = Throttle::new("bank").rate(1, HOUR);
const PAYROLLS: Throttle = Throttle::new("payrolls").at_once(1);

/// Pays each amount of its input.
struct Payroll;

impl Saga for Payroll {
    const NAME: &str = "payroll";
    type Input = Vec<u64>;
    type Data = Vec<u64>;

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().throttle(PAYROLLS)
    }

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.for_each("wages", Vec::clone, |plan| {
            plan.step("pay", async |_, _, _| Err::<(), _>(StepError::reject("the real bank"))).throttle(BANK);
        });
    }
}

type Paid = Arc<Mutex<Vec<u64>>>;

fn paying_into(paid: &Paid) -> Builder {
    let paid = paid.clone();
    let pay = async move |_: &Payroll, _: &_, cents: &u64| {
        paid.lock().unwrap().push(*cents);
        Ok(())
    };
    Faked::new(Payroll).step("pay", pay).register(Engine::builder())
}

/// The whole hours that three payments take.
async fn hours_taken(builder: Builder) -> Result<u64, Error> {
    let test = SagaTest::<Payroll>::open(builder).await?;
    let began = test.rig().clock().now();
    test.start(vec![1, 2, 3]).await?;
    assert_eq!(test.outcome().await?, Outcome::Completed(vec![1, 2, 3]));
    assert_eq!(test.route().await?, ["pay", "pay", "pay"]);
    Ok(test.rig().clock().now().since(began).as_secs() / HOUR.as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_fake_keeps_its_steps_throttle_and_a_test_can_change_or_lift_the_limits() -> Result<(), Error> {
    let builder = || paying_into(&Paid::default());
    assert_eq!(hours_taken(builder()).await?, 2);
    assert_eq!(hours_taken(builder().throttle(BANK.rate(2, HOUR))).await?, 1);
    assert_eq!(hours_taken(builder().throttle(Throttle::new("bank"))).await?, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_paused_throttle_keeps_the_run_in_its_queue() -> Result<(), Error> {
    let paid = Paid::default();
    let mut test = SagaTest::<Payroll>::open(paying_into(&paid)).await?;
    test.engine().admin().act(&BANK.address(), Action::Pause, None).await?;
    test.start(vec![7]).await?;
    test.restart(paying_into(&paid)).await?;
    let view = test.run().view().await?;
    assert_eq!((view.status, view.waiting_for), (Status::Waiting, vec![BANK.address()]));
    assert_eq!(test.route().await?, [""; 0]);

    test.engine().admin().act(&BANK.address(), Action::Resume, None).await?;
    assert_eq!(test.outcome().await?, Outcome::Completed(vec![7]));
    assert_eq!(*paid.lock().unwrap(), [7]);
    Ok(())
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "id \"bank\", which is paused")]
async fn waiting_for_an_outcome_behind_a_paused_throttle_fails_and_names_it() {
    let test = SagaTest::<Payroll>::open(paying_into(&Paid::default())).await.unwrap();
    test.engine().admin().act(&BANK.address(), Action::Pause, None).await.unwrap();
    test.start(vec![7]).await.unwrap();
    test.outcome().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_crash_leaves_a_holder_or_a_waiter() {
    let scenario = async |engine: &Engine, paid: &Paid| {
        let runs = [engine.saga::<Payroll>("may"), engine.saga::<Payroll>("june")];
        runs[0].start(vec![1, 2]).await?;
        runs[1].start(vec![3]).await?;
        for run in runs {
            assert!(matches!(run.outcome().await?, Outcome::Completed(_)));
        }
        assert_eq!(paid.lock().unwrap().last(), Some(&3));
        for throttle in engine.admin().throttles().await? {
            assert_eq!((throttle.holders.unwrap_or(0), throttle.waiters), (0, 0), "{throttle:?}");
        }
        Ok(())
    };
    assert!(CrashTest::new(Paid::default, paying_into).run(scenario).await > 10);
}
