//! Daylight saving, and a wall clock that jumps.

use std::sync::Arc;

use parking_lot::Mutex;
use redrive::{Clock, MemoryStore, Schedule, Timestamp};

use crate::app::*;

#[tokio::test(start_paused = true)]
async fn a_local_time_that_is_skipped_fires_at_the_end_of_the_gap() {
    let app = App::at("03-13 00:00").await;
    app.set("daily", Schedule::cron("30 2 * * *", "America/Chicago").unwrap()).await;
    app.set("hourly", cron("0 * * * *")).await;
    app.run_to("03-16 00:00").await;
    assert_eq!(app.ticks("daily").await, instants(&["03-13 08:30", "03-14 08:00", "03-15 07:30"]));
    assert_eq!(
        app.ticks("hourly").await,
        (1..=72).map(|hour| at("03-13 00:00") + HOUR * hour).collect::<Vec<_>>()
    );
}

#[tokio::test(start_paused = true)]
async fn a_local_time_that_occurs_twice_fires_once_even_with_a_restart_between_the_two() {
    let mut app = App::at("10-30 12:00").await;
    let berlin = |expression| Schedule::cron(expression, "Europe/Berlin").unwrap();
    app.set("daily", berlin("30 2 * * *")).await;
    app.run_to("10-31 00:40").await;
    app.down_until(at("10-31 01:10")).await;
    app.set("daily", berlin("30 2 * * *")).await;
    app.run_to("11-01 12:00").await;
    assert_eq!(app.ticks("daily").await, instants(&["10-31 00:30", "11-01 01:30"]));
}

#[test]
fn lists_are_fixed_times_and_a_wildcard_follows_the_real_hours() {
    let cases: [(&str, &str, &[&str]); 5] = [
        ("30 2,14 * * *", "03-27 23:00", &["03-28 01:00", "03-28 12:30", "03-29 00:30"]),
        ("30 2,14 * * *", "10-30 23:00", &["10-31 00:30", "10-31 13:30", "11-01 01:30"]),
        ("0,30 2 * * *", "03-27 23:00", &["03-28 01:00", "03-29 00:00", "03-29 00:30"]),
        ("30 * * * *", "03-27 23:00", &["03-27 23:30", "03-28 00:30", "03-28 01:30"]),
        ("30 * * * *", "10-30 23:40", &["10-31 00:30", "10-31 01:30", "10-31 02:30"]),
    ];
    for (expression, from, ticks) in cases {
        let schedule = Schedule::cron(expression, "Europe/Berlin").unwrap();
        assert_eq!(schedule.upcoming(at(from), 3), instants(ticks), "{expression} from {from}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_goes_back_fires_nothing_early_and_nothing_twice() {
    let app = App::at("03-01 08:30").await;
    app.set("hourly", cron("@hourly")).await;
    app.set("once", at("03-01 09:45")).await;
    app.run_to("03-01 09:30").await;
    app.jump_to(at("03-01 06:30")).await;
    app.set("hourly", cron("@hourly")).await;
    app.set("set meanwhile", MINUTE).await;
    app.run_to("03-01 09:40").await;
    assert_eq!(app.rings().await.len(), 2);
    app.run_to("03-01 10:30").await;
    assert_eq!(app.ticks("hourly").await, instants(&["03-01 09:00", "03-01 10:00"]));
    assert_eq!(app.ticks("once").await, [at("03-01 09:45")]);
    assert_eq!(app.ticks("set meanwhile").await, [at("03-01 06:31")]);
}

/// Like the system's clock, it gives no notice when it jumps.
#[derive(Clone)]
struct Silent(Arc<Mutex<Timestamp>>);

impl Clock for Silent {
    fn now(&self) -> Timestamp {
        *self.0.lock()
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspend_is_noticed_within_a_second() {
    let clock = Silent(Arc::new(Mutex::new(at("03-01 08:00"))));
    let engine =
        builder(&Chore::default()).clock(clock.clone()).open_store(MemoryStore::new()).await.unwrap();
    engine.timers().set("tea", HOUR, ring("tea")).await.unwrap();
    let rings = async || engine.events::<Bell>().all().current().to_vec().await.unwrap().len();

    // Tokio's clock passes the delay, and the wall clock does not.
    tokio::time::sleep(HOUR * 2).await;
    assert_eq!(rings().await, 0);
    *clock.0.lock() = at("03-02 08:00");
    tokio::time::sleep(SECOND * 11 / 10).await;
    assert_eq!(rings().await, 1);
}
