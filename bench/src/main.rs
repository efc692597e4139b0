//! The benchmark. `docs/performance.md` gives its method and its current figures.

mod chart;
mod earlier;
mod figures;
mod report;
mod runner;
mod trials;
mod workloads;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Parser;

use crate::workloads::Workload;

const OUR_PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

/// Measures redrive through its public API, with default settings and every commit synced,
/// against baselines from the same run. Stores go under TMPDIR, which must be on a disk.
#[derive(Debug, Parser)]
struct Arguments {
    /// Only the workloads whose names contain one of these words, separated by commas. `soak` and `console` run only when they are named
    filter: Option<String>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Also measure the peers, through their runner: `run.sh`, or the folder that holds it. With no
    /// PATH, that is `bench/peers`. dbos-rust is measured only with --postgres
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = OUR_PEERS)]
    peers: Option<PathBuf>,
    /// Also run the repeated trials with this commit's own benchmark, which is kept in `target/against`
    #[arg(long, value_name = "COMMIT")]
    against: Option<String>,
    /// Also measure on this PostgreSQL server, in schemas that are dropped afterwards
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// How many times each trial is run, in turn with the others
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divide every count by this, for a quick look; the targets only mean something at 1
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    shrink: u64,
    /// Draw the standard saga's rates as an SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Run one trial in this process, and print its figures
    #[arg(long, hide = true, requires = "dir")]
    trial: Option<String>,
    #[arg(long, hide = true)]
    dir: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    if let (Some(trial), Some(dir)) = (&arguments.trial, &arguments.dir) {
        let setup =
            trials::Setup { dir: dir.clone(), shrink: arguments.shrink, postgres: arguments.postgres };
        let figures = tokio::runtime::Runtime::new()?.block_on(trials::run(trial, &setup))?;
        println!("{}", serde_json::to_string(&figures.with_peak_memory())?);
        return Ok(());
    }

    if let Some(runner) = &arguments.peers {
        ensure!(runner.exists(), "there is no runner of peers at {runner:?}; name workloads before --peers");
    }
    let chosen = choose(&arguments)?;
    let results = runner::run(&chosen, &arguments)?;
    if let Some(path) = &arguments.chart {
        std::fs::write(path, chart::draw(&results))
            .with_context(|| format!("cannot write the chart to {path:?}"))?;
    }
    println!(
        "{}",
        if arguments.json {
            report::json(&chosen, &results).to_string()
        } else {
            report::tables(&chosen, &results)
        }
    );
    Ok(())
}

fn choose(arguments: &Arguments) -> anyhow::Result<Vec<Workload>> {
    let filter = arguments.filter.as_deref().unwrap_or_default().to_lowercase();
    let words: Vec<_> = filter.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
    let mut chosen = workloads::all(arguments.peers.is_some(), arguments.postgres.is_some());
    if words.contains(&"console") {
        chosen.push(workloads::console());
    }
    if words.contains(&"soak") {
        chosen.push(workloads::soak(arguments.postgres.is_some()));
    }
    let names: Vec<_> = chosen.iter().map(|workload| workload.name).collect();
    for word in &words {
        let is_known = names.iter().any(|name| name.contains(word));
        ensure!(is_known, "no workload's name contains {word:?}; they are {}", names.join(", "));
    }
    chosen.retain(|workload| words.is_empty() || words.iter().any(|word| workload.name.contains(word)));
    Ok(chosen)
}
