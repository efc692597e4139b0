//! Looking runs up, and repairing them all, in a store of waiting runs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redrive::admin::{Filter, Repair, RepairStatus, Repaired};
use redrive::{Engine, Plan, Saga, SagaOptions, Signal};

use super::{IN_FLIGHT, load, random_id, small_cache};
use crate::figures::Figures;

const RUNS_OF_A_CUSTOMER: u64 = 10;
const PAID: Signal<u64> = Signal::new("paid");

struct Order;

impl Saga for Order {
    const NAME: &str = "order";
    /// The customer and the price.
    type Input = (u64, u64);
    type Data = (u64, u64);

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.wait("paid", PAID);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::<Self>::default().index("customer", |(customer, _)| [*customer])
    }
}

async fn open(path: &Path) -> Result<Engine> {
    Ok(Engine::builder().saga(Order).file_options(small_cache().check_integrity(false)).open(path).await?)
}

pub async fn fill(path: &Path, count: u64) -> Result<Figures> {
    let engine = open(path).await?;
    let caller = engine.clone();
    let figures = load(count, IN_FLIGHT, move |number| {
        let run = caller.saga::<Order>(random_id());
        async move { Ok(run.start((number / RUNS_OF_A_CUSTOMER, 100)).await.map(drop)?) }
    });
    let figures = figures.await?;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

/// Finds the runs of customers that are picked at random.
pub async fn look_up(path: &Path, stored: u64) -> Result<Figures> {
    let engine = open(path).await?;
    let caller = engine.clone();
    let figures = load(20_000, 1, move |_| {
        let (engine, customer) = (caller.clone(), fastrand::u64(..stored / RUNS_OF_A_CUSTOMER));
        async move {
            let runs = engine.find::<Order>("customer", customer, None, 100).await?;
            ensure!(runs.len() as u64 == RUNS_OF_A_CUSTOMER, "the look-up is wrong");
            Ok(())
        }
    });
    let figures = figures.await?;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

pub async fn amend_all(path: &Path, stored: u64) -> Result<Figures> {
    let (engine, mut amended, began) = (open(path).await?, 0, Instant::now());
    let raise = Repair::amend::<Order>(|(_, price)| *price += 1);
    let count = |_: &_, answer: Result<Repaired, _>| {
        amended += u64::from(answer.is_ok_and(|repaired| repaired.status == RepairStatus::Done));
    };
    engine.admin().repair_all(&Filter::default(), &raise, count).await?;
    ensure!(amended == stored, "only {amended} runs were amended");
    let figures = Figures::default().with_rate(stored, began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}
