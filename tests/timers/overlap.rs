//! The overlap rule holds however a run of the timer began, and whatever has happened to the timer.

use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::{Address, Error, Family, JobSaga, Missed, Overlap, Schedule, Timestamp, to};

use crate::app::*;

fn hourly(overlap: Overlap) -> Schedule {
    cron("@hourly").overlap(overlap)
}

fn sweep() -> Address {
    Address::new(Family::Timer, "timer", "sweep")
}

fn fire() -> Action {
    Action::FireTimer("tick".to_owned())
}

impl App {
    async fn sweep(&self, schedule: impl Into<Schedule>, minutes: u32) {
        self.timers().set("sweep", schedule, to::job::<Chore>(MINUTE * minutes)).await.unwrap();
    }

    async fn fire(&self) -> Result<(), Error> {
        self.engine.admin().act(&sweep(), fire(), None).await
    }

    #[track_caller]
    fn assert_began_at(&self, times: &[&str]) {
        // A job's sleep is on tokio's clock, which rounds to milliseconds.
        let to_second = |time: Timestamp| (time.unix_micros() + 500_000) / 1_000_000;
        let began = Vec::from_iter(self.chore.begun().into_iter().map(|(_, began)| began));
        let expected = times.iter().map(|time| to_second(at(&format!("03-01 {time}"))));
        assert!(began.iter().copied().map(to_second).eq(expected), "{began:?} is not {times:?}");
    }

    async fn stored_bytes(&self) -> Option<usize> {
        let store = self.engine.admin().freeze().await.unwrap();
        store.head(&sweep()).await.unwrap()?;
        let events = store.events(&sweep(), 1..=u64::MAX, 100).await.unwrap().items;
        Some(events.iter().map(|event| event.data.payload.bytes().len()).sum())
    }
}

