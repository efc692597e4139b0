//! Timers that fire once.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use redrive::admin::Filter;
use redrive::{DurableState, Engine, Error, StateContext, StateEffect, Timestamp, to};
use redrive_testkit::{CrashTest, Rig};

use crate::app::*;

#[tokio::test(start_paused = true)]
async fn a_timer_fires_once_at_its_instant_and_is_then_gone() {
    let app = App::at("03-01 08:00").await;
    app.set("tea", HOUR).await;
    let info = app.timers().get("tea").await.unwrap().unwrap();
    assert_eq!(
        (info.next, info.target.id(), info.upcoming(3)),
        (at("03-01 09:00"), "tower", vec![info.next])
    );

    app.pass(HOUR - Duration::from_millis(1)).await;
    assert_eq!(app.rings().await, []);
    app.pass(DAY).await;
    assert_eq!(app.rings().await, [Ring { label: "tea".into(), scheduled_for: info.next, heard: info.next }]);
    assert_eq!(app.timers().get("tea").await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn an_instant_may_be_of_any_usual_type_and_one_in_the_past_fires_at_once() {
    let (app, nine) = (App::at("03-01 08:00").await, at("03-01 09:00"));
    let zone = chrono::FixedOffset::east_opt(3600).unwrap();
    app.set("chrono", chrono::DateTime::<chrono::Utc>::from(nine).with_timezone(&zone)).await;
    app.set("system", SystemTime::from(nine)).await;
    app.set("past", at("02-01 00:00")).await;
    app.pass(Duration::ZERO).await;
    assert_eq!(app.ticks("past").await, [at("02-01 00:00")]);
    assert_eq!([app.next("chrono").await, app.next("system").await], [nine; 2]);
}

#[tokio::test(start_paused = true)]
async fn setting_a_name_again_replaces_its_instant_and_its_message() {
    let app = App::at("03-01 08:00").await;
    for (name, first, second) in [("later", 1, 3), ("sooner", 3, 1)] {
        app.timers().set(name, HOUR * first, ring("replaced")).await.unwrap();
        app.set(name, HOUR * second).await;
    }
    app.pass(DAY).await;
    let rings: Vec<_> = app.rings().await.into_iter().map(|ring| (ring.label, ring.heard)).collect();
    assert_eq!(rings, [("sooner".into(), at("03-01 09:00")), ("later".into(), at("03-01 11:00"))]);
}

#[tokio::test(start_paused = true)]
async fn cancel_says_whether_it_was_in_time_and_the_name_can_be_used_again() {
    let app = App::at("03-01 08:00").await;
    assert!(!app.timers().cancel("tea").await.unwrap());
    app.set("tea", HOUR).await;
    assert!(app.timers().cancel("tea").await.unwrap());
    app.pass(DAY).await;
    assert_eq!(app.rings().await, []);

    app.set("tea", HOUR).await;
    app.pass(HOUR).await;
    assert!(!app.timers().cancel("tea").await.unwrap());
    assert_eq!(app.ticks("tea").await, [at("03-02 09:00")]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_meets_a_firing_still_being_committed_is_too_late() {
    let app = App::at("03-01 08:00").await;
    app.set("tea", HOUR).await;
    let hold = app.rig.store().hold_next_commit();
    hold.reached(1).await;
    let timers = app.timers();
    let (in_time, ()) = tokio::join!(timers.cancel("tea"), async {
        app.pass(SECOND).await;
        hold.release();
    });
    app.pass(SECOND).await;
    assert_eq!((in_time.unwrap(), app.ticks("tea").await.len()), (false, 1));
}

#[tokio::test(start_paused = true)]
async fn timers_far_in_the_future_neither_wrap_nor_hold_up_a_near_one() {
    let mut app = App::at("03-01 08:00").await;
    let (start, year) = (app.now(), DAY * 365);
    for (name, delay) in [("3", year * 3), ("100", year * 100), ("never", Duration::MAX), ("soon", SECOND)] {
        app.set(name, delay).await;
    }
    app.down_until(start).await;
    app.pass(SECOND).await;
    assert_eq!(app.ticks("soon").await, [start + SECOND]);
    app.pass(year * 3 - 2 * SECOND).await;
    assert_eq!(app.rings().await.len(), 1);
    app.pass(year).await;
    assert_eq!((app.ticks("3").await, app.rings().await.len()), (vec![start + year * 3], 2));
    assert_eq!(app.next("never").await, Timestamp::MAX);
}

#[tokio::test(start_paused = true)]
async fn timers_are_listed_by_prefix_in_pages() {
    let app = App::at("03-01 08:00").await;
    for name in ["remind/bo", "report", "remind/ada", "remind/cy", "remind/gone", "a"] {
        app.set(name, HOUR).await;
    }
    app.timers().cancel("remind/gone").await.unwrap();
    let page = async |after| {
        let timers = app.timers().list("remind/", after, 2).await.unwrap();
        timers.into_iter().map(|timer| timer.name).collect::<Vec<_>>()
    };
    assert_eq!(page(None).await, ["remind/ada", "remind/bo"]);
    assert_eq!(page(Some("remind/bo")).await, ["remind/cy"]);
}

struct Lamp;

impl DurableState for Lamp {
    const NAME: &str = "lamp";
    type Command = u8;
    type State = u8;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &StateContext<'_, Self>, level: &u8, more: u8) -> StateEffect<Self> {
        cx.store(level + more).reply(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_timer_takes_effect_once_wherever_a_crash_falls() {
    let crashes = CrashTest::new(|| (), |()| Engine::builder().state(Lamp))
        .run(async |engine, ()| {
            let level = async || engine.state::<Lamp>("hall").inspect(|level, _| *level).await;
            tokio::time::sleep(SECOND).await;
            if engine.timers().get("dusk").await?.is_none() && level().await? == 0 {
                engine.timers().set("dusk", HOUR, to::state::<Lamp>("hall").command(7)).await?;
            }
            tokio::time::sleep(DAY).await;
            assert_eq!(level().await?, 7);
            Ok(())
        })
        .await;
    assert_eq!(crashes, 6);
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_could_never_be_delivered_is_refused_when_set() {
    let app = App::at("03-01 08:00").await;
    let unregistered = app.timers().set("dusk", HOUR, to::state::<Lamp>("hall").command(1)).await;
    assert!(matches!(unregistered, Err(Error::NotRegistered { .. })));
    assert_mentions(app.timers().set("", HOUR, ring("x")).await.unwrap_err(), &["empty"]);
    let long = app.timers().set(&"n".repeat(500), HOUR, to::job::<Chore>(SECOND)).await;
    assert_mentions(long.unwrap_err(), &["with its instant", "Limit::IdBytes"]);
    assert_eq!(app.timers().list("", None, 9).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_always_panics_shows_as_failing_and_holds_up_no_other_timer() {
    let mut app = App::at("03-01 08:00").await;
    app.set("cracked", MINUTE).await;
    app.set("sound", MINUTE * 2).await;
    app.set("after a restart", HOUR).await;
    app.pass(MINUTE * 10).await;
    app.down_until(at("03-01 09:30")).await;

    let failing = app.engine.admin().messages(&Filter::default().needing_attention(), None, 9).await.unwrap();
    assert_eq!(failing.len(), 1);
    assert_mentions(failing[0].error.as_ref().unwrap(), &["the bell is cracked"]);
    assert_eq!(
        app.rings().await.into_iter().map(|ring| ring.label).collect::<Vec<_>>(),
        ["sound", "after a restart"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_engine_makes_no_commits_and_no_reads() {
    let app = App::at("03-01 08:00").await;
    app.set("next year", DAY * 365).await;
    app.set("yearly", cron("@yearly")).await;
    app.pass(SECOND).await;
    let before = app.rig.store().traffic();
    app.pass(DAY * 30).await;
    assert_eq!(app.rig.store().traffic(), before);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_drains_in_due_order_while_new_calls_are_answered() {
    const BACKLOG: u32 = 3000;
    let (rig, chore) = (Rig::default(), Chore::default());
    let engine = rig.open(builder(&chore)).await.unwrap();
    let (timers, start) = (engine.timers(), rig.clock().now());
    let due = |number| start + HOUR + SECOND * (number * 7 % BACKLOG);
    let sets =
        (0..BACKLOG).map(async |number| timers.set(&number.to_string(), due(number), ring("old")).await);
    assert!(join_all(sets).await.iter().all(Result::is_ok));
    engine.shutdown(SECOND).await.unwrap();

    rig.clock().jump_to(start + DAY);
    let app = App { engine: rig.open_unsettled(builder(&chore)).await.unwrap(), rig, chore };
    let mut firings = app.engine.events::<Bell>().all().live();
    firings.next().await.unwrap().unwrap();
    app.engine.entity::<Bell>("door").ask("new".to_owned()).await.unwrap().unwrap();
    assert!(app.ticks("old").await.len() < BACKLOG as usize / 2);

    app.pass(SECOND).await;
    let ticks = app.ticks("old").await;
    assert_eq!(ticks, (0..BACKLOG).map(|number| start + HOUR + SECOND * number).collect::<Vec<_>>());
}
