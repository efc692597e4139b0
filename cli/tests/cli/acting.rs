//! The verbs, for one target and for a filter.

use std::time::Duration;

use redrive::Status;
use redrive::admin::Filter;
use serde_json::json;

use crate::shop::{Approval, Command, Order, place, reach, stop, tell};
use crate::support::{FILE, STOCK, Site, assert_has};

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_on_a_live_engine_finishes_the_run_and_keeps_its_reason() {
    let (site, engine) = Site::live().await;
    site.shop.mend();
    assert_has(&site.ok(&["retry", FILE, "checkout", "order-3", "--reason", "carrier is back"]), "done");
    reach(&engine, "order-3", Status::Completed).await;
    assert_has(&site.ok(&["show", FILE, "checkout", "order-3"]), "retry: carrier is back");
    assert_eq!(site.json(&["actions", FILE])[0]["reason"], "carrier is back");
    site.refuses(&["retry", FILE, "checkout", "order-3"], "already finished");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_on_a_closed_file_runs_nothing_until_the_next_open() {
    let site = Site::closed().await;
    assert_has(&site.ok(&["cancel", FILE, "checkout", "large-4"]), "stored for the next engine");
    site.ok(&["skip", FILE, "checkout", "order-3"]);
    site.refuses(&["cancel", FILE, "checkout", "order-3"], "point of no return");
    assert_eq!(site.runs(FILE, &[]), STOCK);
    assert_has(&site.ok(&["show", FILE, "checkout", "large-4"]), "operator: cancel");

    let engine = site.open(FILE).await;
    reach(&engine, "large-4", Status::Compensated).await;
    reach(&engine, "order-3", Status::Completed).await;
    assert_eq!(site.shop.calls("large-4"), ["reserve", "release"]);
    assert_eq!(site.shop.calls("order-3"), ["reserve", "charge", "ship"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_acts_on_every_match_and_reports_what_refuses() {
    let (site, engine) = Site::live().await;
    for number in 10..50 {
        place(&engine, &format!("order-{number}"), Order::of(500), Status::Completed).await;
    }
    let forget = ["forget", FILE, "--type", "checkout", "--prefix", "order-"];
    for (flags, left) in [(&["--dry-run"][..], 44), (&[], 2)] {
        let (accepted, refused) = site.run(1, &[&forget, flags].concat());
        assert_eq!(accepted.lines().count(), 42);
        assert_has(&refused, "\"order-3\" refused: it is stuck");
        assert_has(&refused, "1 of 43 refused");
        assert_eq!(site.runs(FILE, &[]).len(), left);
    }
    site.ok(&["pause", FILE, "--status", "waiting"]);
    assert_eq!(site.runs(FILE, &["--status", "paused"]), ["large-4 paused"]);
    site.ok(&["resume", FILE, "--status", "paused"]);
    assert_eq!(site.runs(FILE, &[]), ["large-4 waiting", "order-3 stuck"]);

    let logged = Vec::from_iter(site.json(&["actions", FILE]).iter().map(|entry| entry["action"].clone()));
    assert_eq!(
        logged,
        ["resume, in bulk: paused", "pause, in bulk: waiting", r#"forget, in bulk: id begins with "order-""#]
    );
    assert_has(&site.ok(&["actions", FILE]), "(many)");
    assert_has(&site.ok(&["show", FILE, "checkout", "large-4"]), "pause");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slip_never_widens_an_action() {
    let (site, _engine) = Site::live().await;
    site.run(2, &["cancel", FILE]);
    site.run(2, &["cancel", FILE, "--prefix", ""]);
    site.run(2, &["cancel", FILE, "checkout", "large-4", "--status", "stuck"]);
    site.refuses(&["cancel", FILE, "checkout"], "give its id");
    site.refuses(&["cancel", FILE, "--type", "chekout"], "nothing of type");
    site.refuses(&["erase", FILE, "--status", "completed"], "entities have no status");
    site.refuses(&["cancel-timer", FILE, "--older-than", "1h"], "timers have no age");
    assert_eq!(site.json(&["actions", FILE]).len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_has_the_same_value_however_its_file_was_saved() {
    let (site, engine) = Site::live().await;
    let text = "{\r\n\t\"by\": \"Zoë \\\"Z\\\" Ng\",\r\n\t\"limit\": 18446744073709551615\r\n}\r\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (id, bytes) in
        [("plain", text.into()), ("marked", format!("\u{feff}{text}").into_bytes()), ("wide", utf16)]
    {
        place(&engine, id, Order::of(5000), Status::Waiting).await;
        site.write(id, bytes);
        site.ok(&["signal", FILE, "checkout", id, "--name", "approval", "--value-file", id]);
        let approval = reach(&engine, id, Status::Completed).await.approval;
        assert_eq!(approval, Some(Approval { by: "Zoë \"Z\" Ng".to_owned(), limit: u64::MAX }));
    }

    site.write("latin", b"{\"by\":\"Zo\xEB\",\"limit\":1}");
    for (flags, cause) in [
        (&["--name", "approval", "--value-file", "latin"], "not UTF-8"),
        (&["--name", "approval", "--value", "{by: 1}"], "not JSON"),
        (&["--name", "approval", "--value", "{\"by\":1}"], "does not fit"),
        (&["--name", "aproval", "--value", "1"], "approval"),
    ] {
        site.refuses(&[&["signal", FILE, "checkout", "large-4"], &flags[..]].concat(), cause);
    }
    assert_eq!(site.json(&["show", FILE, "checkout", "large-4"])[0]["unread_signals"], json!([]));
    stop(engine).await;
    site.refuses(&["signal", FILE, "checkout", "large-4", "--name", "aproval"], "approval");
}

#[tokio::test(flavor = "multi_thread")]
async fn timers_are_fired_paused_and_cancelled() {
    let (site, engine) = Site::live().await;
    site.ok(&["fire-timer", FILE, "account", "ada"]);
    assert_eq!(tell(&engine, "ada", Command::Balance).await, 75);
    site.refuses(&["fire-timer", FILE, "account", "ada"], "has no timer");
    site.ok(&["fire-timer", FILE, "checkout", "large-4"]);
    reach(&engine, "large-4", Status::Compensated).await;

    site.ok(&["fire-timer", FILE, "--type", "timer"]);
    site.ok(&["pause", FILE, "timer", "allowance"]);
    assert_eq!(site.json(&["schedules", FILE])[0]["paused"], true);
    site.ok(&["cancel-timer", FILE, "timer", "allowance"]);
    tell(&engine, "ada", Command::Promise(1)).await;
    site.ok(&["cancel-timer", FILE, "--type", "account", "--name", "interest"]);
    assert_eq!((site.json(&["schedules", FILE]).len(), site.json(&["timers", FILE]).len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn failing_messages_are_discarded_and_retried() {
    let (site, engine) = Site::live().await;
    for id in ["eve", "fay"] {
        tell(&engine, "ada", Command::Infect(id.to_owned())).await;
    }
    let until_failing = async |count| {
        while engine.admin().count_messages(&Filter::default().needing_attention()).await.unwrap() != count {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    until_failing(2).await;
    assert_has(&site.ok(&["show", FILE, "account", "eve"]), "the account is poisoned");
    site.ok(&["discard-message", FILE, "account", "eve"]);
    site.ok(&["retry-message", FILE, "--type", "account"]);
    assert_has(site.json(&["actions", FILE])[0]["action"].as_str().unwrap(), "retry message");
    assert_eq!(
        site.json(&["messages", FILE]).iter().map(|message| &message["id"]).collect::<Vec<_>>(),
        ["fay"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn entities_are_erased_and_projections_rebuilt() {
    let (site, engine) = Site::live().await;
    site.ok(&["erase", FILE, "--prefix", "ada"]);
    assert_eq!((tell(&engine, "ada", Command::Balance).await, site.json(&["entities", FILE]).len()), (0, 0));
    site.ok(&["rebuild", FILE, "totals"]);
    let totals = engine.view::<crate::shop::Totals>();
    totals.projection().caught_up().await.unwrap();
    assert_eq!(totals.get("events").await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_shows_and_is_named_to_what_it_holds_up() {
    let (site, engine) = Site::live().await;
    site.ok(&["pause", FILE, "--type", "checkout", "--status", "stuck"]);
    site.ok(&["pause", FILE, "checkout", "large-4"]);
    assert_has(&site.ok(&["list", FILE, "--status", "paused"]), "stuck, paused");
    assert_has(&site.ok(&["show", FILE, "checkout", "order-3"]), "stuck, paused");
    assert_eq!(site.json(&["list", FILE, "--status", "stuck"])[0]["paused"], true);
    site.refuses(&["retry", FILE, "checkout", "order-3"], "it is paused");
    let value = r#"{"by": "ada", "limit": 1}"#;
    let signal = ["signal", FILE, "checkout", "large-4", "--name", "approval", "--value", value];
    assert_has(&site.ok(&signal), "it is paused, and reads the signal when it is resumed");
    site.ok(&["cancel", FILE, "checkout", "large-4"]);
    reach(&engine, "large-4", Status::Compensated).await;
    assert_has(&site.ok(&["show", FILE, "checkout", "large-4"]), "signal unread");

    // The retry follows the resume into the run's inbox, and so is not held up.
    stop(engine).await;
    site.ok(&["resume", FILE, "checkout", "order-3"]);
    site.ok(&["retry", FILE, "checkout", "order-3"]);
}
