//! A real process, killed at random moments, and checked against what it had acknowledged.
//!
//! `REDRIVE_KILLS=1000 cargo test --release --test faults kill -- --nocapture` kills it more often.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use redrive::{Engine, Error, Outcome, to};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::common::Score;
use crate::till::{self, Deed, Sale, Till, till_of};

/// Makes this test's process the victim. It holds the life's number, a space, and the store's path.
const VICTIM: &str = "REDRIVE_VICTIM";
const CALLERS: u64 = 16;
const LIVES_PER_STORE: u64 = 10;

#[derive(Clone, Copy)]
enum Request {
    Pay,
    Put,
    Remind,
    Sell,
}

impl Request {
    fn numbered(number: u64) -> Self {
        [Self::Pay, Self::Put, Self::Remind, Self::Sell][(number % 4) as usize]
    }

    fn events(self, number: u64) -> &'static [Deed] {
        match self {
            Self::Pay => &[Deed::Pay, Deed::Received, Deed::Lapsed],
            Self::Put => &[],
            Self::Remind => &[Deed::Reminded],
            Self::Sell if Sale::is_doomed(number) => &[Deed::Held, Deed::Released],
            Self::Sell => &[Deed::Held],
        }
    }
}

async fn make(engine: &Engine, number: u64) -> Result<(), Error> {
    let id = number.to_string();
    match Request::numbered(number) {
        Request::Pay => engine.entity::<Till>(till_of(number)).ask((number, Deed::Pay)).await.map(drop),
        Request::Put => engine.records().put(&id, &Score(number), 0).await.map(drop),
        Request::Remind => {
            let reminder = to::entity::<Till>(till_of(number)).command((number, Deed::Reminded));
            engine.timers().set(&id, Duration::from_millis(5), reminder).await
        }
        Request::Sell => engine.saga::<Sale>(id).start(number).await.map(drop),
    }
}

/// Prints the number of each request once it is acknowledged, until it is killed.
async fn work(life: u64, path: &str) {
    let engine = till::builder(Sale::default()).open(path).await.unwrap();
    let callers = (0..CALLERS).map(|caller| {
        let engine = engine.clone();
        async move {
            for number in ((life * CALLERS + caller) << 24) + caller.. {
                make(&engine, number).await.unwrap();
                println!("acknowledged {number}");
            }
        }
    });
    JoinSet::from_iter(callers).join_all().await;
}

/// Returns what the victim acknowledged. One in four is killed early: while it opens or recovers.
fn kill_one(life: u64, path: &Path, rng: &mut fastrand::Rng) -> Vec<u64> {
    let mut victim = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(VICTIM, format!("{life} {}", path.display()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut numbers = lines.filter_map(|line| line.split_once("acknowledged ")?.1.parse().ok());
    let (awaited, longest_delay) = if rng.u8(..4) == 0 { (0, 20_000) } else { (rng.usize(1..300), 3000) };
    let mut acknowledged: Vec<u64> = numbers.by_ref().take(awaited).collect();
    assert_eq!(acknowledged.len(), awaited, "the victim ended before it was killed");
    // Nothing depends on how long this takes: it only moves the moment of the kill.
    thread::sleep(Duration::from_micros(rng.u64(..longest_delay)));
    victim.kill().unwrap();
    victim.wait().unwrap();
    acknowledged.extend(numbers);
    acknowledged
}

/// Ends once every acknowledged request has had all its effects, none of them twice.
async fn check(path: &Path, acknowledged: &[u64]) {
    let engine = till::builder(Sale::default()).open(path).await.unwrap();
    let mut missing = HashSet::new();
    for &number in acknowledged {
        let (request, id) = (Request::numbered(number), number.to_string());
        missing.extend(request.events(number).iter().map(|deed| (number, *deed)));
        match request {
            Request::Put => {
                let found = engine.records().get(&id).await.unwrap();
                assert!(found.value == Some(Score(number)) && found.revision == 1, "record {id} is lost");
            }
            Request::Sell => match engine.saga::<Sale>(id).outcome().await.unwrap() {
                Outcome::Completed(_) if !Sale::is_doomed(number) => {}
                Outcome::Compensated(_) if Sale::is_doomed(number) => {}
                other => panic!("run {number} is {other:?}"),
            },
            Request::Pay | Request::Remind => {}
        }
    }
    let mut live = engine.events::<Till>().all().live();
    while !missing.is_empty() {
        let next = tokio::time::timeout(Duration::from_mins(1), live.next()).await;
        missing.remove(&next.unwrap_or_else(|_| panic!("{missing:?} never came")).unwrap().unwrap().event);
    }
    let stored = engine.events::<Till>().all().current().to_vec().await.unwrap();
    let distinct: HashSet<_> = stored.iter().map(|stored| stored.event).collect();
    assert_eq!(distinct.len(), stored.len(), "something took effect twice");
    assert_eq!(engine.admin().verify(|_| {}).await.unwrap().damage, [""; 0]);
    engine.shutdown(Duration::ZERO).await.unwrap();
}

#[test]
fn a_kill_loses_nothing_that_was_acknowledged() {
    let runtime = Runtime::new().unwrap();
    if let Ok(setting) = env::var(VICTIM) {
        let (life, path) = setting.split_once(' ').unwrap();
        return runtime.block_on(work(life.parse().unwrap(), path));
    }
    let kills: u64 = env::var("REDRIVE_KILLS").map_or(10, |kills| kills.parse().expect("a whole number"));
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9));
    let (path, copy) = (dir.path().join("store"), dir.path().join("copy"));
    let (mut acknowledged, mut total) = (Vec::new(), 0);
    for life in 0..kills {
        if life % LIVES_PER_STORE == 0 {
            let _ = fs::remove_file(&path);
            acknowledged.clear();
        }
        let more = kill_one(life, &path, &mut rng);
        total += more.len();
        acknowledged.extend(more);
        if path.exists() || !acknowledged.is_empty() {
            // A copy is checked, so that the next victim has to recover the file itself.
            fs::copy(&path, &copy).unwrap();
            runtime.block_on(check(&copy, &acknowledged));
        }
    }
    assert!(total > 0);
    println!("{kills} kills lost none of {total} acknowledged requests");
}
