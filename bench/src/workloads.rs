//! Each workload: the trials that it needs, and the targets that it is held to.

use crate::figures::Results;
use crate::trials::console::PAGES;

/// A standard saga commits its start and each of its three steps.
const SYNCS_PER_SAGA: f64 = 4.0;

/// Another engine. Each count is of workflows, and keeps the engine busy for a few seconds.
pub struct Peer {
    pub name: &'static str,
    pub count_in_flight: u64,
    pub count_alone: u64,
    needs_postgres: bool,
}

pub const PEERS: [Peer; 6] = [
    Peer { name: "memable", count_in_flight: 3000, count_alone: 1000, needs_postgres: false },
    Peer { name: "restate", count_in_flight: 3000, count_alone: 300, needs_postgres: false },
    Peer { name: "dbos", count_in_flight: 1000, count_alone: 200, needs_postgres: false },
    Peer { name: "dbos-rust", count_in_flight: 3000, count_alone: 500, needs_postgres: true },
    Peer { name: "temporal", count_in_flight: 800, count_alone: 100, needs_postgres: false },
    Peer { name: "duroxide", count_in_flight: 600, count_alone: 100, needs_postgres: false },
];

/// The peer that a trial such as `dbos-rust-256` measures, and how many it has in flight.
pub fn peer_of(trial: &str) -> Option<(&'static Peer, &str)> {
    let (name, in_flight) = trial.rsplit_once('-')?;
    Some((PEERS.iter().find(|peer| peer.name == name)?, in_flight))
}

pub struct Workload {
    pub name: &'static str,
    /// Run once, before the rounds: they take long, or make a store that others use.
    pub once: Vec<String>,
    pub repeated: Vec<String>,
    pub targets: Vec<Target>,
}

impl Workload {
    /// Whether an earlier commit runs `trial` too. It runs the repeated trials that measure redrive,
    /// and the trials that come before them, so that both commits' stores have the same history.
    pub fn compares(&self, trial: &str) -> bool {
        let is_baseline = trial == "ceiling" || trial.starts_with("bare-") || peer_of(trial).is_some();
        let is_listed = self.once.iter().chain(&self.repeated).any(|listed| listed == trial);
        is_listed && !is_baseline && !self.repeated.is_empty()
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Target {
    pub what: &'static str,
    pub bound: Bound,
    pub measure: fn(&Results) -> Option<f64>,
}

impl Bound {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
        }
    }
}

fn ratio(results: &Results, figure: &str, trial: &str, baseline: &str) -> Option<f64> {
    Some(results.median(trial, figure)? / results.median(baseline, figure)?)
}

fn rate(results: &Results, trial: &str, baseline: &str) -> Option<f64> {
    ratio(results, "per_second", trial, baseline)
}

fn tail(results: &Results, trial: &str) -> Option<f64> {
    Some(results.median(trial, "p99_ms")? / results.median(trial, "p50_ms")?)
}

fn times_fastest_peer(results: &Results, trial: &str) -> Option<f64> {
    let rates = PEERS.iter().filter_map(|peer| results.median(&format!("{}-256", peer.name), "per_second"));
    Some(results.median(trial, "per_second")? / rates.reduce(f64::max)?)
}

fn times_earlier_commit(results: &Results, trial: &str) -> Option<f64> {
    let prefix = format!("{trial}@");
    let (earlier, _) = results.0.iter().find(|(name, _)| name.starts_with(&prefix))?;
    rate(results, trial, earlier)
}

fn at_least(bound: f64, what: &'static str, measure: fn(&Results) -> Option<f64>) -> Target {
    Target { what, bound: Bound::AtLeast(bound), measure }
}

fn at_most(bound: f64, what: &'static str, measure: fn(&Results) -> Option<f64>) -> Target {
    Target { what, bound: Bound::AtMost(bound), measure }
}

fn workload(name: &'static str, once: &[&str], repeated: &[&str], targets: Vec<Target>) -> Workload {
    let owned = |trials: &[&str]| trials.iter().map(|trial| (*trial).to_owned()).collect();
    Workload { name, once: owned(once), repeated: owned(repeated), targets }
}

