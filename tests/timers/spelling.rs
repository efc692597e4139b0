//! Cron expressions and zones as people type them, and those that are refused.

use std::process::Command;
use std::time::Duration;

use redrive::admin::Filter;
use redrive::{Missed, Schedule};

use crate::app::*;
use crate::warnings;

#[test]
fn spellings_of_one_schedule_are_equal() {
    let spellings: [&[&str]; 6] = [
        &["0 9 * * 1-5", "  0  9 *\t* MON-FRI\r\n", "0 9 * * Monday-friday", "0\u{a0}9 * * mon-Fri"],
        &["0 0 * * 0", "0 0 * * 7", "0 0 * * SUN", "0 0 * * Sunday", "@weekly", " @WEEKLY "],
        &["0 0 * * *", "@daily", "@Daily", "@midnight"],
        &["0 0 1 1,9 *", "0 0 1 JAN,Sept *", "0 0 1 january, September *", "0 0 1 jan , sep *"],
        &["0 0 * * 5-7", "0 0 * * fri-sun", "0 0 * * 5-0"],
        &["0 0 * * 2,4", "0 0 * * tues,thurs"],
    ];
    for same in spellings {
        assert!(same.iter().all(|spelling| cron(spelling) == cron(same[0])), "{same:?}");
    }
    let zone = |name| Schedule::cron("@daily", name).unwrap();
    for name in ["america/new_york", " America/New York\n", "AMERICA/NEW_YORK"] {
        assert_eq!(zone(name), zone("America/New_York"));
    }
    assert_eq!(zone("utc"), zone("UTC"));
}

#[test]
fn expressions_mean_what_cron_means() {
    // The first of March 2027 is a Monday.
    let cases: [(&str, &[&str]); 21] = [
        ("0 9 * * mon-sun/2", &["03-01 09:00", "03-03 09:00", "03-05 09:00", "03-07 09:00", "03-08 09:00"]),
        ("0 9 * * 7-7", &["03-07 09:00", "03-14 09:00"]),
        ("0 9 * * 0-7", &["03-01 09:00", "03-02 09:00"]),
        ("0 9 * * fri/2", &["03-05 09:00", "03-07 09:00", "03-12 09:00"]),
        ("40/10 9 * * ?", &["03-01 09:40", "03-01 09:50", "03-02 09:40"]),
        ("/30 9 ? * *", &["03-01 09:00", "03-01 09:30"]),
        ("0 0 6W * *", &["03-05 00:00", "04-06 00:00"]),
        ("0 0 LW 7 *", &["07-30 00:00"]),
        ("0 0 * * sun#2,7#3", &["03-14 00:00", "03-21 00:00", "04-11 00:00"]),
        ("0 0 * * sat-sun#1", &["03-06 00:00", "03-07 00:00", "04-03 00:00"]),
        ("0 0 * * friL,1#L,2L", &["03-26 00:00", "03-29 00:00", "03-30 00:00"]),
        ("0 0 13 * +fri", &["08-13 00:00"]),
        ("0 0 13 * +sat-mon", &["03-13 00:00", "06-13 00:00"]),
        ("0 9 * * fri-sun", &["03-05 09:00", "03-06 09:00", "03-07 09:00"]),
        ("0 9 * * sun-tue", &["03-01 09:00", "03-02 09:00", "03-07 09:00"]),
        ("0 9 * * sat-mon", &["03-01 09:00", "03-06 09:00", "03-07 09:00"]),
        ("0 0 1 dec-apr *", &["04-01 00:00", "12-01 00:00"]),
        ("*/20 9 * * *", &["03-01 09:00", "03-01 09:20", "03-01 09:40"]),
        ("0 0 L * *", &["03-31 00:00", "04-30 00:00", "05-31 00:00"]),
        ("0 0 2 * fri", &["03-02 00:00", "03-05 00:00", "03-12 00:00"]),
        ("30 0 9 * * *", &["03-01 09:00:30", "03-02 09:00:30", "03-03 09:00:30"]),
    ];
    for (expression, ticks) in cases {
        assert_eq!(
            cron(expression).upcoming(at("03-01 00:00"), ticks.len()),
            instants(ticks),
            "{expression}"
        );
    }
    assert_eq!(cron("0 0 29 feb *").upcoming(at("03-01 00:00"), 1)[0].to_string(), "2028-02-29T00:00:00Z");
}

