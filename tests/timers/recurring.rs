//! Intervals and cron schedules: their place, missed ticks, overlapping runs and pauses.

use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::{Missed, Overlap, Schedule, to};

use crate::app::*;

#[tokio::test(start_paused = true)]
async fn a_tick_missed_in_a_deploy_fires_once_though_the_schedule_is_set_again() {
    let mut app = App::at("03-01 08:50").await;
    app.set("invoice", cron("0 9 1 * *")).await;
    app.run_to("03-01 08:55").await;
    for reopened in ["03-01 09:10", "03-01 09:15"] {
        app.down_until(at(reopened)).await;
        app.set("invoice", cron("0 9 1 * *")).await;
        app.pass(MINUTE).await;
        assert_eq!(app.ticks("invoice").await, [at("03-01 09:00")]);
        assert_eq!(app.next("invoice").await, at("04-01 09:00"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_missed_tick_fires_when_the_schedule_is_set_before_the_scheduler_has_looked() {
    let app = App::at("03-01 08:50").await;
    app.set("invoice", cron("0 9 1 * *")).await;
    app.engine.shutdown(SECOND).await.unwrap();
    app.rig.clock().jump_to(at("03-01 09:10"));
    let app = App { engine: app.rig.open_unsettled(builder(&app.chore)).await.unwrap(), ..app };
    app.set("invoice", cron("0 9 1 * *")).await;
    app.pass(MINUTE).await;
    assert_eq!(app.ticks("invoice").await, [at("03-01 09:00")]);
}

#[tokio::test(start_paused = true)]
async fn an_interval_keeps_its_place_until_it_is_changed() {
    let mut app = App::at("03-01 08:10").await;
    let every = |interval| Schedule::every(interval).unwrap();
    app.set("poll", every(HOUR)).await;
    for restart in ["03-01 08:50", "03-01 09:30", "03-01 10:05"] {
        app.down_until(at(restart)).await;
        app.set("poll", every(HOUR)).await;
    }
    app.run_to("03-01 10:20").await;
    assert_eq!(app.ticks("poll").await, instants(&["03-01 09:10", "03-01 10:10"]));

    let commits = app.rig.store().traffic().commits;
    app.set("poll", every(HOUR)).await;
    assert_eq!(app.rig.store().traffic().commits, commits);
    app.set("poll", every(HOUR * 2)).await;
    let upcoming = app.timers().get("poll").await.unwrap().unwrap().upcoming(2);
    assert_eq!(upcoming, instants(&["03-01 12:20", "03-01 14:20"]));
}

#[tokio::test(start_paused = true)]
async fn missed_ticks_are_skipped_fired_once_or_fired_up_to_a_bound() {
    let policies: [(Missed, &[&str]); 4] = [
        (Missed::Skip, &[]),
        (Missed::Once, &["03-01 12:00"]),
        (Missed::All(2), &["03-01 11:00", "03-01 12:00"]),
        (Missed::All(99), &["03-01 09:00", "03-01 10:00", "03-01 11:00", "03-01 12:00"]),
    ];
    for (missed, late) in policies {
        let mut app = App::at("03-01 08:30").await;
        app.set("hourly", cron("@hourly").missed(missed)).await;
        app.down_until(at("03-01 12:30")).await;
        app.run_to("03-01 13:30").await;
        assert_eq!(app.ticks("hourly").await, instants(&[late, &["03-01 13:00"]].concat()), "{missed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_year_of_missed_milliseconds_is_not_counted_one_by_one() {
    let mut app = App::at("01-01 00:00").await;
    app.set("fast", Schedule::every(Duration::from_millis(1)).unwrap().missed(Missed::All(3))).await;
    app.set("seconds", cron("* * * * * *")).await;
    app.down_until(at("12-31 00:00")).await;
    assert_eq!((app.ticks("fast").await.len(), app.ticks("seconds").await), (3, vec![at("12-31 00:00")]));
}

#[tokio::test(start_paused = true)]
async fn a_tick_whose_last_run_is_still_going_runs_beside_it_is_dropped_or_waits() {
    let policies: [(Overlap, &[(&str, &str)]); 3] = [
        (Overlap::Allow, &[("09:00", "09:00"), ("10:00", "10:00"), ("11:00", "11:00"), ("12:00", "12:00")]),
        (Overlap::Skip, &[("09:00", "09:00"), ("12:00", "12:00")]),
        (Overlap::Wait, &[("09:00", "09:00"), ("11:00", "11:30")]),
    ];
    for (overlap, runs) in policies {
        let app = App::at("03-01 08:30").await;
        let (schedule, job) = (cron("@hourly").overlap(overlap), to::job::<Chore>(MINUTE * 150));
        app.timers().set("sweep", schedule, job).await.unwrap();
        app.run_to("03-01 12:30").await;
        let runs = runs
            .iter()
            .map(|(tick, began)| (format!("sweep@2027-03-01T{tick}:00Z"), at(&format!("03-01 {began}"))));
        assert_eq!(app.chore.begun(), runs.collect::<Vec<_>>(), "{overlap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_still_going_is_remembered_through_a_crash_and_a_cancelled_one_frees_the_schedule() {
    let mut app = App::at("03-01 08:30").await;
    let schedule = cron("@hourly").overlap(Overlap::Skip);
    app.timers().set("sweep", schedule, to::job::<Chore>(MINUTE * 100)).await.unwrap();
    app.run_to("03-01 09:30").await;
    app.crash().await;
    app.run_to("03-01 10:30").await;
    let first = "sweep@2027-03-01T09:00:00Z";
    app.engine.job::<Chore>(first).cancel().await.unwrap();
    app.run_to("03-01 12:30").await;
    let ids: Vec<_> = app.chore.begun().into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, [first, first, "sweep@2027-03-01T12:00:00Z"]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_a_restart_and_its_ticks_count_as_missed() {
    let mut app = App::at("03-01 08:30").await;
    app.set("hourly", cron("@hourly")).await;
    app.timers().pause("hourly").await.unwrap();
    app.down_until(at("03-01 10:30")).await;
    app.set("hourly", cron("@hourly")).await;
    app.run_to("03-01 11:30").await;
    assert!(app.timers().get("hourly").await.unwrap().unwrap().paused && app.rings().await.is_empty());

    app.timers().resume("hourly").await.unwrap();
    app.run_to("03-01 12:30").await;
    assert_eq!(app.ticks("hourly").await, instants(&["03-01 11:00", "03-01 12:00"]));
    assert!(app.timers().cancel("hourly").await.unwrap());
    app.pass(DAY).await;
    assert_eq!(app.rings().await.len(), 2);
    assert_mentions(app.timers().pause("hourly").await.unwrap_err(), &["hourly", "does not exist"]);
}

#[tokio::test(start_paused = true)]
async fn an_operator_who_fires_a_schedule_gets_an_extra_tick() {
    let app = App::at("03-01 08:00").await;
    app.set("report", cron("0 9 * * *")).await;
    let timer = app.engine.admin().timers(&Filter::default(), None, 1).await.unwrap().remove(0);
    app.engine.admin().act(&timer.owner, Action::FireTimer(timer.name), None).await.unwrap();
    app.run_to("03-01 10:00").await;
    assert_eq!(app.ticks("report").await, instants(&["03-01 08:00", "03-01 09:00"]));
}
