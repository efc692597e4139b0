//! A wall clock that goes back at a bad moment.

use std::time::Duration;

use redrive_testkit::{Fault, Rig};

use crate::till::{self, Deed, Sale, Till};

#[tokio::test(start_paused = true)]
async fn a_timer_whose_firing_failed_still_fires_after_the_clock_went_back() {
    let rig = Rig::default();
    let (engine, clock) = (rig.open(till::builder(Sale::default())).await.unwrap(), rig.clock());
    engine.entity::<Till>("ada").ask((1, Deed::Pay)).await.unwrap().unwrap();
    clock.settle().await;

    rig.store().next_commits(1, Fault::io());
    clock.advance(Duration::from_millis(5)).await;
    clock.jump_to(clock.now() - Duration::from_mins(10));
    clock.advance(Duration::from_mins(11)).await;

    // A query does not wake the entity, as a call would.
    let stored = engine.events::<Till>().by_id("ada", ..).current().to_vec().await.unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|stored| stored.event.1)), [Deed::Pay, Deed::Lapsed]);
}
