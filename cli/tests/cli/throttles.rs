//! Listing throttles and acting on them.

use std::time::Duration;

use redrive::{Engine, Outcome, Plan, Saga, SagaOptions, Signal, Throttle};
use serde_json::{Value, json};

use crate::console::Console;
use crate::shop::stop;
use crate::support::{FILE, HOSTILE, Site, assert_has};

const FORMAT_1: &str = include_str!("../../../tests/format/golden/1/export.jsonl");

const IMPORTS: Throttle = Throttle::new("imports").at_once(1);
const GO: Signal<()> = Signal::new("go");

/// Holds its permit until it is told to go on. Its name is also that of a type of throttle.
struct Import;

impl Saga for Import {
    const NAME: &str = "limit";
    type Input = String;
    type Data = String;

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().throttle_by(IMPORTS, String::clone)
    }

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.wait("told", GO);
        plan.step("load", async |_, _, _| Ok(())).max_concurrent(4);
    }
}

async fn open(site: &Site) -> Engine {
    Engine::builder().saga(Import).open(site.path(FILE)).await.unwrap()
}

/// The run `first` holds the one permit, and three wait for it.
async fn queueing() -> (Site, Engine) {
    let site = Site::empty();
    let engine = open(&site).await;
    for (id, key) in [("first", "ada"), ("second", HOSTILE), ("third", HOSTILE), ("fourth", "bob")] {
        engine.saga::<Import>(id).start(key.to_owned()).await.unwrap();
    }
    until_waiters(&engine, 3).await;
    (site, engine)
}

