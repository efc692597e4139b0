//! The whole engine on the real file store, over a fake disk and a virtual clock, under faults. And three nodes of
//! it on one store in memory.
//!
//! `REDRIVE_SEEDS=0..500 cargo test --release --test simulation` runs that range of seeds.
//!
//! A feature has one module, such as `subscriptions`, with what it registers (see `application`),
//! what callers ask of it (`clients`, `operator`), how it is finished and read once the faults are
//! over (`ending`), and its `check` (`promises`).

mod simulation {
    pub mod application;
    pub mod auctions;
    pub mod backups;
    pub mod cases;
    pub mod cipher;
    pub mod clients;
    pub mod cluster;
    pub mod ending;
    pub mod engines;
    pub mod lease;
    pub mod ledger;
    pub mod life;
    pub mod line;
    pub mod lockers;
    pub mod meters;
    pub mod operator;
    pub mod process;
    pub mod promises;
    pub mod renders;
    pub mod repairs;
    pub mod shop;
    pub mod store;
    pub mod subscriptions;
    pub mod supplier;
    pub mod transfers;
    pub mod world;
}

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{panic, thread};

use simulation::cluster;
use simulation::life::simulate;
use simulation::world::Facts;

fn seeds(by_default: u64) -> Range<u64> {
    let Ok(setting) = std::env::var("REDRIVE_SEEDS") else { return 0..by_default };
    let bounds =
        setting.split_once("..").and_then(|(a, b)| Some(a.trim().parse().ok()?..b.trim().parse().ok()?));
    bounds.filter(|seeds| !seeds.is_empty()).expect("REDRIVE_SEEDS must look like 0..500, without its end")
}

#[test]
fn every_promise_holds_under_faults() {
    run_seeds(seeds(16), simulate);
}

#[test]
fn every_promise_holds_on_three_nodes() {
    run_seeds(seeds(6), cluster::simulate);
}

fn run_seeds(seeds: Range<u64>, simulate: fn(u64) -> Facts) {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(u64::MAX));
    let work = || {
        let mut tallies = Vec::new();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end.min(failed.load(Ordering::Relaxed)) {
                return tallies;
            }
            match panic::catch_unwind(|| simulate(seed).tally) {
                Ok(tally) => tallies.extend(tally),
                Err(_) => drop(failed.fetch_min(seed, Ordering::Relaxed)),
            }
        }
    };
    let mut totals = BTreeMap::<_, u64>::new();
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        for worker in Vec::from_iter((0..threads).map(|_| scope.spawn(work))) {
            for (what, count) in worker.join().unwrap() {
                *totals.entry(what).or_default() += count;
            }
        }
    });
    let seed = failed.into_inner();
    assert!(seed == u64::MAX, "seed {seed} failed; repeat it with REDRIVE_SEEDS={seed}..{}", seed + 1);
    println!("seeds {seeds:?} passed: {totals:#?}");
}

#[test]
fn a_seed_repeats_its_run() {
    let sorts: [fn(u64) -> Facts; 2] = [simulate, cluster::simulate];
    for (seed, simulate) in seeds(4).take(4).zip(sorts.into_iter().cycle()) {
        let (first, second) = (simulate(seed), simulate(seed));
        assert!(!first.calls.is_empty());
        assert_eq!(first.tally, second.tally, "seed {seed}");
        assert!(first.calls == second.calls && first.requests == second.requests, "seed {seed}");
        assert!(first.errands == second.errands, "seed {seed}");
    }
}

#[test]
fn a_call_that_spans_a_take_over_does_not_meet_the_throttles_of_the_tenure_before() {
    assert!(!simulate(308).calls.is_empty());
}
