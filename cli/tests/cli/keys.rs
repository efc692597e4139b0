//! Keyed signals, and the keys at which they wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redrive::admin::Filter;
use redrive::{Builder, Engine, Outcome, Plan, Saga, Signal, to};
use serde_json::{Value, json};

use crate::console::Console;
use crate::shop::stop;
use crate::support::{FILE, HOSTILE, Site, assert_has, until};

const PAID: Signal<u64> = Signal::new("paid").claim_within(Duration::from_millis(1));
/// Has the name of the saga.
const BILL: Signal<u64> = Signal::new("bill");

/// Waits for a payment at each of its keys, and keeps what each brought.
struct Bill;

impl Saga for Bill {
    const NAME: &str = "bill";
    type Input = Vec<(String, u64)>;
    type Data = Self::Input;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.for_each("parts", Vec::clone, |plan| {
            plan.wait("payment", PAID).key(|(key, _)| key.clone()).keep(|(_, paid), cents| *paid = cents);
        })
        .keep(|parts, paid| *parts = paid);
        plan.retired(|plan| _ = plan.wait("billed", BILL).key(|_| "any".to_owned()));
    }
}

async fn open(site: &Site, builder: Builder) -> Engine {
    builder.saga(Bill).open(site.path(FILE)).await.unwrap()
}

async fn count(engine: &Engine, filter: Filter) -> usize {
    engine.admin().keys(&filter, None, usize::MAX).await.unwrap().len()
}

/// The run `ada` waits at `a` and `b`, and two values are overdue at the key `HOSTILE`.
async fn billing(builder: Builder) -> (Site, Engine) {
    let site = Site::empty();
    let engine = open(&site, builder).await;
    engine.saga::<Bill>("ada").start(vec![("a".to_owned(), 0), ("b".to_owned(), 0)]).await.unwrap();
    for cents in [71, 72] {
        engine.keyed(HOSTILE).signal(PAID, cents).await.unwrap();
    }
    until(async || count(&engine, Filter::default()).await == 3).await;
    until(async || count(&engine, Filter::default().needing_attention()).await == 1).await;
    (site, engine)
}

async fn payments(engine: &Engine) -> Vec<u64> {
    let Outcome::Completed(parts) = engine.saga::<Bill>("ada").outcome().await.unwrap() else { panic!() };
    parts.into_iter().map(|(_, cents)| cents).collect()
}

fn field(objects: &[Value], name: &str) -> Vec<Value> {
    objects.iter().map(|object| object[name].clone()).collect()
}