async fn until_waiters(engine: &Engine, count: u64) {
    while engine.admin().throttles().await.unwrap().iter().map(|one| one.waiters).sum::<u64>() != count {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn finish(engine: &Engine, id: &str) {
    let run = engine.saga::<Import>(id);
    run.signal(GO, ()).await.unwrap();
    assert!(matches!(run.outcome().await.unwrap(), Outcome::Completed(_)));
}

fn imports(site: &Site) -> Value {
    site.json(&["show", FILE, "throttle", "imports"]).remove(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn throttles_are_listed_and_shown_with_and_without_an_engine() {
    let (site, engine) = queueing().await;
    let listed = site.json(&["throttles", FILE]);
    let names: Vec<_> = listed.iter().map(|throttle| &throttle["id"]).collect();
    assert_eq!(names, ["steps", "limit/load", "imports"]);
    assert_eq!((&listed[2]["holders"], &listed[2]["waiters"]), (&json!(1), &json!(3)));
    assert_eq!(listed[2]["busiest_keys"][0], json!({"key": HOSTILE, "waiters": 2}));
    stop(engine).await;

    assert_eq!(site.json(&["throttles", FILE]), listed);
    assert_eq!(site.json(&["throttles", FILE, "--type", "throttle"]), listed[2..]);
    assert_eq!(site.json(&["throttles", FILE, "--prefix", "st"]), listed[..1]);
    assert_eq!(site.json(&["throttles", FILE, "--attention"]).len(), 0);
    assert_eq!(imports(&site)["longest_holders"][0]["id"], "first");
    for text in [site.ok(&["throttles", FILE]), site.ok(&["show", FILE, "throttle", "imports"])] {
        assert_has(&text, "1 at once");
        assert_has(&text, "\\u{1b}");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']), "{text:?}");
    }
    assert_has(&site.ok(&["show", FILE, "limit", "second"]), "waits for  throttle imports");
    assert_eq!(site.json(&["show", FILE, "limit", "second"])[0]["waiting_for"][0]["id"], "imports");
    site.refuses(&["show", FILE, "throttle", "exports"], "does not exist");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttle_is_paused_overridden_and_put_back() {
    let (site, engine) = queueing().await;
    assert_has(&site.ok(&["pause", FILE, "throttle", "imports", "--dry-run"]), "would be accepted");
    assert_eq!(imports(&site)["paused"], false);
    assert_eq!(site.json(&["status", FILE])[0]["paused_throttles"], json!([]));
    site.ok(&["pause", FILE, "throttle", "imports", "--reason", "the disk is slow"]);
    assert_eq!(site.json(&["status", FILE])[0]["paused_throttles"][0]["id"], "imports");
    assert_has(&site.ok(&["status", FILE]), "Paused throttles");
    finish(&engine, "first").await;
    site.ok(&["override", FILE, "imports", "--at-once", "3", "--at-once-per-key", "1"]);
    let shown = imports(&site);
    assert_eq!((&shown["paused"], &shown["waiters"]), (&json!(true), &json!(3)));
    assert_eq!(shown["overrides"], json!({"at_once": 3, "at_once_per_key": 1, "rate": null}));
    assert_eq!(shown["actions"][1]["reason"], "the disk is slow");

    site.ok(&["resume", FILE, "--type", "throttle"]);
    until_waiters(&engine, 1).await;
    site.ok(&["clear-override", FILE, "throttle", "imports"]);
    assert_eq!(imports(&site)["limits"], json!({"at_once": 1, "at_once_per_key": null, "rate": null}));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_override_of_a_closed_file_holds_from_the_next_open() {
    let (site, engine) = queueing().await;
    stop(engine).await;
    let raise = ["override", FILE, "throttle", "imports", "--at-once", "9"];
    assert_has(&site.ok(&raise), "stored for the next engine");
    site.refuses(&["override", FILE, "exports", "--at-once", "9"], "no such throttle");
    site.refuses(&["override", FILE, "imports", "--at-once", "0"], "would admit nothing");
    site.refuses(&["override", FILE, "limit", "first", "--at-once", "9"], "refused");
    site.run(2, &["override", FILE, "imports"]);
    until_waiters(&open(&site).await, 0).await;
}

#[test]
fn a_store_of_format_1_refuses_actions_of_format_2_and_is_left_as_it_was() {
    let site = Site::empty();
    site.write("lines", FORMAT_1);
    site.ok(&["import", "lines", FILE]);
    let before = site.ok(&["export", FILE]);
    for command in [
        &["pause", FILE, "throttle", "bank"][..],
        &["pause", FILE, "limit", "steps", "--dry-run"],
        &["override", FILE, "bank", "--at-once", "2"],
        &["override", FILE, "checkout", "waiting", "--at-once", "2"],
        &["interrupt", FILE, "checkout", "waiting"],
        &["signal", FILE, "checkout", "waiting", "--name", "approval", "--key", "a"],
        &["signal", FILE, "signal:paid", "pay-81"],
    ] {
        site.refuses(command, "run the application on this release first");
    }
    for command in [&["resume", FILE, "--type", "throttle"], &["clear-override", FILE, "--prefix", "b"]] {
        assert_has(&site.run(0, command).1, "nothing matches");
    }
    site.refuses(&["show", FILE, "throttle", "bank"], "does not exist");
    assert_eq!(site.json(&["throttles", FILE]).len(), 0);
    assert!(site.ok(&["export", FILE]) == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_is_read_as_people_type_it() {
    let (site, _engine) = queueing().await;
    for (typed, count, seconds) in [
        ("10/s", 10, 1.0),
        ("11 per 1s", 11, 1.0),
        ("600/min", 600, 60.0),
        (" 5 Per Second ", 5, 1.0),
        ("1 / 250ms", 1, 0.25),
        ("7/2 hours", 7, 7200.0),
        ("1000/day", 1000, 86400.0),
    ] {
        site.ok(&["override", FILE, "imports", "--rate", typed]);
        assert_eq!(imports(&site)["limits"]["rate"], json!({"count": count, "seconds": seconds}), "{typed}");
    }
    for typed in ["10", "0.5/s", "1,000/s", "10/", "10/M", "10/month", "ten/s"] {
        assert_has(&site.run(2, &["override", FILE, "imports", "--rate", typed]).1, "like 10/s");
    }
    site.refuses(&["override", FILE, "imports", "--rate", "1/0s"], "give a longer period");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttle_that_was_acted_on_confuses_no_other_command() {
    let (site, engine) = queueing().await;
    site.ok(&["pause", FILE, "throttle:limit", "steps"]);
    site.ok(&["pause", FILE, "max_concurrent", "limit/load"]);
    assert_eq!(site.runs(FILE, &["--type", "limit"]).len(), 4);
    assert_eq!(site.json(&["entities", FILE]).len(), 0);
    assert_eq!(site.json(&["status", FILE])[0]["entities"], json!([]));
    site.refuses(&["list", FILE, "--type", "throttle"], "has no runs");
    site.refuses(&["erase", FILE, "throttle", "imports"], "can only be paused");
    stop(engine).await;
    site.ok(&["export", FILE, "lines"]);
    site.ok(&["import", "lines", "again"]);
    site.ok(&["verify", "again"]);
    assert_eq!(site.json(&["throttles", "again"]), site.json(&["throttles", FILE]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_shows_throttles_and_what_a_run_waits_for() {
    let (site, _engine) = queueing().await;
    site.ok(&["override", FILE, "imports", "--rate", "10/s"]);
    let console = Console::start(&site, &[FILE]);
    let throttle = "show?family=throttle&type=throttle&id=imports";
    for page in ["throttles", throttle] {
        let html = console.page(page);
        assert_has(&html, "10 per 1s");
        assert!(html.contains("onerror") && !html.contains("<img src=x"));
    }
    assert_has(&console.page("show?family=saga&type=limit&id=second"), "throttle imports");
    assert_eq!(console.press(throttle, "Clear override", "").0, 200);
    assert_eq!(console.press(throttle, "Pause", "").0, 200);
    let shown = imports(&site);
    assert_eq!((&shown["paused"], &shown["limits"]["rate"]), (&json!(true), &Value::Null));
}
