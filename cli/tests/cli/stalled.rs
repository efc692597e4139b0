//! Readers and targets that stop taking what a command gives them.

use std::io::Read;
use std::process::{Child, Stdio};

use redrive::{Engine, Status};

use crate::server::Server;
use crate::shop::{Order, place, stock, stop};
use crate::support::{FILE, Site};

/// Makes the export larger than a pipe holds.
async fn enlarge(engine: &Engine) {
    place(engine, "bulky", Order::snagged(&"x".repeat(400_000)), Status::Stuck).await;
}

/// Returns once the export has begun to arrive.
fn stalled_export(site: &Site, store: &str) -> Child {
    let mut export = site.command(&["export", store]).stdout(Stdio::piped()).spawn().unwrap();
    export.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    export
}

fn read_to_the_end(mut export: Child) {
    assert!(export.try_wait().unwrap().is_none(), "it fitted in the pipe");
    let output = export.wait_with_output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stdout).unwrap().lines().last().unwrap().starts_with(r#"{"end":"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_that_nobody_reads_holds_nothing_of_a_live_or_a_closed_file() {
    let (site, engine) = Site::live().await;
    enlarge(&engine).await;
    let export = stalled_export(&site, FILE);
    // A compaction is refused while a moment is held. The engine needs an instant to see the hang-up.
    let mut tries = 0..1000;
    while let Err(error) = engine.admin().compact().await {
        assert!(tries.next().is_some(), "{error}");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    read_to_the_end(export);
    stop(engine).await;

    let export = stalled_export(&site, FILE);
    stop(site.open(FILE).await).await;
    read_to_the_end(export);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_says_when_there_is_no_place_for_its_spool() {
    let site = Site::closed().await;
    let output = site.command(&["export", FILE]).env("TMPDIR", site.path("absent")).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8(output.stderr).unwrap().contains("set TMPDIR"));
}

fn psql(url: &str) -> std::process::Command {
    let mut psql = std::process::Command::new(crate::server::program("psql"));
    psql.args([url, "--set=ON_ERROR_STOP=1", "--tuples-only", "--no-align"]);
    psql
}

/// Waits until `question` is answered with true.
fn await_true(url: &str, question: &str) {
    let is_true = || psql(url).args(["--command", question]).output().unwrap().stdout.starts_with(b"t");
    assert!((0..1000).any(|_| is_true()), "never true: {question}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn neither_a_stalled_export_nor_a_stalled_target_holds_a_snapshot_of_a_database() {
    const NO_SNAPSHOT: &str = "SELECT count(*) = 0 FROM pg_stat_activity \
        WHERE state = 'idle in transaction' AND backend_xmin IS NOT NULL";
    let (source, site) = (Server::start(), Site::empty());
    let engine = site.shop.builder().open_postgres(&source.url()).await.unwrap();
    stock(&engine).await;
    enlarge(&engine).await;
    stop(engine).await;

    let export = stalled_export(&site, &source.url());
    await_true(&source.url(), NO_SNAPSHOT);
    read_to_the_end(export);

    let target = Server::start();
    for (command, schema) in [("copy", "copied"), ("backup", "backed_up")] {
        let url = format!("{}?schema={schema}", target.url());
        drop(redrive::postgres::PostgresStore::connect(&url, Default::default()).await.unwrap());
        let stall = format!(
            "CREATE FUNCTION {schema}.stall() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END'; \
             CREATE TRIGGER stall BEFORE INSERT ON {schema}.redrive_events EXECUTE FUNCTION {schema}.stall()"
        );
        assert!(psql(&target.url()).args(["--command", &stall]).output().unwrap().status.success());
        let mut copy = site.command(&[command, &source.url(), &url]).spawn().unwrap();
        let stalled = format!(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%{schema}%'"
        );
        await_true(&target.url(), &stalled);
        await_true(&source.url(), NO_SNAPSHOT);
        assert!(copy.try_wait().unwrap().is_none(), "the copy gave up");
        copy.kill().unwrap();
        copy.wait().unwrap();
    }
}
