//! The console's ordinary use in a browser: every sort of page, the keyboard, filters, previews and bulk actions.

use std::time::Duration;

use redrive::{Builder, Engine, NodeOptions, Plan, Saga, Schedule, Signal, Status, Throttle, to};
use serde_json::json;

use crate::browser::{Browser, ENTER, TAB};
use crate::console::Console;
use crate::desk::Desk;
use crate::parcels::{Parcels, Shipment, stands};
use crate::shop::{Account, Command, Order, place, reach, stock, stop, tell};
use crate::support::{FILE, HOSTILE, Site, assert_has};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_finds_a_stuck_run_retries_it_and_sees_it_finish_by_keyboard_alone() {
    let (site, engine) = Site::live().await;
    let (console, browser) = (Console::start(&site, &[FILE]), Browser::start());
    browser.visit(&console, "");
    browser.wait_for(".tiles .bad b", "1");

    browser.press(&format!("j{ENTER}"));
    browser.wait_for("h1", "order-3");
    assert_has(&browser.text(".node[aria-current]"), "no carrier goes there");
    browser.behold("stuck");

    site.shop.mend();
    browser.tab_to("Retry");
    browser.press(&ENTER.to_string());
    browser.wait_for("dialog[open]", "Retry: checkout order-3");
    browser.press("the carrier is back");
    browser.behold("dialog");
    browser.press(&ENTER.to_string());
    browser.wait_for("#status", "completed");
    assert_has(&browser.text(".history"), "retry at \"ship\" (stuck): the carrier is back");
    assert_eq!(site.shop.calls("order-3"), ["reserve", "charge", "ship", "ship"]);

    // The page learns by itself of a run that begins after it was loaded.
    browser.press(&format!("/<img{ENTER}"));
    browser.wait_for(".empty", "No id begins with “<img”");
    place(&engine, &HOSTILE.repeat(4), Order { cents: 5000, ..Order::snagged(HOSTILE) }, Status::Waiting)
        .await;
    browser.wait_for("tbody a", "<img src=x onerror=alert(1)>");
    browser.behold("hostile-search");
    browser.press(&format!("j{ENTER}"));
    browser.wait_for("h1", "<img src=x");
    browser.behold("hostile");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);

    stop(engine).await;
    browser.wait_for("#stale", "No engine is running");
    assert_eq!(browser.send("se/log", &json!({"type": "browser"})), json!([]));
}

/// Its one step sends a heartbeat, and never ends.
struct Import;

impl Saga for Import {
    const NAME: &str = "import";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("copy", async |_, cx, ()| {
            cx.checkpoint(&"row 1200".to_owned()).await?;
            std::future::pending::<Result<(), _>>().await
        })
        .throttle(Throttle::new("warehouse").at_once(1));
        plan.wait("payment", PAID).key(|()| "never".to_owned());
    }
}

const PAID: Signal<u32> = Signal::new("paid");

