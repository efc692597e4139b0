//! The console in a browser, in the moments at which it must not mislead. Each is tried on a file and on PostgreSQL.

use std::time::Duration;

use redrive::admin::Action;
use redrive::{BoxError, Engine, Envelope, Projection, Role, Schedule, to};

use crate::browser::{Browser, ENTER, TAB};
use crate::desk::{Desk, be_the_application_if_asked};
use crate::parcels::{Parcels, Shipment, stands};
use crate::shop::{Account, Command, Event, account, stop, tell};
use crate::support::{Running, assert_has, until};

const ADA: &str = "show?family=entity&type=account&id=ada";
const DIALOG: &str = "dialog[open]";

fn signal(process: &Running, name: &str) {
    let script = format!("kill -{name} {}", process.child.id());
    assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

/// The row of the timers' page that has the timer of `id`.
fn row_of(id: &str) -> String {
    format!("tr:has(a[href$='id={id}'])")
}

async fn balance(engine: &Engine, id: &str) -> u64 {
    tell(engine, id, Command::Balance).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn an_engine_that_freezes_or_dies_is_reported_wherever_the_page_is_scrolled() {
    be_the_application_if_asked().await;
    let browser = Browser::start();
    for desk in Desk::both() {
        let (application, console) = (desk.start_application(), desk.console());
        browser.visit(&console, "");
        browser.wait_for("#engine .good", "engine running");
        browser.wait_until("(scrollTo(0, 9999), scrollY > 200)");

        signal(&application, "STOP");
        browser.wait_until("(box => box.height > 0 && box.top == 0)(stale.getBoundingClientRect())");
        assert_eq!(browser.text("#engine .good"), "");
        assert_has(&browser.text("main"), "no carrier goes there");
        signal(&application, "CONT");
        browser.wait_until("stale.hidden");
        browser.wait_for("#engine .good", "engine running");

        drop(application);
        browser.wait_for("#stale", "No engine is running");
        browser.wait_for("#engine", "no engine running");
        let (_, answer) = console.press("show?family=saga&type=checkout&id=order-3", "Retry", "");
        assert_has(&answer, "stored for the next engine");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn a_page_follows_a_take_over_and_its_actions_reach_the_new_engine() {
    be_the_application_if_asked().await;
    let (desk, browser) = (Desk::on_postgres(), Browser::start());
    let (application, console) = (desk.start_application(), desk.console());
    let standby = desk.open_shop().await;
    browser.visit(&console, "show?family=saga&type=checkout&id=order-3");
    browser.choose("#heading", "Retry");

    drop(application);
    standby.wait_for_role(Role::Active).await.unwrap();
    desk.site.shop.mend();
    browser.press(&ENTER.to_string());
    browser.wait_for("#status", "completed");
    browser.wait_for("#engine .good", "engine running");
    assert_eq!(desk.site.shop.calls("order-3"), ["ship"]);
}

struct Mailer;

impl Projection for Mailer {
    const NAME: &str = "mailer";
    type Source = Account;

    async fn handle(&self, _: &Envelope<Event>) -> Result<(), BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn a_projection_that_hangs_shows_its_lag_and_its_rebuild_warns_that_effects_repeat() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let engine = desk.open(desk.site.shop.builder().projection(Mailer)).await;
        futures::future::join_all((0..1800).map(|_| tell(&engine, "ada", Command::Deposit(1)))).await;
        let console = desk.console();
        browser.visit(&console, "");
        browser.wait_for("#part-projections-that-are-behind", "1,800 events, ");
        browser.choose("#part-projections-that-are-behind", "mailer");
        browser.wait_for("#status .warning", "behind");
        assert_eq!(desk.site.json(&["show", &desk.store, "mailer"])[0]["lag"]["events"], 1800);

        browser.choose("#heading", "Rebuild");
        browser.wait_for(DIALOG, "Rebuild: projection mailer");
        assert_has(&browser.text(DIALOG), "effects outside the store, such as mails and payments, repeat");
        assert_has(&console.page("show?family=projection&type=totals&id=totals"), "The view is emptied");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn enter_that_is_held_opens_a_dialog_and_confirms_nothing() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let (engine, console) = desk.stocked().await;
        for (page, within, label) in
            [(ADA, "#heading".to_owned(), "Erase"), ("timers", row_of("allowance"), "Fire now")]
        {
            browser.visit(&console, page);
            browser.focus(&within, label);
            browser.hold_enter();
            browser.wait_for(DIALOG, label);
        }
        // This time it is confirmed, and the key stays down while the focus goes back to the button.
        browser.hold_enter();
        browser.wait_for("#toast", "fire timer");
        until(async || balance(&engine, "bob").await > 0).await;
        assert_eq!(desk.actions(), ["fire timer \"tick\""]);
        assert_eq!((balance(&engine, "ada").await, balance(&engine, "bob").await), (70, 9));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn a_skip_that_was_opened_before_another_is_refused() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let parcels = Parcels::default();
        parcels.fail(&["remind"]);
        let engine = desk.open(Engine::builder().saga(parcels)).await;
        engine.saga::<Parcels>("p").start(Shipment { reminders: 2, ..Shipment::default() }).await.unwrap();
        stands(&engine, "p", &[r#""remind" turn 1 (stuck)"#]).await;
        let (console, page) = (desk.console(), "show?family=saga&type=parcels&id=p");
        browser.visit(&console, page);
        browser.choose("#heading", "Skip");

        assert_eq!(console.press(page, "Skip", "").0, 200);
        browser.wait_for(".plan", "stuck: turn 2");
        browser.press(&ENTER.to_string());
        browser.wait_for("#refusal", "look again");
        assert_eq!(desk.actions().len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn an_action_that_waits_for_an_engine_shows_on_its_row_and_can_be_withdrawn() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let (engine, console) = desk.stocked().await;
        stop(engine).await;
        let (before, row) = (console.page("timers?type=timer"), row_of("allowance"));
        browser.visit(&console, "timers");
        browser.choose(&row, "Fire now");
        browser.press(&ENTER.to_string());
        browser.wait_for(&row, "pending: fire timer");
        browser.behold("pending");
        assert_has(&console.press_in(&before, "Fire now", "").1, "already pending");

        browser.choose(&row, "Withdraw");
        browser.press(&ENTER.to_string());
        browser.wait_for(&row, "Fire now");
        assert_eq!(desk.actions(), ["withdraw: fire timer \"tick\""]);

        // The second is refused only when an engine comes to it.
        for verb in ["cancel-timer", "fire-timer"] {
            desk.site.ok(&[verb, &desk.store, "account", "ada"]);
        }
        let engine = desk.open_shop().await;
        browser.visit(&console, "entities");
        browser.wait_for("tbody", "fire timer \"interest\" was refused");
        assert_has(&console.page(""), "Actions that were refused");
        assert_eq!(balance(&engine, "bob").await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn removing_a_crons_tick_says_that_the_schedule_goes_and_ends_on_a_page_that_says_so() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let (engine, console) = desk.stocked().await;
        let weekdays = Schedule::cron("0 8 * * 1-5", "Asia/Tokyo").unwrap();
        engine
            .timers()
            .set("digest", weekdays, to::entity::<Account>("bob").command(Command::Balance))
            .await
            .unwrap();
        browser.visit(&console, "show?family=timer&type=timer&id=digest");
        assert_eq!(browser.text("h1"), "timer digest");
        browser.choose("#part-timers", "Remove schedule");
        browser.wait_for(DIALOG, "Remove schedule: timer digest");
        assert_has(&browser.text(DIALOG), "The whole schedule goes");
        browser.press(&ENTER.to_string());
        browser.wait_for("#status", "no longer stored");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, chromium and chromedriver"]
async fn the_focus_stays_on_its_row_while_a_refresh_shifts_the_list() {
    let browser = Browser::start();
    for desk in Desk::both() {
        let engine = desk.open_shop().await;
        for id in ["ada", "bob", "cy"] {
            tell(&engine, id, Command::Promise(1)).await;
        }
        let (console, focused_row) = (desk.console(), "tr:focus-within");
        browser.visit(&console, "timers");
        browser.focus(&row_of("bob"), "Fire now");

        // One row comes before it, and one that was before it goes after it.
        let soon = Duration::from_mins(5);
        engine
            .timers()
            .set("early", soon, to::entity::<Account>("eve").command(Command::Balance))
            .await
            .unwrap();
        tell(&engine, "ada", Command::Promise(2)).await;
        browser.wait_for("tr:last-child:has(td)", "ada");
        browser.press(&TAB.to_string());
        assert_eq!(browser.text(":focus"), "Remove timer");
        assert_has(&browser.text(focused_row), "bob");

        engine.admin().act(&account("bob"), Action::CancelTimer("interest".to_owned()), None).await.unwrap();
        browser.wait_until("!document.querySelector('tbody').innerText.includes('bob')");
        browser.press(&TAB.to_string());
        assert_eq!(browser.text(focused_row), "");
    }
}
