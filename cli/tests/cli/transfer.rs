//! Export, import and copy between files.

use std::fs::File;

use redrive::Status;
use serde_json::Value;

use crate::shop::{Command, Order, place, reach, stop, tell};
use crate::support::{FILE, HOSTILE, Site, assert_has};

const VERSION_1: &str = include_str!("../../../tests/format/golden/1/export.jsonl");

#[tokio::test(flavor = "multi_thread")]
async fn a_round_trip_is_whole() {
    let (site, engine) = Site::live().await;
    place(&engine, &format!("\0{HOSTILE}"), Order::snagged(&HOSTILE.repeat(9000)), Status::Stuck).await;
    site.ok(&["export", FILE, "lines"]);
    stop(engine).await;
    let piped = site.command(&["import", "-", "new"]).stdin(File::open(site.path("lines")).unwrap()).output();
    assert!(piped.unwrap().status.success());
    assert!(site.ok(&["export", "new"]) == site.ok(&["export", FILE]));
    assert_has(&site.ok(&["copy", "new", "copied"]), "found them equal");

    let engine = site.open("copied").await;
    site.ok(&[
        "signal",
        "copied",
        "checkout",
        "large-4",
        "--name",
        "approval",
        "--value",
        r#"{"by":"","limit":1}"#,
    ]);
    reach(&engine, "large-4", Status::Completed).await;
    site.ok(&["fire-timer", "copied", "account", "ada"]);
    assert_eq!(tell(&engine, "ada", Command::Balance).await, 75);
}

#[test]
fn the_first_version_of_the_format_is_read_and_written_unchanged() {
    let site = Site::empty();
    site.write("lines", VERSION_1);
    site.ok(&["import", "lines", FILE]);
    assert_eq!(site.json(&["show", FILE, "prefs", "ada"])[0]["events"][0]["payload"]["theme"], "dark");
    assert_eq!(site.ok(&["export", FILE]), VERSION_1);
}

#[test]
fn an_export_that_another_tool_saved_again_gives_the_same_store() {
    let respell = |line| format!(" {} \n\n", serde_json::from_str::<Value>(line).unwrap());
    let windows = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    for bytes in [
        VERSION_1.lines().map(respell).collect::<String>().into_bytes(),
        VERSION_1.trim_end().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ] {
        let site = Site::empty();
        site.write("lines", bytes);
        site.ok(&["import", "lines", FILE]);
        assert_eq!(site.ok(&["export", FILE]), VERSION_1);
    }
}

fn with_lines(change: impl Fn(&mut Vec<&str>)) -> String {
    let mut lines = VERSION_1.lines().collect();
    change(&mut lines);
    lines.join("\n")
}

#[test]
fn a_faulty_export_is_refused_by_its_cause_and_leaves_nothing() {
    let site = Site::empty();
    for (text, cause) in [
        (String::new(), "it is empty"),
        ("type,id\n".to_owned(), "line 1 is not the header"),
        (VERSION_1.replacen(r#""version":1"#, r#""version":2"#, 1), "upgrade redrive"),
        (VERSION_1[..VERSION_1.len() - 5].to_owned(), "cut short"),
        (with_lines(|lines| lines.truncate(20)), "cut short"),
        (with_lines(|lines| lines.swap(1, 2)), "line 3: it is repeated or out of order"),
        (with_lines(|lines| lines.retain(|line| !line.contains("Added"))), "checksum is wrong"),
        (VERSION_1.replace("dark", "dusk"), "checksum is wrong"),
        (VERSION_1.replacen("\"marks\"", "\"Marks\"", 1), "unknown field `Marks`"),
        (VERSION_1.repeat(2), "follows the end"),
    ] {
        site.write("lines", text);
        site.refuses(&["import", "lines", FILE], cause);
        assert_eq!(site.files(), ["lines"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_that_was_edited_on_purpose_is_verified_instead() {
    let (export, site) = (Site::closed().await.ok(&["export", FILE]), Site::empty());
    site.write("lines", export.replace("dark", "dusk"));
    site.ok(&["import", "lines", FILE, "--edited"]);
    assert_has(&site.ok(&["show", FILE, "prefs", "ada"]), "dusk");

    site.write(
        "lines",
        export.split_inclusive('\n').filter(|line| !line.contains("Deposited")).collect::<String>(),
    );
    assert_has(&site.run(1, &["import", "lines", "broken", "--edited"]).0, "\"ada\": event 1 is missing");
    assert_eq!(site.files(), ["lines", FILE]);
}