/// Leaves something of every sort, and some of it in trouble.
async fn furnish(desk: &Desk, open: impl AsyncFnOnce(Builder) -> Engine) -> Engine {
    let parcels = Parcels::default();
    parcels.fail(&["label"]);
    let engine = open(desk.site.shop.builder().saga(parcels).saga(Import)).await;
    stock(&engine).await;
    let long_error = format!("the carrier says: {}the end", "no such street; ".repeat(30));
    place(&engine, "order-5", Order::snagged(&long_error), Status::Stuck).await;
    let shipment = Shipment { labels: vec!["box".to_owned(); 2], ..Shipment::default() };
    engine.saga::<Parcels>("p").start(shipment).await.unwrap();
    stands(&engine, "p", &[r#""label" item 1 (stuck)"#, r#""label" item 2 (stuck)"#]).await;
    for id in ["first", "second"] {
        engine.saga::<Import>(id).start(()).await.unwrap();
    }
    engine.keyed("pay-81").signal(PAID, 4200).await.unwrap();
    tell(&engine, "ada", Command::Infect("eve".to_owned())).await;
    let weekdays = Schedule::cron("0 8 * * 1-5", "Asia/Tokyo").unwrap();
    engine
        .timers()
        .set("digest", weekdays, to::entity::<Account>("bob").command(Command::Balance))
        .await
        .unwrap();
    engine
}

fn look_at_every_page(browser: &Browser, console: &Console, store: &str) {
    for (name, page, part) in [
        ("overview", "", "Runs begun"),
        ("runs", "runs", "8, newest first"),
        ("entities", "entities", "prefs"),
        ("timers", "timers", "in 3d"),
        ("schedules", "schedules", "every 1d"),
        ("messages", "messages", "account ada"),
        ("keys", "keys", "unclaimed"),
        ("projections", "projections", "following"),
        ("throttles", "throttles", "queueing"),
        ("nodes", "nodes", if store == "file" { "No node has joined" } else { "web-1" }),
        ("actions", "actions", "No operator has acted"),
        ("search", "search?prefix=ORDER-3", "no carrier goes there"),
        ("run", "show?family=saga&type=checkout&id=order-3", "not taken"),
        ("items", "show?family=saga&type=parcels&id=p", "stuck: item 1, item 2"),
        ("heartbeat", "show?family=saga&type=import&id=first", "row 1200"),
        ("history", "history?family=saga&type=checkout&id=order-2", "the card was declined"),
        ("children", "children?family=saga&type=checkout&id=order-2", "There is no more"),
        (
            "entity",
            "show?family=entity&type=account&id=ada",
            if store == "file" { "State (at event 1)" } else { "application's code" },
        ),
        ("record", "show?family=record&type=prefs&id=ada", "dark"),
        ("schedule", "show?family=timer&type=timer&id=digest", "08:00 JST"),
        ("projection", "show?family=projection&type=totals&id=totals", "lag"),
        ("throttle", "show?family=throttle&type=throttle&id=warehouse", "Longest holders"),
        ("key", "show?family=signal&type=paid&id=pay-81", "4200"),
        ("mistake", "runs?older_than=soon", "write a number and a unit"),
    ] {
        browser.visit(console, page);
        browser.wait_for("main", part);
        browser.behold(&format!("{store}-{name}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn every_sort_of_page_reads_well_on_a_file_and_on_a_cluster_behind_tls() {
    let (browser, file, database) = (Browser::start(), Desk::on_a_file(), Desk::on_postgres_with_tls());
    let _engine = furnish(&file, async |builder| file.open(builder).await).await;
    look_at_every_page(&browser, &file.console(), "file");

    let join = async |builder: Builder| {
        builder
            .node_options(NodeOptions::default().name("web-1").build("v1"))
            .join_postgres(&database.store)
            .await
            .unwrap()
    };
    let node = furnish(&database, join).await;
    let console = database.console();
    look_at_every_page(&browser, &console, "postgres");

    // What an operator has unfolded stays so while the page updates.
    browser.visit(&console, "runs?prefix=order-5");
    assert!(!browser.text("tbody").contains("the end"));
    browser.evaluate("document.querySelector('.folded summary').click()");
    place(&node, "order-50", Order::of(1), Status::Completed).await;
    browser.wait_for("tbody", "order-50");
    assert_has(&browser.text("tbody"), "the end");
    node.shutdown(Duration::ZERO).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn an_amendment_and_a_bulk_action_are_previewed_before_they_are_made() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let (engine, console) = desk.stocked().await;
        browser.visit(&console, "show?family=saga&type=checkout&id=large-4");
        browser.choose("#heading", "Amend");
        browser.press(r#"{"cents": 1200}"#);
        browser.choose("dialog", "Preview");
        browser.wait_for("#report", "/cents: 5000 -> 1200");
        browser.behold("amend");
        assert_eq!(desk.actions(), [""; 0]);
        browser.choose("dialog", "Amend");
        browser.wait_for("#part-data", "1200");

        for id in ["order-5", "order-6"] {
            place(&engine, id, Order::snagged("no van"), Status::Stuck).await;
        }
        browser.visit(&console, "runs");
        browser.evaluate("filter.prefix.focus()");
        browser.press(&format!("order{TAB}{ENTER}"));
        browser.wait_for("#status", "5, newest first");
        browser.choose("#bulk", "Act on all of these");
        browser.choose("#bulk", "Retry all");
        browser.press(&format!("the van is back{ENTER}"));
        browser.wait_for("#report", "3 of 5: would be accepted");
        browser.behold("bulk");
        desk.site.shop.mend();
        browser.choose("dialog", "Retry all");
        browser.wait_for("#report", "3 of 3: ");
        for id in ["order-3", "order-5", "order-6"] {
            reach(&engine, id, Status::Completed).await;
        }
        assert_eq!(desk.actions().len(), 2);
    }
}
