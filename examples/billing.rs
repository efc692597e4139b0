//! A subscription that can last for years: monthly charges, a change of plan by request, a cancel by
//! signal, and dunning with a payment link, whose webhook may come early, twice or too late.
//!
//! ```sh
//! cargo run --example billing
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{
    Builder, Engine, Error, Job, Outcome, Plan, Request, Saga, Signal, StepContext, StepError, to,
};
use serde::{Deserialize, Serialize};

const CANCEL: Signal<()> = Signal::new("cancel");
/// The cents that were paid, sent with the payment link as its key.
const PAID: Signal<u64> = Signal::new("paid");
/// Takes a plan's name, and gives its monthly price or a reason.
const CHANGE_PLAN: Request<String, u64, String> = Request::new("change plan");
const DECLINES_ALLOWED: u32 = 3;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Subscription {
    cents: u64,
    months_paid: u32,
    declines: u32,
    cancelled: bool,
    /// Where the customer can pay a charge that was declined.
    link: Option<String>,
}

impl Subscription {
    fn is_live(&self) -> bool {
        !self.cancelled && self.declines < DECLINES_ALLOWED
    }

    fn count_payment(&mut self) {
        self.months_paid += 1;
        self.declines = 0;
        self.link = None;
    }

    /// The new price holds from the next charge.
    fn change_plan(&mut self, plan: String) -> Result<u64, String> {
        if self.declines > 0 {
            return Err("pay the open bill first".to_owned());
        }
        self.cents = match plan.as_str() {
            "basic" => 500,
            "team" => 2000,
            _ => return Err(format!("there is no plan {plan:?}; choose basic or team")),
        };
        Ok(self.cents)
    }
}

/// Stands in for a payment provider, which answers a repeated key as it did the first time.
#[derive(Default)]
struct Bank {
    accepted_by_key: BTreeMap<String, bool>,
    balance: u64,
    refunds_by_key: BTreeMap<String, u64>,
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
        plan.on_request(CHANGE_PLAN, Subscription::change_plan);
        plan.step("charge", Self::charge)
            .keep(|subscription, ()| subscription.count_payment())
            .or_else(|subscription, _| subscription.declines += 1);
        plan.when(
            "dunning",
            |subscription| subscription.declines > 0 && subscription.is_live(),
            |plan| self.dun(plan),
        );
        plan.when("paid", |subscription| subscription.declines == 0, |plan| self.pause(plan, "month", 30));
        // Each round drops the history of the last, and takes the plan of the running build.
        plan.restart_if("renew", Subscription::is_live);
    }
}

impl Billing {
    /// Sends a payment link, and gives the customer three days to use it.
    fn dun(&self, plan: &mut Plan<Self>) {
        plan.step("remind", async |_, cx, _| {
            println!("{}: please check your card, or pay at /pay/{}", cx.id(), cx.key());
            Ok(cx.key().to_owned())
        })
        .keep(|subscription, link| subscription.link = Some(link));
        plan.race("link or grace")
            .branch(|plan| {
                plan.wait("link paid", PAID)
                    .key(|subscription| subscription.link.clone().unwrap_or_default())
                    .keep(|subscription, _| subscription.count_payment());
            })
            .branch(|plan| self.pause(plan, "grace", 3));
    }

    /// Waits for `days`, or until the customer cancels.
    fn pause(&self, plan: &mut Plan<Self>, name: &str, days: u32) {
        plan.wait_until(name, |subscription| subscription.cancelled).within(self.day * days).or_else(|_| {});
    }

    async fn charge(&self, cx: &StepContext, subscription: &Subscription) -> Result<(), StepError> {
        let Bank { accepted_by_key, balance, .. } = &mut *self.bank.lock().unwrap();
        let accepted = accepted_by_key
            .entry(cx.key().to_owned())
            .or_insert_with(|| balance.checked_sub(subscription.cents).map(|left| *balance = left).is_some());
        if *accepted { Ok(()) } else { Err(StepError::reject("insufficient funds")) }
    }
}

/// Gives back a payment that no subscription took.
struct Refund(Arc<Mutex<Bank>>);

impl Job for Refund {
    const NAME: &str = "refund";
    type Input = (String, u64);

    async fn run(&self, cx: &StepContext, (link, cents): &(String, u64)) -> Result<(), StepError> {
        println!("refunding the {cents} cents that were paid at {link}");
        self.0.lock().unwrap().refunds_by_key.insert(cx.key().to_owned(), *cents);
        Ok(())
    }
}

/// The provider knows the link but not the subscription, and repeats a delivery until this succeeds.
async fn webhook(engine: &Engine, delivery: &str, link: &str, cents: u64) -> Result<(), Error> {
    engine.keyed(link).signal_once(delivery, PAID, cents).await
}