fn stray_values(site: &Site) -> Vec<Value> {
    field(site.json(&["show", FILE, "paid", HOSTILE])[0]["values"].as_array().unwrap(), "payload")
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_listed_counted_and_shown_with_and_without_an_engine() {
    let (site, engine) = billing(Engine::builder()).await;
    let listed = site.json(&["keys", FILE]);
    assert_eq!(field(&listed, "id"), [HOSTILE, "a", "b"]);
    assert_eq!((&listed[0]["unclaimed"], &listed[1]["waiting"][0]["id"]), (&json!(2), &json!("ada")));
    stop(engine).await;

    assert_eq!(site.json(&["keys", FILE, "--type", " Paid "]), listed);
    assert_eq!(site.json(&["keys", FILE, "--attention"]), listed[..1]);
    assert_eq!(site.json(&["keys", FILE, "--prefix", "b"]), listed[2..]);
    let status = site.json(&["status", FILE]).remove(0);
    assert_eq!((&status["keys"], &status["attention"]["keys"]), (&json!(3), &json!(listed[..1])));
    assert_eq!(stray_values(&site), [71, 72]);
    for command in [&["keys", FILE][..], &["status", FILE], &["show", FILE, "paid", HOSTILE]] {
        let text = site.ok(command);
        assert_has(&text, "has not been claimed");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']), "{text:?}");
    }
    assert_has(&site.ok(&["show", FILE, "bill", "ada"]), "Awaited keys");
    assert_eq!(site.json(&["show", FILE, "bill", "ada"])[0]["waiting_for"][1]["id"], "b");
    site.refuses(&["show", FILE, "paid", "<"], "does not exist");

    site.ok(&["export", FILE, "lines"]);
    site.ok(&["import", "lines", "again"]);
    site.ok(&["verify", "again"]);
    assert_eq!(site.json(&["keys", "again"]), listed);
}

#[tokio::test(flavor = "multi_thread")]
async fn status_says_when_it_stops_counting_keys() {
    let (site, engine) = billing(Engine::builder()).await;
    let send = async |number| engine.keyed(format!("key-{number}")).signal(BILL, 1).await.unwrap();
    futures::future::join_all((0..1000).map(send)).await;
    assert_has(&site.ok(&["status", FILE]), "1,000+");
    assert_eq!(site.json(&["keys", FILE]).len(), 1003);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_goes_to_a_runs_wait_or_to_a_key() {
    let (site, engine) = billing(Engine::builder()).await;
    let to_run = ["signal", FILE, "bill", "ada", "--value", "2"];
    assert_has(&site.run(2, &to_run).1, "give --name");
    site.run(2, &[&to_run[..], &["--name", "paid", "--key", ""]].concat());
    site.refuses(&[&to_run[..], &["--name", "paid"]].concat(), "send it with one");
    site.refuses(&["signal", FILE, "paid", "a", "--value", "\"one\""], "does not fit");
    site.refuses(&["signal", FILE, "paid", "a", "--name", "bill"], "not a key of signal");
    site.ok(&[&to_run[..], &["--name", "paid", "--key", "b"]].concat());
    stop(engine).await;
    assert_has(&site.ok(&["signal", FILE, "paid", "a", "--value", "1"]), "stored for the next engine");
    assert_eq!(payments(&open(&site, Engine::builder()).await).await, [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn forget_drops_the_oldest_value_and_retry_gives_the_rest_to_the_handler() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    // An empty id is refused, which makes the handler fail.
    let handler = move |_: &str, cents: u64| {
        to::saga::<Bill>(if mended.load(Relaxed) { cents.to_string() } else { String::new() })
            .start(Vec::new())
    };
    let (site, engine) = billing(Engine::builder().on_unclaimed(PAID, handler)).await;
    site.refuses(&["forget", FILE, "paid", "a"], "no unclaimed value");
    site.ok(&["forget", FILE, "paid", HOSTILE, "--reason", "refunded by hand"]);
    assert_eq!(stray_values(&site), [72]);
    assert_eq!(site.json(&["show", FILE, "paid", HOSTILE])[0]["actions"][0]["reason"], "refunded by hand");

    is_mended.store(true, Relaxed);
    site.ok(&["retry", FILE, "--type", "signal:paid", "--attention"]);
    until(async || engine.saga::<Bill>("72").view().await.is_ok()).await;
    assert_eq!(site.json(&["keys", FILE, "--attention"]).len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signals_name_changes_the_meaning_of_no_other_command() {
    let (site, _engine) = billing(Engine::builder()).await;
    site.ok(&["signal", FILE, "signal:bill", "ada", "--value", "5"]);
    assert_eq!(site.runs(FILE, &["--type", "bill"]), ["ada waiting"]);
    assert_eq!(site.json(&["show", FILE, "Bill", "ada"])[0]["family"], "saga");
    assert_eq!(site.json(&["show", FILE, "signal:bill", "ada"])[0]["unclaimed"], 1);
    assert_eq!(field(&site.json(&["keys", FILE, "--type", "bill"]), "id"), ["ada"]);

    // As they would for a saga called `paid` that has no run at the moment.
    assert_eq!(site.runs(FILE, &["--type", "paid"]).len(), 0);
    site.refuses(&["forget", FILE, "--type", "paid"], "its types are bill, signal:bill, signal:paid");
    assert_eq!(stray_values(&site), [71, 72]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_shows_keys_and_acts_on_them() {
    let (site, engine) = billing(Engine::builder()).await;
    let console = Console::start(&site, &[FILE]);
    let stray =
        format!("show?family=signal&type=paid&{}", serde_urlencoded::to_string([("id", HOSTILE)]).unwrap());
    for page in ["", "keys", &stray, "search?prefix=%3Cimg"] {
        let html = console.page(page);
        assert_has(&html, ">overdue<");
        assert!(html.contains("onerror") && !html.contains("<img src=x"));
    }
    let shown = console.page(&stray);
    assert_eq!(console.press_in(&shown, "Forget oldest", "").0, 200);
    assert_has(&console.press_in(&shown, "Forget oldest", "").1, "look again");
    assert_eq!(stray_values(&site), [72]);

    let run = "show?family=saga&type=bill&id=ada";
    assert_has(&console.page(run), "show?family=signal&#38;type=paid&#38;id=a");
    assert_eq!(console.press(run, "Signal paid for b", "value=2").0, 200);
    assert_eq!(console.press("show?family=signal&type=paid&id=a", "Signal paid", "value=1").0, 200);
    assert_eq!(payments(&engine).await, [1, 2]);
}
