//! Signals that are sent by their key alone.

use redrive::admin::{Action, Filter, KeyInfo};
use redrive::{Address, Codec, FailureKind, Family, Limit, Payload, StepContext, StepError, to};

use crate::support::*;

const DAY: std::time::Duration = std::time::Duration::from_hours(24);

fn payment(plan: &mut Plan<Flow>) {
    plan.wait("paid", GO).key(|_| "pay".into()).keep(Data::note).within(MINUTE * 10);
}

fn key() -> Address {
    Address::new(Family::Signal, "go", "pay")
}

fn held(values: &[i64]) -> Vec<(String, Vec<i64>)> {
    vec![("pay".to_owned(), values.to_vec())]
}

async fn pay(app: &App, cents: i64) {
    app.engine.keyed("pay").signal(GO, cents).await.unwrap();
}

async fn troubled(app: &App) -> Vec<KeyInfo> {
    app.engine.admin().keys(&Filter::default().needing_attention(), None, 9).await.unwrap()
}

async fn has_keys(app: &App) -> bool {
    app.settle().await;
    app.engine.admin().types().await.unwrap().contains(key().kind())
}

fn refunding(app: &App) -> Builder {
    app.builder().on_unclaimed(GO, |key, cents| to::entity::<Account>(key).command(cents))
}