fn with_refunds(bank: &Arc<Mutex<Bank>>) -> Builder {
    Engine::builder()
        .job(Refund(bank.clone()))
        .on_unclaimed(PAID, |link, cents| to::job::<Refund>((link.to_owned(), cents)))
}

fn bank(balance: u64) -> Arc<Mutex<Bank>> {
    Arc::new(Mutex::new(Bank { balance, ..Bank::default() }))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let bank = bank(2500);
    let billing = Billing { bank: bank.clone(), day: Duration::from_millis(30) };
    let engine = with_refunds(&bank).saga(billing).open(folder.path().join("billing.redrive")).await?;

    let (ada, bo) = (engine.saga::<Billing>("ada"), engine.saga::<Billing>("bo"));
    for run in [&ada, &bo] {
        run.start(Subscription { cents: 500, ..Subscription::default() }).await?;
    }
    bo.signal(CANCEL, ()).await?;
    for plan in ["gold", "team"] {
        println!("ada asks for {plan}: {:?}", ada.request(CHANGE_PLAN, plan.to_owned()).await?);
    }
    let mut changes = ada.watch().await?;
    while let Some(view) = changes.next().await.transpose()? {
        if let Some(link) = view.data.link {
            webhook(&engine, "delivery-1", &link, view.data.cents).await?;
            break;
        }
    }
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
    use redrive_testkit::{CrashTest, Faked, SagaTest};

    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn builder(bank: &Arc<Mutex<Bank>>) -> Builder {
        with_refunds(bank).saga(Billing { bank: bank.clone(), day: DAY })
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
        assert_eq!(test.route().await?, ["charge", "remind", "link paid", "grace"]);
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
            let Outcome::Completed(ended) = run.outcome().await? else { panic!("it did not complete") };
            assert_eq!((ended.months_paid, ended.declines), (2, 3));
            Ok(())
        };
        CrashTest::new(|| bank(1000), builder).run(scenario).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_of_plan_is_checked_and_is_safe_to_repeat_months_later() -> anyhow::Result<()> {
        let bank = bank(3000);
        let test = SagaTest::<Billing>::open(builder(&bank)).await?;
        test.start(fiver()).await?;
        let change = async |key, plan: &str| test.run().request_once(key, CHANGE_PLAN, plan.to_owned()).await;
        assert!(change("click-1", "gold").await?.unwrap_err().contains("no plan"));
        assert_eq!(change("click-2", "team").await?, Ok(2000));
        test.advance(DAY * 60).await;
        assert_eq!(bank.lock().unwrap().balance, 500);
        assert_eq!(change("click-3", "basic").await?, Err("pay the open bill first".to_owned()));
        assert_eq!(change("click-2", "team").await?, Ok(2000));
        Ok(())
    }

    fn refunds(bank: &Mutex<Bank>) -> Vec<u64> {
        bank.lock().unwrap().refunds_by_key.values().copied().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_webhook_that_comes_early_and_twice_pays_one_month() -> anyhow::Result<()> {
        let bank = bank(0);
        let slow_mail = Faked::new(Billing { bank: bank.clone(), day: DAY }).step(
            "remind",
            async |_, _, _: &Subscription| {
                tokio::time::sleep(Duration::from_mins(5)).await;
                Ok("link-1".to_owned())
            },
        );
        let test = SagaTest::<Billing>::open(slow_mail.register(with_refunds(&bank))).await?;
        test.start(fiver()).await?;
        test.settled(webhook(test.engine(), "delivery-1", "link-1", 500)).await?;
        assert_eq!(test.route().await?, ["charge", "remind"]);
        test.advance(DAY).await;
        webhook(test.engine(), "delivery-1", "link-1", 500).await?;
        test.advance(DAY).await;
        assert_eq!(test.run().view().await?.data, Subscription { months_paid: 1, ..fiver() });
        assert!(refunds(&bank).is_empty());
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_webhook_that_comes_too_late_pays_no_later_bill_and_is_refunded_once() -> anyhow::Result<()> {
        let bank = bank(0);
        let test = SagaTest::<Billing>::open(builder(&bank)).await?;
        test.start(fiver()).await?;
        let link = test.run().view().await?.data.link.unwrap();
        test.advance(DAY * 4).await;
        for _ in 0..2 {
            webhook(test.engine(), "delivery-1", &link, 500).await?;
            test.advance(Duration::from_hours(2)).await;
        }
        assert_eq!((test.run().view().await?.data.months_paid, refunds(&bank)), (0, vec![500]));
        Ok(())
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
