//! Steps that are under way while the runtime is blocked or the server is away.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redrive::{Engine, Health, Outcome, Plan, Role, Saga, Status, StepContext, StepError};
use tokio::sync::SetOnce;

use crate::{SHORT_LEASE, Server, eventually, with_short_lease};

const RUNS: usize = 64;

#[derive(Default)]
struct Bank {
    calls: AtomicUsize,
    /// A step waits for this, and then blocks its thread for so long.
    answer: SetOnce<Duration>,
}

struct Pay(Arc<Bank>);

impl Saga for Pay {
    const NAME: &str = "pay";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("charge", Self::charge).at_most_once().timeout(Duration::from_secs(600));
    }
}

impl Pay {
    async fn charge(&self, _: &StepContext, (): &()) -> Result<(), StepError> {
        self.0.calls.fetch_add(1, Ordering::SeqCst);
        std::thread::sleep(*self.0.answer.wait().await);
        Ok(())
    }
}

impl Bank {
    /// Starts `runs` runs, and returns once each is inside its step.
    async fn called_by(&self, engine: &Engine, runs: usize) {
        for id in 0..runs {
            engine.saga::<Pay>(id.to_string()).start(()).await.unwrap();
        }
        eventually(async || (self.calls.load(Ordering::SeqCst) == runs).then_some(())).await;
    }

    async fn assert_paid_once(&self, engine: &Engine, runs: usize) {
        for id in 0..runs {
            let run = engine.saga::<Pay>(id.to_string());
            let status = async || {
                run.view().await.ok().map(|view| view.status).filter(|status| *status != Status::Running)
            };
            assert_eq!(eventually(status).await, Status::Completed, "run {id}");
            assert_eq!(run.outcome().await.unwrap(), Outcome::Completed(()));
        }
        assert_eq!(self.calls.load(Ordering::SeqCst), runs);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_step_that_blocks_the_only_thread_for_longer_than_the_lease_is_called_once() {
    let (server, bank) = (Server::start(), Arc::<Bank>::default());
    let store = with_short_lease(&server).await;
    let engine = Engine::builder().saga(Pay(bank.clone())).open_store(store).await.unwrap();
    bank.called_by(&engine, 1).await;
    bank.answer.set(3 * SHORT_LEASE).unwrap();
    bank.assert_paid_once(&engine, 1).await;
    assert_eq!(engine.admin().freeze().await.unwrap().position().await.unwrap().epoch.0, 1);
}

/// Stops the server under many steps, lets them end, and starts it again once the engine's health
/// shows that the outage `is_long_enough`.
async fn restart_under_steps(is_long_enough: fn(Health) -> bool) {
    let (server, bank) = (Server::start(), Arc::<Bank>::default());
    let engine = Engine::builder().saga(Pay(bank.clone())).open_postgres(server.url()).await.unwrap();
    bank.called_by(&engine, RUNS).await;
    server.stop("fast");
    bank.answer.set(Duration::ZERO).unwrap();
    eventually(async || is_long_enough(engine.health()).then_some(())).await;
    server.resume();
    bank.assert_paid_once(&engine, RUNS).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn results_that_come_while_the_server_restarts_are_kept() {
    restart_under_steps(|health| !health.is_healthy()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn results_are_kept_through_a_restart_that_outlasts_the_lease() {
    restart_under_steps(|health| health.role == Role::Standby).await;
}
