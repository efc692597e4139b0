//! Faults while an engine opens.

use std::time::Duration;

use redrive::store::Read;
use redrive::{Engine, Error, Outcome};
use redrive_testkit::{Fault, Hold, Operation, Rig};
use tokio::time::timeout;

use crate::till::{self, Sale, Till};

#[tokio::test(start_paused = true)]
async fn an_open_that_cannot_mark_its_blocked_runs_fails_instead_of_waiting() {
    let (rig, hold) = (Rig::default(), Hold::default());
    let engine = rig.open(till::builder(Sale(Some(hold.clone())))).await.unwrap();
    engine.saga::<Sale>("sale").start(1).await.unwrap();
    hold.reached(1).await;
    rig.kill(&engine).await;

    for replays_fail in [true, false] {
        rig.store().set_policy(move |operation| match operation {
            Operation::Read(Read::Events { .. }) => replays_fail.then(Fault::io),
            Operation::Commit(_) => Some(Fault::io()),
            _ => None,
        });
        let opened = timeout(Duration::from_hours(1), rig.open(Engine::builder().entity(Till))).await;
        assert!(matches!(opened, Ok(Err(Error::Store(_)))), "{opened:?}");
    }

    rig.store().heal();
    let engine = rig.open(till::builder(Sale::default())).await.unwrap();
    assert_eq!(engine.saga::<Sale>("sale").outcome().await.unwrap(), Outcome::Completed(1));
}
