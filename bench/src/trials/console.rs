//! How long the console's pages take beside a live engine.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redrive::Engine;

use super::operating::{Doomed, doom};
use super::sagas::{Sleeper, Standard, run_one, start_many};
use super::{IN_FLIGHT, load};
use crate::figures::Figures;

const VISITS: usize = 9;

/// Each figure's name, and its page.
pub const PAGES: [(&str, &str); 14] = [
    ("overview_ms", ""),
    ("runs_ms", "runs"),
    ("stuck_ms", "runs?status=stuck"),
    ("waiting_ms", "runs?status=waiting"),
    ("old_ms", "runs?older_than=30d"),
    ("timers_ms", "timers"),
    ("failing_timers_ms", "timers?attention=true"),
    ("entities_ms", "entities"),
    ("messages_ms", "messages"),
    ("keys_ms", "keys"),
    ("throttles_ms", "throttles"),
    ("actions_ms", "actions"),
    ("search_ms", "search?prefix=AB"),
    ("run_ms", "show?family=saga&type=doomed&id=1"),
];

fn median_time(url: &str, page: &str) -> Result<Duration> {
    let (host, token) =
        url.trim().trim_start_matches("http://").split_once('/').context("the console gave no address")?;
    let mut times = Vec::new();
    for _ in 0..VISITS {
        let (began, mut stream, mut answer) = (Instant::now(), TcpStream::connect(host)?, String::new());
        stream.write_all(format!("GET /{token}{page} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.starts_with("HTTP/1.0 200"), "the page {page:?} failed: {answer}");
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times[VISITS / 2])
}

fn visit_pages(path: &Path) -> Result<Figures> {
    let program = std::env::current_exe()?.with_file_name("redrive");
    let started =
        Command::new(program).arg("console").arg(path).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut console = started.context("build the command first: cargo build --release -p redrive-cli")?;
    let mut url = String::new();
    BufReader::new(console.stdout.take().context("it has no output")?).read_line(&mut url)?;
    let timed =
        |figures: Figures, (name, page): &(&str, &str)| Ok(figures.with_time(name, median_time(&url, page)?));
    let figures = PAGES.iter().try_fold(Figures::default(), timed);
    console.kill()?;
    console.wait()?;
    figures
}

/// Half of the runs sleep, half have completed, and a few more are stuck.
pub async fn pages(path: &Path, count: u64) -> Result<Figures> {
    let engine =
        Engine::builder().saga(Doomed).saga(Sleeper).saga(Standard::<false>::default()).open(path).await?;
    doom(&engine).await?;
    start_many::<Sleeper>(&engine, count / 2).await?;
    let caller = engine.clone();
    load(count / 2, IN_FLIGHT, move |number| run_one::<Standard<false>>(&caller, number)).await?;
    let path = path.to_owned();
    let figures = tokio::task::spawn_blocking(move || visit_pages(&path)).await?;
    engine.shutdown(Duration::ZERO).await?;
    figures
}
