//! Listing, showing and following.

use std::process::{Command, Stdio};

use redrive::{Schedule, Status, to};
use serde_json::json;

use crate::shop::{self, Account, Order, Shop, place, reach, stock, stop, tell};
use crate::support::{FILE, HOSTILE, Running, STOCK, Site, assert_has};

fn assert_stocked(site: &Site) {
    assert_eq!(site.runs(FILE, &[]), STOCK);
    assert_eq!(site.runs(FILE, &["--status", "Stuck"]), ["order-3 stuck"]);
    assert_eq!(site.json(&["list", FILE])[0]["type"], "checkout");
    let shown = site.ok(&["show", FILE, "checkout", "order-3"]);
    let current = shown.lines().find(|line| line.starts_with('▶')).unwrap();
    assert_eq!(
        current.split_whitespace().collect::<Vec<_>>().join(" "),
        "▶ ! ship step stuck no carrier goes there"
    );
    assert_has(&shown, "run started");
    let run = site.json(&["show", FILE, "checkout", "order-3"]).remove(0);
    assert_eq!(json!(site.json(&["history", FILE, "checkout", "order-3"])), run["history"]);
    assert_has(&site.ok(&["history", FILE, "checkout", "order-3"]), "no carrier goes there");
    assert_has(&site.ok(&["verify", FILE]), "is sound");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_engine_and_its_closed_file_give_the_same_answers() {
    let (site, engine) = Site::live().await;
    let answers = || {
        ["list", "entities", "timers", "schedules", "messages", "projections"]
            .map(|what| site.json(&[what, FILE]))
    };
    assert_stocked(&site);
    assert_has(&site.ok(&["status", FILE]), "engine running");
    let live = answers();
    assert_eq!(live.each_ref().map(Vec::len), [4, 2, 3, 1, 0, 1]);

    stop(engine).await;
    assert_stocked(&site);
    assert_has(&site.ok(&["status", FILE]), "no engine running");
    assert_eq!(answers(), live);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_of_a_killed_engine_is_read_and_mended() {
    const VICTIM: &str = "REDRIVE_TEST_VICTIM";
    if let Some(file) = std::env::var_os(VICTIM) {
        let engine = Shop::default().builder().open(file).await.unwrap();
        stock(&engine).await;
        println!("stocked");
        return std::future::pending().await;
    }
    let site = Site::empty();
    let this_test = ["--exact", "looking::the_file_of_a_killed_engine_is_read_and_mended", "--nocapture"];
    Running::start(
        Command::new(std::env::current_exe().unwrap()).args(this_test).env(VICTIM, site.path(FILE)),
    )
    .line_with("stocked");
    assert_eq!(site.files(), [FILE, "shop.redrive.sock"]);

    site.ok(&["backup", FILE, "copy"]);
    assert_eq!(site.runs("copy", &[]), STOCK);
    assert_stocked(&site);
    site.ok(&["retry", FILE, "checkout", "order-3"]);
    site.shop.mend();
    let engine = site.open(FILE).await;
    reach(&engine, "order-3", Status::Completed).await;
    assert_eq!(site.shop.calls("order-3"), ["ship"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_are_taken_as_people_type_them() {
    let (site, _engine) = Site::live().await;
    assert_eq!(site.runs(FILE, &["--type", " Checkout", "--prefix", "large"]), ["large-4 waiting"]);
    assert_eq!(site.runs(FILE, &["--type", "saga:checkout", "--attention"]), ["order-3 stuck"]);
    for age in ["2h", "2H", "1 day", "1h 30m", "1.5h", "2w", "PT1H"] {
        assert_eq!(site.runs(FILE, &["--newer-than", age]), STOCK, "{age}");
        assert_eq!(site.runs(FILE, &["--older-than", age]), [""; 0], "{age}");
    }
    for (age, cause) in [("5M", "minutes or months"), ("30", "a unit"), ("2h ago", "a unit")] {
        assert_has(&site.run(2, &["list", FILE, "--idle-for", age]).1, cause);
    }
    let (out, err) = site.run(0, &["list", FILE, "--type", "chekout"]);
    assert_eq!(out, "");
    assert_has(&err, "its types are checkout, account");
    site.refuses(&["timers", FILE, "--older-than", "1h"], "timers have no age");
    site.refuses(&["show", FILE, "checkout", "order-9"], "does not exist");
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_that_is_stored_can_be_shown() {
    let (site, _engine) = Site::live().await;
    let show = |type_name, id| site.json(&["show", FILE, type_name, id]).remove(0);
    let ada = show("account", "ada");
    assert_eq!(ada["events"][0]["payload"], json!({"Deposited": 70}));
    assert_eq!(ada["timers"][0]["name"], "interest");
    assert_eq!(show("timer", "allowance")["target"]["id"], "bob");
    assert_eq!(show("checkout", "large-4")["data"]["cents"], 5000);
    assert_has(&site.ok(&["show", FILE, "prefs", "ada"]), "{\n  \"theme\": \"dark\"\n}");
    assert_has(&site.ok(&["show", FILE, "totals"]), "following");

    let status = site.json(&["status", FILE]).remove(0);
    assert_eq!((&status["engine"]["healthy"], &status["timers"]), (&json!(true), &json!(3)));
    assert_eq!(status["attention"]["runs"][0]["id"], "order-3");
}

#[tokio::test(flavor = "multi_thread")]
async fn json_streams_every_run_and_a_table_says_that_it_stops() {
    let site = Site::empty();
    let engine = site.open(FILE).await;
    let start =
        async |number| engine.saga::<Shop>(format!("order-{number}")).start(Order::of(5000)).await.unwrap();
    futures::future::join_all((0..1100).map(start)).await;
    assert_eq!(site.json(&["list", FILE]).len(), 1100);
    let (table, note) = site.run(0, &["list", FILE]);
    assert_eq!(table.lines().count(), 101);
    assert_has(&note, "the first 100");

    for args in [&["list", FILE, "--json"][..], &["export", FILE]] {
        let mut child = site.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "into a closed pipe");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn hostile_text_stays_text() {
    let (site, engine) = Site::live().await;
    place(&engine, HOSTILE, Order::snagged(HOSTILE), Status::Stuck).await;
    tell(&engine, HOSTILE, shop::Command::Promise(1)).await;
    site.ok(&["pause", FILE, "checkout", HOSTILE, "--reason", HOSTILE]);
    let commands: [&[&str]; 6] = [
        &["list", FILE],
        &["status", FILE],
        &["timers", FILE],
        &["actions", FILE],
        &["show", FILE, "checkout", HOSTILE],
        &["tail", FILE, "--no-follow"],
    ];
    let as_json = commands.map(|args| [args, &["--json"]].concat());
    let others: [&[&str]; 3] =
        [&["export", FILE], &["cancel", FILE, "--attention"], &["show", FILE, HOSTILE, "x"]];
    for args in commands.into_iter().chain(as_json.iter().map(Vec::as_slice)).chain(others) {
        let output = site.command(args).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_has(&text, "<img src=x");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']), "{args:?}: {text:?}");
    }
    let run = site.json(&["show", FILE, "checkout", HOSTILE]).remove(0);
    assert_eq!([&run["id"], &run["data"]["snag"]], [HOSTILE; 2]);

    let coloured = site.command(&["list", FILE]).env("CLICOLOR_FORCE", "1").output().unwrap();
    let coloured = String::from_utf8(coloured.stdout).unwrap();
    assert!(coloured.contains("\u{1b}[31m") && !coloured.contains("\u{1b}]"), "{coloured:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn tail_follows_through_a_restart_and_never_locks_the_engine_out() {
    let (site, engine) = Site::live().await;
    let mut tail = Running::start(&mut site.command(&["tail", FILE, "--type", "account", "--json"]));
    tail.line_with("Deposited");
    tell(&engine, "bob", shop::Command::Deposit(1)).await;
    assert_has(&tail.line_with("Deposited"), r#""id":"bob""#);

    stop(engine).await;
    let engine = site.open(FILE).await;
    place(&engine, "order-5", Order::of(500), Status::Completed).await;
    tell(&engine, "cy", shop::Command::Deposit(1)).await;
    assert_has(&tail.line_with("id"), r#""id":"cy""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_socket_is_not_taken_for_an_empty_store_nor_an_entity_for_a_saga() {
    let (site, _engine) = Site::live().await;
    site.refuses(&["list", &format!("{FILE}.sock")], "is not a redrive store");
    site.refuses(&["list", FILE, "--type", "account"], "try `redrive entities`");
}

#[test]
fn a_mistyped_path_makes_no_store() {
    let site = Site::empty();
    for args in [
        &["list", "typo"][..],
        &["status", "typo"],
        &["tail", "typo"],
        &["verify", "typo"],
        &["compact", "typo"],
        &["backup", "typo", "out"],
        &["export", "typo", "out"],
        &["copy", "typo", "out"],
        &["retry", "typo", "checkout", "order-1"],
    ] {
        site.refuses(args, "there is no store at \"typo\"");
    }
    assert_eq!(site.files(), [""; 0]);
}

#[test]
fn every_command_has_an_example_and_completions() {
    let site = Site::empty();
    let (help, completions) = (site.ok(&["--help"]), site.ok(&["completions", "bash"]));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> =
        listed.map_while(|line| line.split_whitespace().next().filter(|name| *name != "help")).collect();
    assert!(names.len() > 25, "{names:?}");
    for name in names {
        let help = site.ok(&["help", name]);
        assert_has(help.split_once("Example").unwrap().1, &format!("redrive {name} "));
        assert_has(&completions, name);
        assert_has(include_str!("../../../docs/operating.md"), &format!("`{name}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_whose_step_is_too_wide_needs_attention() {
    let (site, engine) = Site::live().await;
    let schedule = Schedule::cron("*/90 * * * *", "UTC").unwrap();
    let poll = to::entity::<Account>("ada").command(shop::Command::Balance);
    engine.timers().set("poll", schedule, poll).await.unwrap();

    let troubled = site.json(&["schedules", FILE, "--attention"]);
    assert_eq!((troubled.len(), &troubled[0]["id"]), (1, &"poll".into()));
    assert_eq!(site.json(&["status", FILE])[0]["attention"]["schedules"][0], troubled[0]);
    for args in [&["status", FILE][..], &["schedules", FILE], &["show", FILE, "timer", "poll"]] {
        assert_has(&site.ok(args), "Schedule::every");
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Scan(String);

impl redrive::Record for Scan {
    const NAME: &str = "scan";
}

#[tokio::test(flavor = "multi_thread")]
async fn status_says_what_takes_the_space_and_reads_a_large_store_only_if_it_is_asked_to() {
    let (site, engine) = Site::live().await;
    let largest = |status: &serde_json::Value| {
        ["type", "records", "count"].map(|field| status["space"][0][field].to_string())
    };
    engine.records().put("a", &Scan("x".repeat(1_000_000)), 0).await.unwrap();
    assert_eq!(largest(&site.json(&["status", FILE])[0]), [r#""scan""#, r#""events""#, "1"]);
    assert_has(&site.ok(&["status", FILE]), "1.00 MB");

    engine.records().put("b", &Scan("x".repeat(2_000_000)), 0).await.unwrap();
    assert_has(&site.ok(&["status", FILE]), "add --space");
    assert!(site.json(&["status", FILE])[0]["space"].is_null());
    assert_eq!(largest(&site.json(&["status", FILE, "--space"])[0]), [r#""scan""#, r#""events""#, "2"]);
}