#[tokio::test(start_paused = true)]
async fn a_value_that_comes_twice_and_before_its_run_is_claimed_once() {
    let mut app = app(payment).await;
    for _ in 0..2 {
        app.engine.keyed("pay").signal_once("delivery", GO, 5).await.unwrap();
        app.crash().await;
    }
    assert_eq!(app.unclaimed().await, held(&[5]));
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["5"]);
    app.pass(DAY * 29).await;
    app.engine.keyed("pay").signal_once("delivery", GO, 5).await.unwrap();
    assert_eq!(app.unclaimed().await, []);
    app.assert_sound().await;
    app.pass(DAY * 2).await;
    assert!(!has_keys(&app).await);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_value_goes_to_the_oldest_claim_and_nothing_is_left() {
    let mut app = app(payment).await;
    let run = |app: &App, n: i64| app.engine.saga::<Flow>(format!("run-{n}"));
    for n in 0..40 {
        run(&app, n).start(Data::of(n)).await.unwrap();
        app.settle().await;
    }
    assert_eq!(run(&app, 0).view().await.unwrap().waiting_for, [key()]);
    for n in 0..80 {
        pay(&app, n).await;
        if n % 7 == 0 {
            app.crash().await;
        }
    }
    for n in 0..80 {
        run(&app, n).start(Data::of(n)).await.unwrap();
        assert_eq!(completed(&run(&app, n)).await.notes, [n.to_string()]);
        if n % 7 == 0 {
            app.crash().await;
        }
    }
    assert!(!has_keys(&app).await);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_steps_key_serves_as_a_callback_token_even_before_the_step_returns() {
    let (mut app, builder) = (app(payment).await, Engine::builder());
    let engine = builder.handle();
    let flow = Flow::<PLAIN>::new(&app.world, move |plan| {
        let engine = engine.clone();
        plan.step("ask", async move |_, cx: &StepContext, _| -> Result<String, StepError> {
            engine.keyed(cx.key()).signal(GO, 7).await?;
            Ok(cx.key().to_owned())
        })
        .keep(Data::note);
        plan.wait("called back", GO).key(Data::tenant).keep(|data, n| data.n = n);
    });
    app.reopen_with(builder.saga(flow)).await;
    app.start(0).await;
    assert_eq!(app.completed().await.n, 7);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_came_in_time_counts_after_a_downtime_and_a_late_one_goes_back() {
    for (delay, is_in_time) in [(MINUTE, true), (MINUTE * 11, false)] {
        let mut app = app(payment).await;
        app.start(0).await;
        app.order(Action::Pause).await.unwrap();
        app.pass(delay).await;
        pay(&app, 5).await;
        app.crash_for(MINUTE * 20).await;
        app.order(Action::Resume).await.unwrap();
        if is_in_time {
            assert_eq!(app.completed().await.notes, ["5"]);
        } else {
            assert_eq!(app.failure().await.kind, FailureKind::MissedDeadline);
            assert_eq!(app.unclaimed().await, held(&[5]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_whose_deadline_has_passed_as_it_begins_still_takes_what_came_before() {
    let app = app(|plan| {
        plan.sleep("first", MINUTE);
        plan.wait("paid", GO).key(|_| "pay".into()).within(std::time::Duration::ZERO);
    })
    .await;
    pay(&app, 5).await;
    app.start(0).await;
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_its_run_cannot_use_goes_back_ahead_of_later_values() {
    let app = app(payment).await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    pay(&app, 1).await;
    app.pass(SECOND).await;
    pay(&app, 2).await;
    assert_eq!(app.unclaimed().await, held(&[2]));
    app.order(Action::Cancel).await.unwrap();
    app.compensated().await;
    assert_eq!(app.unclaimed().await, held(&[1, 2]));
    assert_eq!(app.history("signal given back").await, ["go with key \"pay\""]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_in_another_way_leaves_no_claim() {
    let app = app(payment).await;
    app.start(0).await;
    assert_eq!(app.engine.admin().keys(&Filter::default(), None, 9).await.unwrap()[0].waiting.len(), 1);
    app.run.keyed("pay").signal(GO, 1).await.unwrap();
    app.completed().await;
    assert!(!has_keys(&app).await);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_nobody_claims_needs_attention_until_an_operator_deals_with_it() {
    let mut app = app(payment).await;
    pay(&app, 1).await;
    app.pass(HOUR - SECOND).await;
    pay(&app, 2).await;
    assert_eq!(troubled(&app).await, []);
    app.crash_for(MINUTE).await;
    assert_says(troubled(&app).await[0].problem.as_ref().unwrap(), &["has not been claimed", "forget"]);

    let admin = app.engine.admin();
    assert_says(admin.act(&key(), Action::Retry, None).await.unwrap_err(), &["on_unclaimed"]);
    assert_says(admin.check(&key(), &Action::Pause).await.unwrap_err(), &["not an action"]);
    admin.act(&key(), Action::Forget, Some("refunded by hand")).await.unwrap();
    assert_eq!((troubled(&app).await, app.unclaimed().await), (vec![], held(&[2])));
    let signal =
        |json: &str| Action::Signal { name: "go".into(), payload: Payload::new(Codec::Json, 1, json.into()) };
    assert_says(admin.act(&key(), signal("\"x\""), None).await.unwrap_err(), &["does not fit"]);
    admin.act(&key(), signal("3"), None).await.unwrap();

    app.pass(HOUR * 2).await;
    app.reopen_with(refunding(&app)).await;
    app.engine.admin().act(&key(), Action::Retry, None).await.unwrap();
    assert_eq!(app.unclaimed().await, []);
    assert_eq!(Account::balance(&app.engine, "pay").await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_handler_gets_each_unclaimed_value_once_and_one_that_panics_loses_none() {
    let mut app = app(payment).await;
    let broken = app.builder().on_unclaimed(GO, |_, _| -> redrive::Message { panic!("no refunds") });
    app.reopen_with(broken).await;
    app.engine.timers().set("webhook", SECOND, to::keyed("pay", GO, 5)).await.unwrap();
    app.pass(HOUR * 2).await;
    assert_says(troubled(&app).await[0].problem.as_ref().unwrap(), &["its handler failed", "no refunds"]);
    for _ in 0..2 {
        app.reopen_with(refunding(&app)).await;
        assert_eq!(app.unclaimed().await, []);
        assert_eq!(Account::balance(&app.engine, "pay").await.unwrap(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn what_could_never_be_claimed_is_refused() {
    let mut app = app(payment).await;
    app.reopen_with(app.builder().limit(Limit::UnreadSignals, 1)).await;
    let keyed = app.engine.keyed("pay");
    assert_says(keyed.signal(ADD, 1).await.unwrap_err(), &["\"add\"", "no registered plan"]);
    assert!(matches!(keyed.signal(Signal::new("go"), "text".to_owned()).await, Err(Error::Decode { .. })));
    assert_says(app.engine.keyed("").signal(GO, 1).await.unwrap_err(), &["empty"]);
    pay(&app, 1).await;
    assert!(matches!(keyed.signal(GO, 2).await, Err(Error::Limit { .. })));
    assert_eq!(app.unclaimed().await, held(&[1]));
}
