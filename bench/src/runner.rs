//! Runs the trials in turn, each in a process of its own so that its memory is its own.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::Arguments;
use crate::earlier::Earlier;
use crate::figures::{Figures, Results};
use crate::trials::NO_SUCH_TRIAL;
use crate::workloads::{Peer, Workload, peer_of};

/// One run of a trial.
#[derive(Clone, Copy)]
enum Turn<'a> {
    Current { trial: &'a str },
    Earlier { trial: &'a str, earlier: &'a Earlier },
}

impl Turn<'_> {
    fn name(self) -> String {
        match self {
            Self::Current { trial } => trial.to_owned(),
            Self::Earlier { trial, earlier } => format!("{trial}@{}", earlier.commit),
        }
    }
}

pub fn run(workloads: &[Workload], arguments: &Arguments) -> Result<Results> {
    let earlier = arguments.against.as_deref().map(Earlier::build).transpose()?;
    let schedule = schedule(workloads, earlier.as_ref(), arguments.rounds);
    let progress = ProgressBar::new(schedule.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?);
    // The two commits may write different formats, so they share no stores.
    let (stores, earlier_stores) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut results = Results::default();
    for (number, &turn) in (1..).zip(&schedule) {
        let name = turn.name();
        progress.set_message(name.clone());
        if progress.is_hidden() {
            eprintln!("{number}/{} {name}", schedule.len());
        }
        let command = match turn {
            Turn::Current { trial } => match peer_of(trial).zip(arguments.peers.as_deref()) {
                Some(((peer, in_flight), runner)) => peer_command(runner, peer, in_flight, arguments),
                None => trial_command(&std::env::current_exe()?, trial, stores.path(), arguments),
            },
            Turn::Earlier { trial, earlier } => {
                trial_command(&earlier.program, trial, earlier_stores.path(), arguments)
            }
        };
        match (measure(command), turn) {
            (Err(error), Turn::Earlier { .. }) if error.to_string().contains(NO_SUCH_TRIAL) => {
                results.add_unmeasured(&name);
            }
            (figures, _) => results.add(&name, figures.with_context(|| format!("the trial {name} failed"))?),
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(results)
}

/// The earlier commit takes its turn at a trial straight after the current one.
fn schedule<'a>(workloads: &'a [Workload], earlier: Option<&'a Earlier>, rounds: u32) -> Vec<Turn<'a>> {
    let turns = |trial: &'a str| {
        let compared = earlier.filter(|_| workloads.iter().any(|workload| workload.compares(trial)));
        [Some(Turn::Current { trial }), compared.map(|earlier| Turn::Earlier { trial, earlier })]
    };
    let once = distinct(workloads.iter().flat_map(|workload| &workload.once));
    let repeated = distinct(workloads.iter().flat_map(|workload| &workload.repeated));
    once.into_iter().chain(repeated.repeat(rounds as usize)).flat_map(turns).flatten().collect()
}

fn distinct<'a>(trials: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for trial in trials.map(String::as_str) {
        if !seen.contains(&trial) {
            seen.push(trial);
        }
    }
    seen
}

fn peer_command(runner: &Path, peer: &Peer, in_flight: &str, arguments: &Arguments) -> Command {
    let count = if in_flight == "1" { peer.count_alone } else { peer.count_in_flight };
    let mut command = Command::new("bash");
    command.arg(if runner.is_dir() { runner.join("run.sh") } else { runner.to_owned() });
    command.args([peer.name, &count.div_ceil(arguments.shrink).to_string(), in_flight]);
    if let Some(url) = &arguments.postgres {
        command.env("PEERS_POSTGRES", url);
    }
    command
}

fn trial_command(program: &Path, trial: &str, stores: &Path, arguments: &Arguments) -> Command {
    let mut command = Command::new(program);
    command.args(["--trial", trial, "--shrink", &arguments.shrink.to_string(), "--dir"]).arg(stores);
    if let Some(url) = &arguments.postgres {
        command.args(["--postgres", url]);
    }
    command
}

fn measure(mut command: Command) -> Result<Figures> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let last_line = String::from_utf8(output.stdout)?.lines().last().unwrap_or_default().to_owned();
    let fields: serde_json::Map<_, _> = serde_json::from_str(&last_line)?;
    let numbers = fields.into_iter().filter(|(name, _)| name != "count" && name != "in_flight");
    Ok(Figures(numbers.filter_map(|(name, value)| Some((name, value.as_f64()?))).collect()))
}
