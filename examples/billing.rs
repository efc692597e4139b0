//! A subscription that can last for years: monthly charges, dunning, and a cancel by signal.
//!
//! ```sh
//! cargo run --example billing
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{Engine, Outcome, Plan, Saga, Signal, StepContext, StepError};
use serde::{Deserialize, Serialize};

const CANCEL: Signal<()> = Signal::new("cancel");
const DECLINES_ALLOWED: u32 = 3;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Subscription {
    cents: u64,
    months_paid: u32,
    declines: u32,
    cancelled: bool,
}

impl Subscription {
    fn is_live(&self) -> bool {
        !self.cancelled && self.declines < DECLINES_ALLOWED
    }
}

/// Stands in for a payment provider, which answers a repeated key as it did the first time.
#[derive(Default)]
struct Bank {
    accepted_by_key: BTreeMap<String, bool>,
    balance: u64,
}

struct Billing {
    bank: Arc<Mutex<Bank>>,
    day: Duration,
}

impl Saga for Billing {
    const NAME: &str = "billing";
    type Input = Subscription;
    type Data = Subscription;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_signal(CANCEL, |subscription, ()| subscription.cancelled = true);
        plan.step("charge", Self::charge)
            .keep(|subscription, ()| {
                subscription.months_paid += 1;
                subscription.declines = 0;
            })
            .or_else(|subscription, _| subscription.declines += 1);
        plan.when("paid", |subscription| subscription.declines == 0, |plan| self.pause(plan, "month", 30))
            .when("dunning", Subscription::is_live, |plan| {
                plan.step("remind", async |_, cx, _| {
                    println!("{}: please check your card", cx.id());
                    Ok(())
                });
                self.pause(plan, "grace", 3);
            });
        // Each round drops the history of the last, and takes the plan of the running build.
        plan.restart_if("renew", Subscription::is_live);
    }
}

impl Billing {
    /// Waits for `days`, or until the customer cancels.
    fn pause(&self, plan: &mut Plan<Self>, name: &str, days: u32) {
        plan.wait_until(name, |subscription| subscription.cancelled).within(self.day * days).or_else(|_| {});
    }

    async fn charge(&self, cx: &StepContext, subscription: &Subscription) -> Result<(), StepError> {
        let Bank { accepted_by_key, balance } = &mut *self.bank.lock().unwrap();
        let accepted = accepted_by_key
            .entry(cx.key().to_owned())
            .or_insert_with(|| balance.checked_sub(subscription.cents).map(|left| *balance = left).is_some());
        if *accepted { Ok(()) } else { Err(StepError::reject("insufficient funds")) }
    }
}

fn bank(balance: u64) -> Arc<Mutex<Bank>> {
    Arc::new(Mutex::new(Bank { balance, ..Bank::default() }))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let billing = Billing { bank: bank(2500), day: Duration::from_millis(5) };
    let engine = Engine::builder().saga(billing).open(folder.path().join("billing.redrive")).await?;

    let (ada, bo) = (engine.saga::<Billing>("ada"), engine.saga::<Billing>("bo"));
    for run in [&ada, &bo] {
        run.start(Subscription { cents: 500, ..Subscription::default() }).await?;
    }
    bo.signal(CANCEL, ()).await?;
    for run in [ada, bo] {
        let Outcome::Completed(subscription) = run.outcome().await? else {
            anyhow::bail!("it did not complete")
        };
        println!("{} ended as {subscription:?}", run.address().id());
    }
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive_testkit::{CrashTest, SagaTest};

    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn builder(bank: &Arc<Mutex<Bank>>) -> redrive::Builder {
        Engine::builder().saga(Billing { bank: bank.clone(), day: DAY })
    }

    fn fiver() -> Subscription {
        Subscription { cents: 500, ..Subscription::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn ten_years_leave_a_short_history_and_a_cancel_ends_the_charges() -> anyhow::Result<()> {
        let bank = bank(100_000);
        let test = SagaTest::<Billing>::open(builder(&bank)).await?;
        test.start(fiver()).await?;
        test.advance(DAY * (30 * 120 - 1)).await;
        assert_eq!(test.route().await?, ["charge", "month"]);
        test.signal(CANCEL, ()).await?;
        assert_eq!(
            test.outcome().await?,
            Outcome::Completed(Subscription { months_paid: 120, cancelled: true, ..fiver() })
        );
        assert_eq!(bank.lock().unwrap().balance, 40_000);
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_payment_in_the_grace_period_saves_the_subscription() -> anyhow::Result<()> {
        let bank = bank(0);
        let test = SagaTest::<Billing>::open(builder(&bank)).await?;
        test.start(fiver()).await?;
        assert_eq!(test.route().await?, ["charge", "remind", "grace"]);
        bank.lock().unwrap().balance = 500;
        test.advance(DAY * 3).await;
        assert_eq!(test.run().view().await?.data, Subscription { months_paid: 1, ..fiver() });
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn no_crash_charges_a_month_twice_and_three_declines_end_it() {
        let scenario = async |engine: &Engine, _: &_| {
            let run = engine.saga::<Billing>("ada");
            run.start(fiver()).await?;
            let ended = Subscription { months_paid: 2, declines: 3, ..fiver() };
            assert_eq!(run.outcome().await?, Outcome::Completed(ended));
            Ok(())
        };
        CrashTest::new(|| bank(1000), builder).run(scenario).await;
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