#[test]
fn a_bad_expression_is_refused_with_the_part_that_is_wrong() {
    let cases = [
        ("61 * * * *", r#"the minute "61""#),
        ("*/0 * * * *", r#"the minute "*/0""#),
        ("0 24 * * *", r#"the hour "24""#),
        ("0 0 0 * *", r#"the day of the month "0""#),
        ("0 0 1 smarch *", r#"the month "smarch""#),
        ("0 0 * * 8", r#"the day of the week "8""#),
        ("0 0 * * möndag", r#"the day of the week "möndag""#),
        ("0 0 * * Mon-sun/0", r#"the day of the week "Mon-sun/0""#),
        ("0 22-2 * * *", r#"the hour "22-2""#),
        ("+5 * * * *", r#"the minute "+5""#),
        ("60 0 0 * * *", r#"the second "60""#),
        ("0 2 * *", "it has 4 fields"),
        ("", "it has 0 fields"),
        ("@reboot", "@hourly, @daily"),
        ("0 0 30 feb *", "can never fire"),
        ("0 0 31 4,6 *", "can never fire"),
    ];
    for (expression, part) in cases {
        assert_mentions(Schedule::cron(expression, "UTC").expect_err(expression), &[expression, part]);
    }
    for zone in ["Europe/Berlinn", "", "+02:00", "../../etc/passwd"] {
        assert_mentions(Schedule::cron("@daily", zone).expect_err(zone), &["time zone", zone, "IANA"]);
    }
    assert_mentions(Schedule::every(Duration::ZERO).unwrap_err(), &["interval 0ns", "a millisecond"]);
}

#[test]
fn any_text_is_a_schedule_or_an_error() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(5), 0);
    let atoms =
        ["*", "*", "*", "1", "7", "0", "31", "99999999999", "-", "/", ",", "L", "W", "#", "?", "mon", "é"];
    for _ in 0..2000 {
        let mut field =
            || (0..[1, 1, 1, 3][rng.usize(..4)]).map(|_| atoms[rng.usize(..atoms.len())]).collect::<String>();
        let expression = [(); 5].map(|()| field()).join(" ");
        if let Ok(schedule) = Schedule::cron(&expression, "Europe/Berlin") {
            let ticks = schedule.upcoming(at("03-01 00:00"), 2);
            assert!(at("03-01 00:00") < ticks[0] && ticks[0] < ticks[1], "{expression}");
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}

#[tokio::test(start_paused = true)]
async fn a_bound_on_missed_ticks_must_be_in_range() {
    let app = App::at("03-01 08:00").await;
    for bound in [0, 10_001] {
        let refusal = app.timers().set("t", cron("@daily").missed(Missed::All(bound)), ring("t")).await;
        assert_mentions(refusal.unwrap_err(), &["Missed::All", "from 1 to 10000"]);
    }
}

#[test]
fn a_zone_that_the_machine_lacks_comes_from_the_built_in_copy() {
    for files in [&[][..], &["Atlantis"]] {
        let (zones, test) = (tempfile::tempdir().unwrap(), "clock_changes::a_local_time_that_is_skipped");
        for name in files {
            std::fs::write(zones.path().join(name), "TZif").unwrap();
        }
        let output =
            Command::new(std::env::current_exe().unwrap()).arg(test).env("TZDIR", zones.path()).output();
        assert_mentions(String::from_utf8(output.unwrap().stdout).unwrap(), &["ok. 1 passed"]);
    }
}

#[test]
fn text_that_may_not_mean_what_its_writer_thinks_logs_a_warning() {
    let wide = [
        "*/90 * * * *",
        "0 */48 * * *",
        "0,5/61 * * * * *",
        "0 0 1-31/32 * *",
        "0 0 1 */13 *",
        "0 0 * * */8",
    ];
    let quartz = ["0 0 9 ? * 2", "0 9 ? * 2-6", "0 0 9 ? * 6L", "0 0 9 ? * mon,6#3"];
    let sound = ["*/60 */24 */31 */12 */7", "0 0 9 ? * fri#3", "0 0 9 ? * mon/2", "0 0 9 1 * ?", "0 9 * * 2"];
    for (expressions, advice) in
        [(&wide[..], Some("Schedule::every")), (&quartz, Some("Quartz")), (&sound, None)]
    {
        for expression in expressions {
            warnings::take();
            drop(cron(expression));
            match (&warnings::take()[..], advice) {
                ([warning], Some(advice)) => assert_mentions(warning, &[expression, advice]),
                ([], None) => {}
                (logged, _) => panic!("{expression} logged {logged:?}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_timer_whose_step_is_too_wide_fires_as_cron_would_and_needs_attention_until_it_is_mended() {
    let app = App::at("03-01 08:30").await;
    let (admin, filter) = (app.engine.admin(), Filter::default().needing_attention());
    app.set("poll", cron("5/90 * * * *")).await;
    app.set("sound", cron("*/60 * * * *")).await;
    app.run_to("03-01 10:30").await;
    assert_eq!(app.ticks("poll").await, instants(&["03-01 09:05", "03-01 10:05"]));
    let [troubled] = &admin.named_timers(&filter, None, 9).await.unwrap()[..] else { panic!("not one") };
    assert_mentions(troubled.warning.as_ref().unwrap(), &["minute", "5/90", "Schedule::every"]);

    app.set("poll", cron("5 * * * *")).await;
    assert_eq!(admin.named_timers(&filter, None, 9).await.unwrap(), []);
    assert_eq!(app.timers().get("poll").await.unwrap().unwrap().warning, None);
}
