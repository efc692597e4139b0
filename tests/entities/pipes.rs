//! Async work that an entity starts, and whose result comes back as a command.

use std::sync::Arc;
use std::time::Duration;

use redrive::Context;
use redrive_testkit::Hold;

use crate::app::{Log, assert_mentions};
use crate::counter::Command::{self, Add, Custom, Get, Panic, Stop};
use crate::counter::{Count, Counter};
use crate::warnings;

/// A counter whose custom command adds its number once `hold` is released.
fn piping(hold: &Hold) -> Counter {
    let hold = hold.clone();
    Counter::custom(move |cx, _, amount| {
        let hold = hold.clone();
        let work = async move {
            hold.wait().await;
            Add(amount)
        };
        cx.none().then_pipe(work).reply(0)
    })
}

#[tokio::test(start_paused = true)]
async fn piped_work_holds_up_no_command_and_outlives_idleness_a_panic_and_a_stop() {
    let hold = Hold::default();
    let app = piping(&hold).open().await;
    app.ask("a", Custom(7)).await;
    app.advance(Duration::from_hours(1)).await;
    let answers = app.ask_together("a", [Panic, Add(1), Stop, Add(2)]);
    app.settle().await;
    assert!(answers.is_finished());
    hold.release();
    app.settle().await;
    assert_eq!(app.amounts("a").await, [1, 2, 7]);
}

#[tokio::test(start_paused = true)]
async fn piped_work_that_ends_within_the_grace_period_is_stored() {
    let hold = Hold::default();
    let mut app = piping(&hold).open().await;
    app.ask("a", Custom(7)).await;
    tokio::join!(app.stop(), async {
        app.settle().await;
        hold.release();
    });
    app.start().await;
    assert_eq!(app.ask("a", Get).await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_is_ready_at_once_outlives_a_stop() {
    let app = Counter::custom(|cx, _, _| cx.none().then_pipe(async { Add(7) }).stop().reply(0)).open().await;
    app.ask("a", Custom(0)).await;
    app.settle().await;
    assert_eq!(app.amounts("a").await, [7]);
}

#[tokio::test(start_paused = true)]
async fn an_endless_chain_of_pipes_holds_up_neither_callers_nor_shutdown() {
    let app = Counter::custom(|cx, _, _| cx.none().then_pipe(async { Custom(0) }).reply(0)).open().await;
    app.ask("a", Custom(0)).await;
    assert_eq!(app.ask("a", Add(1)).await, 1);
    app.stop().await;
}

#[tokio::test(start_paused = true)]
async fn work_that_panics_or_whose_command_does_is_driven_again_with_backoff() {
    let failures: [(fn() -> Command, _); 2] =
        [(|| panic!("the work broke"), "the work broke"), (|| Panic, "the handler broke")];
    for (work, cause) in failures {
        warnings::take();
        let starts = Log::default();
        let seen = starts.clone();
        let recovered = Arc::new(move |cx: &Context<Counter>, _: &Count, _| {
            seen.push(());
            cx.none().then_pipe(async move { work() }).no_reply()
        });
        let app = Counter { recovered: Some(recovered), ..Counter::default() }.open().await;
        app.ask("a", Add(1)).await;
        app.advance(Duration::from_secs(10)).await;
        assert!((5..20).contains(&starts.count()), "{} starts", starts.count());
        assert_mentions(warnings::take().concat(), &["piped work", cause]);
        assert_eq!(app.ask("a", Get).await, 1);
        app.stop().await;
    }
}
