//! Runs the trials in turn, each in a process of its own so that its memory is its own.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::Arguments;
use crate::figures::{Figures, Results};
use crate::workloads::{PEERS, Workload};

fn distinct<'a>(trials: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    trials.fold(Vec::new(), |mut seen, trial| {
        seen.extend((!seen.contains(&trial)).then_some(trial));
        seen
    })
}

pub fn run(workloads: &[Workload], arguments: &Arguments) -> anyhow::Result<Results> {
    let mut schedule = distinct(workloads.iter().flat_map(|workload| &workload.once));
    schedule.extend(
        distinct(workloads.iter().flat_map(|workload| &workload.repeated)).repeat(arguments.rounds as usize),
    );
    let progress = ProgressBar::new(schedule.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?);
    let (dir, mut results) = (tempfile::tempdir()?, Results::default());
    for (number, trial) in (1..).zip(&schedule) {
        progress.set_message(trial.to_string());
        if progress.is_hidden() {
            eprintln!("{number}/{} {trial}", schedule.len());
        }
        results.add(
            trial,
            measure(trial, dir.path(), arguments).with_context(|| format!("the trial {trial} failed"))?,
        );
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(results)
}

fn measure(trial: &str, dir: &Path, arguments: &Arguments) -> anyhow::Result<Figures> {
    let peer = PEERS
        .iter()
        .find_map(|&(peer, many, few)| Some((peer, trial.strip_prefix(peer)?.strip_prefix('-')?, many, few)));
    let mut command;
    if let (Some((peer, in_flight, many, few)), Some(runner)) = (peer, &arguments.peers) {
        command = Command::new("bash");
        command.arg(if runner.is_dir() { runner.join("run.sh") } else { runner.clone() });
        command.args([
            peer,
            &(if in_flight == "1" { few } else { many }).div_ceil(arguments.shrink).to_string(),
            in_flight,
        ]);
    } else {
        command = Command::new(std::env::current_exe()?);
        command.args(["--trial", trial, "--shrink", &arguments.shrink.to_string(), "--dir"]).arg(dir);
        command.args(arguments.postgres.iter().flat_map(|url| ["--postgres", url]));
    }
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let last_line = String::from_utf8(output.stdout)?.lines().last().unwrap_or_default().to_owned();
    let fields: serde_json::Map<_, _> = serde_json::from_str(&last_line)?;
    let numbers = fields.into_iter().filter(|(name, _)| name != "count" && name != "in_flight");
    Ok(Figures(numbers.filter_map(|(name, value)| Some((name, value.as_f64()?))).collect()))
}