#[tokio::test(start_paused = true)]
async fn firing_by_hand_while_a_run_is_going_is_refused_and_leaves_the_schedule_alone() {
    for overlap in [Overlap::Skip, Overlap::Wait] {
        let app = App::at("03-01 08:30").await;
        app.sweep(hourly(overlap), 40).await;
        app.run_to("03-01 09:10").await;
        for refusal in [app.fire().await, app.engine.admin().check(&sweep(), &fire()).await] {
            assert_mentions(
                refusal.unwrap_err(),
                &["sweep", "2027-03-01T09:00:00Z", "still going", "overlap"],
            );
        }
        app.run_to("03-01 10:30").await;
        app.assert_began_at(&["09:00", "10:00"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_was_fired_by_hand_counts_as_any_other() {
    let cases: [(Overlap, &[&str]); 3] = [
        (Overlap::Allow, &["08:50", "09:00", "10:00"]),
        (Overlap::Skip, &["08:50", "10:00"]),
        (Overlap::Wait, &["08:50", "09:30", "10:10"]),
    ];
    for (overlap, began) in cases {
        let app = App::at("03-01 08:50").await;
        app.sweep(hourly(overlap), 40).await;
        app.fire().await.unwrap();
        app.run_to("03-01 10:30").await;
        app.assert_began_at(began);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_timer_is_not_fired_by_hand_and_says_why() {
    let app = App::at("03-01 08:50").await;
    app.sweep(hourly(Overlap::Allow), 40).await;
    app.timers().pause("sweep").await.unwrap();
    assert_mentions(app.fire().await.unwrap_err(), &["paused", "resume"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_rule_counts_every_run_that_was_allowed_before_it() {
    for (overlap, next) in [(Overlap::Skip, "15:00"), (Overlap::Wait, "14:10")] {
        let app = App::at("03-01 08:30").await;
        // The second of the three is the last to end.
        for (minutes, until) in [(170, "03-01 09:30"), (250, "03-01 10:30"), (100, "03-01 11:30")] {
            app.sweep(hourly(Overlap::Allow), minutes).await;
            app.run_to(until).await;
        }
        app.sweep(hourly(overlap), 100).await;
        assert_mentions(app.fire().await.unwrap_err(), &["3 runs", "still going"]);
        app.run_to("03-01 15:30").await;
        app.assert_began_at(&["09:00", "10:00", "11:00", next]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_run_of_a_one_off_holds_up_the_schedule_that_takes_its_name() {
    let app = App::at("03-01 08:30").await;
    app.sweep(Duration::ZERO, 60).await;
    app.run_to("03-01 08:40").await;
    app.sweep(hourly(Overlap::Skip), 10).await;
    app.run_to("03-01 10:30").await;
    app.assert_began_at(&["08:30", "10:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_remembered_whatever_is_done_to_its_timer() {
    for edit in ["cancel", "one-off", "target", "rule"] {
        let app = App::at("03-01 08:30").await;
        app.sweep(hourly(Overlap::Skip), 90).await;
        app.run_to("03-01 09:10").await;
        match edit {
            "cancel" => assert!(app.timers().cancel("sweep").await.unwrap()),
            "one-off" => app.sweep(DAY, 1).await,
            "target" => app.set("sweep", hourly(Overlap::Skip)).await,
            _ => app.sweep(Schedule::every(DAY).unwrap(), 1).await,
        }
        let renamed = to::saga::<JobSaga<Chore>>("other").start(MINUTE);
        app.timers().set("sweep", hourly(Overlap::Skip), renamed).await.unwrap();
        app.run_to("03-01 11:30").await;
        app.assert_began_at(&["09:00", "11:00"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_does_not_wait_for_the_run_of_an_earlier_target() {
    let app = App::at("03-01 08:30").await;
    app.sweep(hourly(Overlap::Wait), 600).await;
    app.run_to("03-01 09:10").await;
    app.set("sweep", hourly(Overlap::Wait)).await;
    app.run_to("03-01 10:30").await;
    assert_eq!(app.ticks("sweep").await, [at("03-01 10:00")]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_timer_is_gone_at_once_and_leaves_nothing_when_its_run_has_ended() {
    let app = App::at("03-01 08:30").await;
    let (timers, admin) = (app.timers(), app.engine.admin());
    app.sweep(hourly(Overlap::Skip), 90).await;
    app.run_to("03-01 09:10").await;
    assert_eq!((timers.cancel("sweep").await.unwrap(), timers.cancel("sweep").await.unwrap()), (true, false));
    assert_eq!(timers.get("sweep").await.unwrap(), None);
    assert_eq!(timers.list("", None, 9).await.unwrap(), []);
    assert_eq!(admin.named_timers(&Filter::default(), None, 9).await.unwrap(), []);
    assert_eq!(admin.count_timers(&Filter::default().family(Family::Timer)).await.unwrap(), 0);
    for refusal in [timers.pause("sweep").await, admin.check(&sweep(), &Action::Pause).await] {
        assert_mentions(refusal.unwrap_err(), &["does not exist"]);
    }
    app.run_to("03-01 11:30").await;
    assert_eq!(app.stored_bytes().await, None);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_run_does_not_revive_a_tick_that_was_missed() {
    for overlap in [Overlap::Allow, Overlap::Skip] {
        let app = App::at("03-01 08:30").await;
        app.sweep(hourly(overlap).missed(Missed::Skip), 10).await;
        app.run_to("03-01 09:09:59").await;
        app.rig.clock().jump_to(at("03-01 10:30"));
        app.run_to("03-01 11:30").await;
        app.assert_began_at(&["09:00", "11:00"]);
    }
}

#[tokio::test(start_paused = true)]
async fn runs_that_never_end_do_not_make_their_timer_grow() {
    let app = App::at("03-01 08:30").await;
    app.sweep(Schedule::every(SECOND).unwrap(), 1_000_000).await;
    app.pass(SECOND * 20).await;
    let after_twenty = app.stored_bytes().await.unwrap();
    app.pass(SECOND * 180).await;
    assert_eq!(app.chore.begun().len(), 200);
    assert!(app.stored_bytes().await.unwrap() <= after_twenty + 1, "only a count may grow");
}
