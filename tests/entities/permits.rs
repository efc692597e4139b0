//! The limit on recoveries that run at once.

use std::sync::Arc;
use std::time::Duration;

use redrive::store::Read;
use redrive::{Error, Limit};
use redrive_testkit::{Fault, Hold, Operation};

use crate::app::{App, Log};
use crate::counter::Command::{Add, Get};
use crate::counter::{Counter, configure, totals};

/// An engine with three permits, and `stored` entities named by their numbers, none in memory.
async fn with_stored(counter: Counter, stored: usize) -> App {
    let mut app = counter.open_with(|builder| builder.limit(Limit::Recoveries, 3)).await;
    for id in 0..stored {
        app.count_up(&id.to_string(), 1).await;
    }
    app.reopen().await;
    app
}

/// Holds each replay, and logs whose it is.
fn hold_replays(app: &App) -> Log<(String, Hold)> {
    let replays = Log::default();
    let seen = replays.clone();
    app.rig.store().set_policy(move |operation| {
        let Operation::Read(Read::Events { address, .. }) = operation else { return None };
        let hold = Hold::default();
        seen.push((address.id().to_owned(), hold.clone()));
        Some(Fault::Hold(hold))
    });
    replays
}

fn ids(replays: &[(String, Hold)]) -> Vec<&str> {
    replays.iter().map(|(id, _)| id.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_returned_permit_admits_one_more_in_order_of_arrival() {
    let app = with_stored(Counter::default(), 5).await;
    let replays = hold_replays(&app);
    for id in ["4", "0", "3", "2", "1"] {
        app.counter(id).tell(Get).await.unwrap();
    }
    app.settle().await;
    let first = replays.take();
    assert_eq!(ids(&first), ["4", "0", "3"]);
    for ((_, hold), next) in first.iter().zip(["2", "1"]) {
        hold.release();
        app.settle().await;
        assert_eq!(ids(&replays.take()), [next]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovery_that_is_cut_off_or_panics_returns_its_permit_once() {
    configure(|options| options.recovery_timeout(Duration::from_secs(5)));
    let mut app = with_stored(Counter::default(), 9).await;
    app.stop().await;
    let recovered: Arc<dyn Fn(&_, &_, _) -> _ + Send + Sync> =
        Arc::new(|cx: &redrive::Context<Counter>, _: &crate::counter::Count, _| {
            assert!(cx.id() > "2", "the hook broke");
            cx.none().no_reply()
        });
    let counter = Counter { recovered: Some(recovered), ..Counter::default() };
    app = App::open_on(app.rig, move || counter.builder().limit(Limit::Recoveries, 3)).await;
    for id in ["0", "1", "2"] {
        let error = app.counter(id).ask(Get).await.unwrap_err();
        assert!(matches!(error, Error::Recovery { .. }) && error.to_string().contains("the hook broke"));
    }
    let replays = hold_replays(&app);
    assert!(app.counter("3").ask(Get).await.is_err());
    replays.take();
    for id in ["4", "5", "6", "7", "8"] {
        app.counter(id).tell(Get).await.unwrap();
    }
    app.settle().await;
    assert_eq!(ids(&replays.take()), ["4", "5", "6"]);
}

#[tokio::test(start_paused = true)]
async fn blocked_recoveries_hold_up_no_other_work() {
    let app = with_stored(Counter::default(), 100).await;
    let replays = hold_replays(&app);
    let calls: Vec<_> = (0..100).map(|id| app.ask_together(&id.to_string(), [Add(1)])).collect();
    app.settle().await;
    assert_eq!(app.ask("new", Add(7)).await, 7);
    assert!(!calls.iter().any(|call| call.is_finished()));
    app.rig.store().heal();
    replays.take().iter().for_each(|(_, hold)| hold.release());
    for call in calls {
        assert_eq!(totals(call.await.unwrap()), [2]);
    }
}
