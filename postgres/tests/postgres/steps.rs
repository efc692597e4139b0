//! Steps that are under way while the runtime is blocked or the server is away.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redrive::{Engine, Outcome, Plan, Role, Saga, Status, StepContext, StepError};
use tokio::sync::SetOnce;

use crate::{SHORT_LEASE, Server, connect, eventually, with_short_lease};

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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn results_that_come_while_the_server_restarts_are_kept() {
    let (server, bank) = (Server::start(), Arc::<Bank>::default());
    let store = connect(&server.url()).await.unwrap();
    let engine = Engine::builder().saga(Pay(bank.clone())).open_store(store).await.unwrap();
    bank.called_by(&engine, RUNS).await;
    server.stop("fast");
    bank.answer.set(Duration::ZERO).unwrap();
    eventually(async || (!engine.health().is_healthy()).then_some(())).await;
    server.resume();
    bank.assert_paid_once(&engine, RUNS).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn results_are_kept_through_a_restart_that_outlasts_the_lease() {
    let (server, bank) = (Server::start(), Arc::<Bank>::default());
    let store = connect(&server.url()).await.unwrap();
    let engine = Engine::builder().saga(Pay(bank.clone())).open_store(store).await.unwrap();
    bank.called_by(&engine, RUNS).await;
    server.stop("fast");
    bank.answer.set(Duration::ZERO).unwrap();
    engine.wait_for_role(Role::Standby).await.unwrap();
    server.resume();
    bank.assert_paid_once(&engine, RUNS).await;
}
