//! Backups, verification and compaction.

use std::fs;

use redrive::Status;

use crate::shop::{Order, place, reach, stop};
use crate::support::{FILE, STOCK, Site, assert_has};

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_live_or_closed_is_a_store_that_an_engine_goes_on_from() {
    let (site, engine) = Site::live().await;
    site.ok(&["backup", FILE, "live"]);
    stop(engine).await;
    site.ok(&["backup", FILE, "closed"]);
    assert_eq!(site.ok(&["export", "live"]), site.ok(&["export", "closed"]));
    assert_eq!(site.runs("live", &[]), STOCK);

    site.shop.mend();
    let engine = site.open("live").await;
    site.ok(&["retry", "live", "checkout", "order-3"]);
    reach(&engine, "order-3", Status::Completed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_ever_overwritten() {
    let site = Site::closed().await;
    site.write("notes", "mine");
    site.ok(&["export", FILE, "lines"]);
    for args in [["backup", FILE], ["copy", FILE], ["export", FILE], ["import", "lines"]] {
        for taken in ["notes", FILE] {
            site.refuses(&[args[0], args[1], taken], "never overwritten");
        }
    }
    assert_eq!(fs::read_to_string(site.path("notes")).unwrap(), "mine");
    assert_eq!(site.files(), ["lines", "notes", FILE]);
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_names_the_run_whose_bytes_were_changed_and_leaves_the_file_alone() {
    let site = Site::closed().await;
    let (mut bytes, text) = (fs::read(site.path(FILE)).unwrap(), b"no carrier goes there\",\"approval");
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(text) {
            bytes[at] ^= 1;
        }
    }
    site.write(FILE, &bytes);
    let (found, advice) = site.run(1, &["verify", FILE]);
    assert_has(&found, "damaged: the file's pages");
    assert_has(&found, "damaged: saga \"checkout\" id \"order-3\"");
    assert_has(&advice, "restore a backup");
    site.refuses(&["backup", FILE, "copy"], "damaged");
    assert!(fs::read(site.path(FILE)).unwrap() == bytes);
    assert_eq!(site.files(), [FILE]);
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_says_what_else_is_wrong_with_a_file() {
    let site = Site::closed().await;
    let bytes = fs::read(site.path(FILE)).unwrap();
    for (content, cause) in
        [(&bytes[..bytes.len() / 2], "truncated"), (b"", "empty"), (&[b'x'; 9000], "not a redrive")]
    {
        site.write("other", content);
        site.refuses(&["verify", "other"], cause);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_shrinks_a_live_file_after_runs_are_forgotten() {
    let (site, engine) = Site::live().await;
    for number in 0..4 {
        let order = Order { cents: 0, ..Order::snagged(&"x".repeat(400_000)) };
        place(&engine, &format!("bulky-{number}"), order, Status::Compensated).await;
    }
    let size = || site.path(FILE).metadata().unwrap().len();
    let before = size();
    site.ok(&["forget", FILE, "--prefix", "bulky"]);
    assert_has(&site.ok(&["compact", FILE]), "compacted");
    assert!(size() < before / 2, "{before} to {}", size());
    assert_eq!(site.runs(FILE, &[]), STOCK);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs strace"]
async fn each_command_that_makes_a_file_syncs_its_folder_afterwards() {
    let (site, traces) = (Site::closed().await, tempfile::tempdir().unwrap());
    let (folder, trace) = (site.path("made"), traces.path().join("trace"));
    std::fs::create_dir(&folder).unwrap();
    for (command, from, to) in [
        ("export", FILE, "made/lines"),
        ("import", "made/lines", "made/imported"),
        ("backup", FILE, "made/backup"),
        ("copy", FILE, "made/copy"),
    ] {
        let mut strace = std::process::Command::new("strace");
        strace
            .args(["--follow-forks", "--decode-fds=path", "--trace=fsync,renameat2,linkat", "--output"])
            .arg(&trace);
        strace.args([env!("CARGO_BIN_EXE_redrive"), command, from, to]).current_dir(site.path(""));
        assert!(strace.output().unwrap().status.success(), "{command}");
        let calls = std::fs::read_to_string(&trace).unwrap();
        let (_, after_naming) = calls.rsplit_once(&format!("{to}\"")).unwrap();
        assert!(
            after_naming.lines().any(|call| call.contains("fsync(") && call.contains("/made>")),
            "{calls}"
        );
    }
}
