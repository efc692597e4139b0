//! A task or a wait that panics leaves nothing waiting for its result.

use std::sync::atomic::{AtomicBool, Ordering};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use redrive::store::Read;
use redrive::{BoxError, Entity, Envelope, Outcome, Projection};
use redrive_testkit::{Hold, Operation, Rig};
use tokio::time::timeout;

use crate::till::{Deed, Till};
use crate::{HOUR, Held, builder};

/// Panics the first time that a step's duration is recorded.
struct Brittle(AtomicBool);

impl Recorder for Brittle {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        assert!(!(key.name().contains("step") && self.0.swap(false, Ordering::SeqCst)), "the recorder broke");
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_after_its_task_panics() {
    for ends_at_once in [true, false] {
        let (rig, step) = (Rig::default(), Hold::default());
        let engine = rig.open(builder().job(Held(step.clone()))).await.unwrap();
        let recorder = Brittle(AtomicBool::new(true));
        let _recording = metrics::set_default_local_recorder(&recorder);
        if ends_at_once {
            step.release();
        }
        let job = engine.job::<Held>("a");
        job.start(()).await.unwrap();
        step.release();
        assert_eq!(timeout(HOUR, job.outcome()).await.expect("it hangs").unwrap(), Outcome::Completed(()));
        assert_eq!((step.count(), recorder.0.load(Ordering::SeqCst)), (1, false));
    }
}

struct Follower(Hold);

impl Projection for Follower {
    const NAME: &str = "follower";
    type Source = Till;

    async fn handle(&self, _: &Envelope<<Till as Entity>::Event>) -> Result<(), BoxError> {
        self.0.wait().await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_projection_whose_fetch_panics_tries_again_after_pauses() {
    let (rig, handled) = (Rig::default(), Hold::default());
    let engine = rig.open(builder().projection(Follower(handled.clone()))).await.unwrap();
    let (mut panics_left, began) = (5_u32, tokio::time::Instant::now());
    rig.store().set_policy(move |operation| {
        if matches!(operation, Operation::Read(Read::Log { .. })) && panics_left > 0 {
            panics_left -= 1;
            panic!("the store broke");
        }
        None
    });
    engine.entity::<Till>("a").ask((1, Deed::Received)).await.unwrap().unwrap();
    timeout(HOUR, handled.reached(1)).await.expect("it has stopped");
    assert!(began.elapsed() >= crate::SECOND / 2);
}
