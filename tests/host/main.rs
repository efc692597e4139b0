//! The host itself: health, take-overs, damage, shutdown and passivation.

#[path = "../support/common.rs"]
mod common;
mod damage;
mod health;
mod panics;
mod passivation;
mod shutdown;
mod takeovers;
#[path = "../faults/till.rs"]
mod till;

use redrive::{Builder, Engine, Job, StepContext, StepError};
use redrive_testkit::Hold;

use crate::common::{HOUR, MINUTE, SECOND};
use crate::till::{Sale, Till};

fn builder() -> Builder {
    till::builder(Sale::default())
}

/// How many events the till `id` has.
async fn events_of(engine: &Engine, id: &str) -> u64 {
    engine.entity::<Till>(id).inspect(|count, _| *count).await.unwrap()
}

/// A job that waits to be let go.
struct Held(Hold);

impl Job for Held {
    const NAME: &str = "held";
    type Input = ();

    async fn run(&self, _: &StepContext, _: &()) -> Result<(), StepError> {
        self.0.wait().await;
        Ok(())
    }
}