pub fn all(peers: bool, postgres: bool) -> Vec<Workload> {
    let with_peers = |in_flight: u32, mut workload: Workload| {
        if peers {
            let available = PEERS.iter().filter(|peer| postgres || !peer.needs_postgres);
            workload.repeated.extend(available.map(|peer| format!("{}-{in_flight}", peer.name)));
        }
        workload
    };
    let mut all = vec![
        with_peers(
            256,
            workload(
                "saga-throughput",
                &[],
                &["saga-256", "ceiling"],
                vec![
                    at_least(2.0, "rate / the earlier commit's", |results| {
                        times_earlier_commit(results, "saga-256")
                    }),
                    at_least(45.0, "rate / the fastest peer's", |results| {
                        times_fastest_peer(results, "saga-256")
                    }),
                    at_least(0.25, "rate / the ceiling", |results| rate(results, "saga-256", "ceiling")),
                ],
            ),
        ),
        with_peers(
            1,
            workload(
                "saga-latency",
                &[],
                &["saga-1", "bare-sync"],
                vec![
                    at_most(2.0, "median / four bare syncs", |results| {
                        Some(ratio(results, "p50_ms", "saga-1", "bare-sync")? / SYNCS_PER_SAGA)
                    }),
                    at_most(0.5, "median / memable's", |results| {
                        ratio(results, "p50_ms", "saga-1", "memable-1")
                    }),
                ],
            ),
        ),
        workload(
            "saga-scheduled",
            &[],
            &["saga-scheduled"],
            vec![at_most(4.0, "p99 / median", |results| tail(results, "saga-scheduled"))],
        ),
        workload(
            "saga-in-flight",
            &[],
            &["saga-256", "saga-2048", "saga-2048-unqueued"],
            vec![at_least(0.8, "rate at 2,048 / that at 256", |results| {
                rate(results, "saga-2048", "saga-256")
            })],
        ),
        workload("saga-in-memory", &[], &["saga-in-memory"], vec![]),
        workload(
            "saga-million",
            &["fill"],
            &["saga-256", "saga-million"],
            vec![
                at_least(0.75, "rate / the empty store's", |results| {
                    rate(results, "saga-million", "saga-256")
                }),
                at_most(5.0, "p99 / median", |results| tail(results, "saga-million")),
                at_most(1500.0, "bytes on disk per run", |results| results.median("fill", "bytes_per_run")),
            ],
        ),
        workload(
            "saga-forget",
            &[],
            &["saga-256", "saga-forget"],
            vec![
                at_least(0.7, "rate / that with no forgetting", |results| {
                    rate(results, "saga-forget", "saga-256")
                }),
                at_most(1.1, "file at the end / halfway", |results| {
                    results.median("saga-forget", "file_growth")
                }),
            ],
        ),
        workload(
            "throttled-steps",
            &[],
            &["saga-256", "throttled-1024", "throttled-64"],
            vec![
                at_least(0.5, "rate with permits free / unthrottled", |results| {
                    rate(results, "throttled-1024", "saga-256")
                }),
                at_least(0.5, "rate with a queue / unthrottled", |results| {
                    rate(results, "throttled-64", "saga-256")
                }),
            ],
        ),
        workload(
            "backlog",
            &["queued-100k", "queued-million", "reopen-100k", "reopen-million", "due-100k", "due-million"],
            &[],
            vec![
                at_most(1.5, "memory when queued / that with a tenth", |results| {
                    ratio(results, "peak_mb", "queued-million", "queued-100k")
                }),
                at_most(1.5, "the same, after reopening", |results| {
                    ratio(results, "peak_mb", "reopen-million", "reopen-100k")
                }),
                at_most(1.5, "the same, when all come due", |results| {
                    ratio(results, "peak_mb", "due-million", "due-100k")
                }),
            ],
        ),
        workload(
            "unclaimed-signals",
            &["unclaimed-100k", "unclaimed-million"],
            &[],
            vec![at_most(1.1, "memory / that with a tenth", |results| {
                ratio(results, "peak_mb", "unclaimed-million", "unclaimed-100k")
            })],
        ),
        workload(
            "repairs",
            &["index-100k", "index-million", "amend-100k", "amend-million"],
            &["look-up-100k", "look-up-million"],
            vec![
                at_most(2.0, "time to look up / that with a tenth", |results| {
                    ratio(results, "p50_ms", "look-up-million", "look-up-100k")
                }),
                at_most(1.2, "memory to amend all / that with a tenth", |results| {
                    ratio(results, "peak_mb", "amend-million", "amend-100k")
                }),
            ],
        ),
        workload(
            "hot-entity",
            &[],
            &["entity-256", "entity-1"],
            vec![at_least(25.0, "rate / one caller's", |results| rate(results, "entity-256", "entity-1"))],
        ),
        workload(
            "record-put",
            &[],
            &["record-put", "bare-put"],
            vec![at_least(0.5, "rate / bare redb's", |results| rate(results, "record-put", "bare-put"))],
        ),
        workload(
            "replay",
            &["write-events"],
            &["replay", "bare-replay"],
            vec![at_least(0.6, "rate / bare redb's", |results| rate(results, "replay", "bare-replay"))],
        ),
        workload(
            "open",
            &["fill"],
            &["redrive-alone", "redrive-million", "redrive-million-killed"],
            vec![at_most(2.0, "time to re-drive / theirs alone", |results| {
                ratio(results, "total_ms", "redrive-million", "redrive-alone")
            })],
        ),
        workload(
            "timer-lateness",
            &[],
            &["timer-lateness", "bare-lateness"],
            vec![at_most(3.0, "p99 / a sleep's and a commit's", |results| {
                ratio(results, "p99_ms", "timer-lateness", "bare-lateness")
            })],
        ),
        workload(
            "sleeping-runs",
            &["sleeping"],
            &[],
            vec![at_most(150.0, "peak MB resident", |results| results.median("sleeping", "peak_mb"))],
        ),
        workload(
            "pending-timers",
            &["timers-100k", "timers-million", "timers-100k-8mb", "timers-million-8mb", "timer-backlog"],
            &[],
            vec![at_most(1.2, "memory / that with a tenth, with a cache of 8 MiB", |results| {
                ratio(results, "peak_mb", "timers-million-8mb", "timers-100k-8mb")
            })],
        ),
        workload(
            "for-each",
            &[],
            &["for-each-10k", "for-each-100k"],
            vec![at_least(0.7, "rate / that with a tenth", |results| {
                rate(results, "for-each-100k", "for-each-10k")
            })],
        ),
        workload(
            "operating",
            &["fill", "fill-tenth", "saga-during-backup"],
            &["list-stuck-100k", "list-stuck-million"],
            vec![at_most(2.0, "time to list / that with a tenth", |results| {
                ratio(results, "p50_ms", "list-stuck-million", "list-stuck-100k")
            })],
        ),
    ];
    if postgres {
        all.push(with_peers(
            256,
            workload(
                "postgres",
                &["postgres-forget"],
                &["postgres-256", "bare-postgres"],
                vec![at_least(5.0, "rate / the fastest peer's", |results| {
                    times_fastest_peer(results, "postgres-256")
                })],
            ),
        ));
        all.extend(clusters(peers));
    }
    all
}

