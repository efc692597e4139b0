//! Amending, rewinding, and acting at one place.

use redrive::{Engine, Status};
use serde_json::json;

use crate::console::Console;
use crate::parcels::{AT_THE_END, Parcels, Shipment, send, send_many, stands};
use crate::shop::{reach, stop};
use crate::support::{FILE, HOSTILE, Running, Site, assert_has, until};

const BOTH_LABELS: &[&str] = &[r#""label" item 1 (stuck)"#, r#""label" item 2 (stuck)"#];
const PAGE: &str = "show?family=saga&type=parcels&id=p";

/// The run `p`, with two boxes and two reminders, once it has come to `places`.
async fn one_run(failing: &[&'static str], places: &[&str]) -> (Site, Parcels, Engine) {
    let (site, parcels) = (Site::empty(), Parcels::default());
    let engine = parcels.open(&site).await;
    parcels.fail(failing);
    let shipment =
        Shipment { customer: 42, labels: vec![String::new(); 2], reminders: 2, ..Shipment::default() };
    send(&engine, "p", shipment, places).await;
    (site, parcels, engine)
}

fn on_p<'a>(verb: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&[verb, FILE, "parcels", "p"], flags].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_amendment_says_what_it_changes_and_a_dry_run_changes_nothing() {
    let (site, _, engine) = one_run(&[], AT_THE_END).await;
    let amend = on_p("amend", &["--patch", r#"{"customer": 7}"#, "--reason", "wrong customer"]);
    assert_eq!(
        site.ok(&[&amend[..], &["--dry-run"]].concat()),
        "amend on saga \"parcels\" id \"p\": would be accepted\n  changes: /customer: 42 -> 7\n"
    );
    assert_eq!(stands(&engine, "p", AT_THE_END).await.customer, 42);
    let answer = &site.json(&amend)[0];
    assert_eq!((&answer["status"], &answer["changes"]), (&json!("done"), &json!(["/customer: 42 -> 7"])));
    assert_eq!(stands(&engine, "p", AT_THE_END).await.customer, 7);
    assert_has(&site.ok(&amend), "needless");
    let shown = site.ok(&on_p("show", &[]));
    assert_has(&shown, "amend: wrong customer");
    assert_has(&shown, "/customer: 42 -> 7");

    for (patch, cause) in [
        ("{customer: 7}", "not JSON"),
        (r#"{"customer": "seven"}"#, "does not fit"),
        (r#"{"custmer": 8}"#, "check the field's name"),
    ] {
        site.refuses(&on_p("amend", &["--patch", patch]), cause);
    }
    let refused = site.run(1, &on_p("amend", &["--patch", "1", "--json"])).0;
    assert_has(&refused, r#""status":"refused""#);
    site.run(2, &on_p("amend", &[]));
    site.run(2, &["amend", FILE, "--patch", "{}"]);
    site.run(2, &["rewind", FILE]);
    site.run(2, &["migrate", FILE, "--at", "book"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_is_the_same_however_its_file_was_saved_and_its_text_stays_text() {
    let (site, _, engine) = one_run(&[], AT_THE_END).await;
    let text = format!("\u{feff}{{\r\n\t\"address\": {}\r\n}}\r\n", json!(HOSTILE));
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        site.ok(&on_p("amend", &["--patch", r#"{"address": ""}"#]));
        site.write("patch", bytes);
        let answer = site.ok(&on_p("amend", &["--patch-file", "patch"]));
        assert!(
            answer.lines().count() == 2 && !answer.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{answer}"
        );
        assert_eq!(stands(&engine, "p", AT_THE_END).await.address, HOSTILE);
    }
    assert!(!Console::start(&site, &[FILE]).page(PAGE).contains("<img src=x"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_in_doubt_keeps_its_key_until_a_new_one_is_asked_for() {
    let stuck = &[r#""book" (stuck)"#];
    let (site, parcels, engine) = one_run(&["book"], stuck).await;
    assert_has(&site.ok(&on_p("amend", &["--patch", r#"{"customer": 7}"#])), "keeps its key");
    site.ok(&on_p("retry", &[]));
    stands(&engine, "p", stuck).await;
    parcels.fail(&[]);
    assert_has(&site.ok(&on_p("amend", &["--patch", "{}", "--new-key"])), "gets a new key");
    site.ok(&on_p("retry", &["--at", "book", "--expect", "STUCK"]));
    stands(&engine, "p", AT_THE_END).await;
    let keys = parcels.keys("p", "book");
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_skip_reaches_only_the_place_that_it_names_and_gives_it_an_output() {
    let (site, _, engine) = one_run(&["label"], BOTH_LABELS).await;
    let place = json!({"node": "label", "state": "stuck", "item": [2], "turn": [], "child": null});
    assert_eq!(site.json(&on_p("show", &[]))[0]["places"][1], place);
    let (line, effects) = site.run(0, &on_p("skip", &["--dry-run"]));
    assert_eq!(line, "skip on saga \"parcels\" id \"p\": would be accepted\n");
    assert_eq!(effects, BOTH_LABELS.iter().map(|place| format!("  touches: {place}\n")).collect::<String>());

    site.refuses(&on_p("skip", &["--at", "label"]), "name the item");
    site.refuses(&on_p("skip", &["--output", r#""LB-9""#]), "name one");
    site.refuses(&on_p("skip", &["--at", "label", "--item", "2", "--output", "9"]), "does not fit");
    site.refuses(&on_p("skip", &["--at", "label", "--item", "2", "--expect", "retrying"]), "is not at");
    site.run(2, &on_p("skip", &["--item", "2"]));
    site.run(2, &on_p("skip", &["--at", "label", "--item", "0"]));

    let second =
        on_p("skip", &["--at", "label", "--item", "2", "--expect", "stuck", "--output", r#""LB-9""#]);
    assert_has(&site.ok(&second), r#"touches: "label" item 2 (stuck)"#);
    stands(&engine, "p", &BOTH_LABELS[..1]).await;
    site.refuses(&second, "look again before you act");
    site.write("output", "\"LB-8\"\r\n");
    site.ok(&on_p("skip", &["--output-file", "output"]));
    assert_eq!(stands(&engine, "p", AT_THE_END).await.labels, ["LB-8", "LB-9"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_and_a_stuck_undo_are_named_as_show_lists_them() {
    let (site, parcels, engine) = one_run(&["remind", "unbook"], &[r#""remind" turn 1 (stuck)"#]).await;
    let first_turn = on_p("skip", &["--at", "remind", "--turn", "1", "--output", "null"]);
    site.ok(&first_turn);
    stands(&engine, "p", &[r#""remind" turn 2 (stuck)"#]).await;
    site.refuses(&first_turn, "but at \"remind\" turn 2");

    site.ok(&on_p("cancel", &[]));
    stands(&engine, "p", &[r#"the undo of "book" (stuck)"#]).await;
    assert_eq!(site.json(&on_p("show", &[]))[0]["places"][0]["state"], "undo-stuck");
    site.refuses(&on_p("retry", &["--at", "book", "--expect", "stuck"]), "is not at");
    parcels.fail(&[]);
    site.ok(&on_p("retry", &["--at", "book", "--expect", "undo-stuck"]));
    until(async || site.runs(FILE, &[]) == ["p compensated"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_lists_what_it_undoes_and_repeats_and_can_amend() {
    let (site, parcels, engine) = one_run(&[], AT_THE_END).await;
    site.refuses(&on_p("rewind", &[]), "allow repeats");
    site.refuses(&on_p("rewind", &["--to", "bok"]), "no node \"bok\"");
    let preview = site.ok(&on_p("rewind", &["--allow-repeats", "--dry-run"]));
    assert_has(&preview, "  undoes: book\n  runs twice: remind, label\n");

    let patch = r#"{"reminders": 3}"#;
    let flags = ["--to", "remind", "--to-turn", "2", "--allow-repeats", "--patch", patch];
    assert_has(&site.ok(&on_p("rewind", &flags)), "changes: /reminders: 1 -> 3");
    stands(&engine, "p", AT_THE_END).await;
    assert_eq!((parcels.keys("p", "remind").len(), parcels.keys("p", "book").len()), (5, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_engine_the_answer_says_what_could_not_be_checked() {
    let (site, parcels, engine) = one_run(&[], AT_THE_END).await;
    stop(engine).await;
    for patch in [r#"{"customer": "seven"}"#, r#"{"address": "1 High St"}"#] {
        let answer = site.ok(&on_p("amend", &["--patch", patch]));
        assert_has(&answer, "stored for the next engine");
        assert_has(&answer, "not checked: whether the amended data fits");
    }
    assert_has(&site.ok(&on_p("migrate", &["--dry-run"])), "not checked: which plan");

    let engine = parcels.open(&site).await;
    until(async || site.json(&["actions", FILE]).len() == 2).await;
    assert_has(site.json(&["actions", FILE])[1]["refusal"].as_str().unwrap(), "does not fit");
    let shipment = stands(&engine, "p", AT_THE_END).await;
    assert_eq!((shipment.customer, &*shipment.address), (42, "1 High St"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_rewind_that_is_killed_and_repeated_reaches_each_run_once() {
    const RUNS: u64 = 400;
    let rewind = ["rewind", FILE, "--type", "parcels", "--reason", "again"];
    for is_closed in [false, true] {
        let (site, parcels) = (Site::empty(), Parcels::default());
        let mut engine = parcels.open(&site).await;
        send_many(&engine, RUNS).await;
        if is_closed {
            stop(engine.clone()).await;
        }
        Running::start(&mut site.command(&rewind)).line_with("p-0000");
        site.ok(&rewind);
        if is_closed {
            engine = parcels.open(&site).await;
        }
        let messages = async || engine.admin().count_messages(&Default::default()).await.unwrap();
        until(async || messages().await == 0).await;
        until(async || site.runs(FILE, &["--status", "waiting"]).len() as u64 == RUNS).await;
        for number in 0..RUNS {
            assert_eq!(parcels.keys(&format!("p-{number:04}"), "book").len(), 2, "{number}, {is_closed}");
        }
        assert_eq!(site.run(0, &rewind).1, format!("0 done; {RUNS} needless\n"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_retry_of_many_runs_can_be_made_again_and_again() {
    let stuck = &[r#""book" (stuck)"#];
    let (site, parcels, engine) = one_run(&["book"], stuck).await;
    for attempts in [2, 3] {
        assert_eq!(
            site.ok(&["retry", FILE, "--status", "stuck"]),
            "retry on saga \"parcels\" id \"p\": done\n"
        );
        stands(&engine, "p", stuck).await;
        assert_eq!(parcels.keys("p", "book").len(), attempts);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_runs_are_repaired() {
    let (site, engine) = Site::live().await;
    site.refuses(&["rewind", FILE, "account", "ada"], "only a run");
    site.refuses(&["amend", FILE, "--type", "account", "--patch", "1"], "only a run");
    site.refuses(&["rewind", FILE, "checkout", "order-3"], "point of no return");
    site.ok(&["rewind", FILE, "checkout", "order-2", "--patch", r#"{"cents": 500}"#]);
    reach(&engine, "order-2", Status::Completed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_consoles_skip_is_refused_once_the_run_has_left_the_place_that_was_shown() {
    let (site, _, engine) = one_run(&["remind"], &[r#""remind" turn 1 (stuck)"#]).await;
    let console = Console::start(&site, &[FILE]);
    let shown = console.page(PAGE);
    assert_eq!(console.press_in(&shown, "Skip", "").0, 200);
    stands(&engine, "p", &[r#""remind" turn 2 (stuck)"#]).await;
    for button in ["Skip", "Retry"] {
        let (status, refusal) = console.press_in(&shown, button, "");
        assert!(status == 409 && refusal.contains("look again"), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_shows_a_rewind_in_progress_and_its_history() {
    let (site, parcels, engine) = one_run(&["unbook"], AT_THE_END).await;
    let console = Console::start(&site, &[FILE]);
    site.ok(&on_p("amend", &["--patch", r#"{"customer": 7}"#]));
    site.ok(&on_p("rewind", &["--allow-repeats"]));
    stands(&engine, "p", &[r#"the undo of "book" (stuck)"#]).await;
    let page = console.page(PAGE);
    for part in
        ["it is being rewound", ">amended<", ">rewinding<", ">undo-stuck<", ">customer<", ">Undo run<"]
    {
        assert_has(&page, part);
    }
    parcels.fail(&[]);
    assert_eq!(console.press(PAGE, "Retry", "").0, 200);
    assert_eq!(stands(&engine, "p", AT_THE_END).await.customer, 42);
    assert_has(&console.page(PAGE), ">rewound<");
}
