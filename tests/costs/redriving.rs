//! Driving a backlog of interrupted runs again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use redrive::store::RowChange;
use redrive::{Engine, Limit, MemoryStore, Outcome, Plan, Saga, StepContext, StepError};
use redrive_core::rows::Space;
use redrive_testkit::{Hold, Operation};

use crate::common::MINUTE;
use crate::distant;

struct Relay(Hold);

impl Relay {
    async fn leg(&self, _: &StepContext, _: &()) -> Result<(), StepError> {
        self.0.wait().await;
        Ok(())
    }
}

impl Saga for Relay {
    const NAME: &str = "relay";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        for leg in ["one", "two", "three"] {
            plan.step(leg, Self::leg);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn runs_that_are_driven_again_wait_in_memory_and_not_in_the_stored_queue_of_steps() {
    const RUNS: usize = 2000;
    let (memory, hold) = (MemoryStore::new(), Hold::default());
    let builder = || Engine::builder().saga(Relay(hold.clone()));
    let (engine, _) = distant::open(builder().limit(Limit::Steps, RUNS), &memory).await;
    join_all((0..RUNS).map(async |id| engine.saga::<Relay>(id.to_string()).start(()).await.unwrap())).await;
    engine.shutdown(Duration::ZERO).await.unwrap();
    hold.release();

    let (engine, store) = distant::open_with_cache(builder(), &memory).await;
    let queued = Arc::new(AtomicUsize::new(0));
    let count = queued.clone();
    store.set_policy(move |operation| {
        let Operation::Commit(writes) = operation else { return None };
        let is_waiter =
            |change: &&RowChange| matches!(change, RowChange::Put(key, _) if key[0] == Space::Throttle as u8);
        let waiters = writes.iter().flat_map(|write| &write.rows).filter(is_waiter);
        count.fetch_add(waiters.count(), Ordering::Relaxed);
        None
    });
    tokio::time::sleep(MINUTE).await;
    assert_eq!(hold.count(), 4 * RUNS);
    assert_eq!(engine.saga::<Relay>("0").outcome().await.unwrap(), Outcome::Completed(()));
    assert_eq!(queued.load(Ordering::Relaxed), 0);
}
