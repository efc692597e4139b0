//! A throttle's gauges follow each change, and cost little while nothing changes.

use metrics::{Counter, Gauge, GaugeFn, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use std::sync::{Arc, Mutex};

use super::*;

/// Every value that the gauge of [`ONE`]'s waiters was set to.
#[derive(Clone, Default)]
struct Waiters(Arc<Mutex<Vec<f64>>>);

impl GaugeFn for Waiters {
    fn increment(&self, _: f64) {}

    fn decrement(&self, _: f64) {}

    fn set(&self, value: f64) {
        self.0.lock().unwrap().push(value);
    }
}

impl Recorder for Waiters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        let is_wanted =
            key.name() == "redrive_throttle_waiters" && key.labels().any(|label| label.value() == "one");
        if is_wanted { Gauge::from_arc(Arc::new(self.clone())) } else { Gauge::noop() }
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_queue_is_seldom_counted_and_a_waiter_that_leaves_shows_at_once() {
    let waiters = Waiters::default();
    let _recording = metrics::set_default_local_recorder(&waiters);
    let counts = || waiters.0.lock().unwrap().clone();
    let app = throttled(ONE).await;
    app.act_on(ONE, Action::Pause).await.unwrap();
    app.start_each("a1 a2").await;
    app.pass(24 * HOUR).await;
    assert_eq!(counts().last(), Some(&2.0));
    assert!(counts().len() < 200, "it was counted {} times", counts().len());
    app.tell("a1", Action::Cancel).await;
    app.pass(11 * SECOND).await;
    assert_eq!(counts().last(), Some(&1.0));
}