/// A trial that ends in `-far` has a millisecond more in each round trip to the server.
fn clusters(peers: bool) -> [Workload; 3] {
    fn forwarding(results: &Results, trial: &str) -> Option<f64> {
        Some(results.median(trial, "forwarded_ms")? / results.median(trial, "local_ms")?)
    }
    let mut near = workload(
        "cluster-near",
        &["nodes-idle"],
        &["node-256", "node-1", "nodes-256", "node-patient", "nodes-patient", "nodes-ask"],
        vec![
            at_least(14.0, "one node / dbos-rust", |results| rate(results, "node-256", "dbos-rust-256")),
            at_most(0.6, "one saga alone on it / on dbos-rust", |results| {
                ratio(results, "p50_ms", "node-1", "dbos-rust-1")
            }),
            at_least(5.0, "three nodes / dbos-rust", |results| rate(results, "nodes-256", "dbos-rust-256")),
            at_least(2.5, "three nodes / one, with steps of 20 ms", |results| {
                rate(results, "nodes-patient", "node-patient")
            }),
            at_most(3.0, "a forwarded ask / a local one", |results| forwarding(results, "nodes-ask")),
        ],
    );
    near.repeated.extend(["dbos-rust-256", "dbos-rust-1"].into_iter().filter(|_| peers).map(str::to_owned));
    let far = workload(
        "cluster-far",
        &[],
        &[
            "node-256-far",
            "node-1-far",
            "nodes-256-far",
            "node-patient-far",
            "nodes-patient-far",
            "nodes-ask-far",
        ],
        vec![
            at_least(2.5, "three nodes / one, with steps of 20 ms", |results| {
                rate(results, "nodes-patient-far", "node-patient-far")
            }),
            at_most(3.0, "a forwarded ask / a local one", |results| forwarding(results, "nodes-ask-far")),
        ],
    );
    let unvacuumed = workload(
        "cluster-unvacuumed",
        &["nodes-unvacuumed"],
        &[],
        vec![at_least(0.9, "rate after five minutes under a snapshot / before", |results| {
            Some(
                results.median("nodes-unvacuumed", "held_per_second")?
                    / results.median("nodes-unvacuumed", "before_per_second")?,
            )
        })],
    );
    [near, far, unvacuumed]
}

/// It needs the command to be built, so it runs only when it is named.
pub fn console() -> Workload {
    let worst = at_most(2.0, "the page that suffers most: with a million runs / with 100,000", |results| {
        let ratios = PAGES.map(|(figure, _)| ratio(results, figure, "console-million", "console-100k"));
        ratios.into_iter().try_fold(0.0, |worst: f64, ratio| Some(worst.max(ratio?)))
    });
    workload("console", &["console-100k", "console-million"], &[], vec![worst])
}

/// It takes ten minutes for each store, so it runs only when it is named.
pub fn soak(postgres: bool) -> Workload {
    fn growth(results: &Results, trial: &str, of: &str) -> Option<f64> {
        Some(
            results.median(trial, &format!("{of}_end_mb"))?
                / results.median(trial, &format!("{of}_middle_mb"))?,
        )
    }
    let mut soak = workload(
        "soak",
        &["soak-file"],
        &[],
        vec![
            at_most(1.1, "the file at the end / at the middle", |results| {
                growth(results, "soak-file", "store")
            }),
            at_most(1.1, "the same for memory", |results| growth(results, "soak-file", "memory")),
        ],
    );
    if postgres {
        soak.once.push("soak-postgres".to_owned());
        soak.targets.extend([
            at_most(1.1, "the same for PostgreSQL", |results| growth(results, "soak-postgres", "store")),
            at_most(1.1, "and for memory with it", |results| growth(results, "soak-postgres", "memory")),
        ]);
    }
    soak
}
