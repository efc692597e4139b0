//! The results as Markdown tables, or as JSON.

use comfy_table::Table;
use serde_json::{Value, json};

use crate::figures::{Figures, Results};
use crate::workloads::{Bound, Workload};

const COLUMNS: [&str; 6] = ["per_second", "p50_ms", "p99_ms", "commits_each", "peak_mb", "file_mb"];

/// About three significant digits.
pub fn number(value: f64) -> String {
    let decimals = 2 - value.abs().max(0.1).log10().floor() as i32;
    let rounded = (value * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals);
    format!("{rounded:.*}", decimals.max(0) as usize)
}

fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header);
    table
}

fn figure_names(runs: &[Figures]) -> impl Iterator<Item = &String> {
    runs.iter().take(1).flat_map(|first| first.0.keys())
}

pub fn tables(workloads: &[Workload], results: &Results) -> String {
    let mut trials = table(&[
        "Trial",
        "Per second (range)",
        "p50 ms",
        "p99 ms",
        "Commits each",
        "Peak MB",
        "File MB",
        "Other",
    ]);
    for (trial, runs) in &results.0 {
        let cells = COLUMNS.map(|figure| match results.spread(trial, figure) {
            Some([low, median, high]) if figure == "per_second" && runs.len() > 1 => {
                format!("{} ({}-{})", number(median), number(low), number(high))
            }
            spread => spread.map(|[_, median, _]| number(median)).unwrap_or_default(),
        });
        let others = figure_names(runs).filter(|figure| !COLUMNS.contains(&figure.as_str()));
        let others: Vec<_> = others
            .filter_map(|figure| Some(format!("{figure} {}", number(results.median(trial, figure)?))))
            .collect();
        let others = if runs.is_empty() { "not measured".to_owned() } else { others.join(", ") };
        trials.add_row([trial.clone()].into_iter().chain(cells).chain([others]));
    }
    let mut targets = table(&["Workload", "Figure", "Target", "Measured", "Met"]);
    for workload in workloads {
        for target in &workload.targets {
            let bound = match target.bound {
                Bound::AtLeast(bound) => format!("{bound} or more"),
                Bound::AtMost(bound) => format!("{bound} or less"),
            };
            let measured = (target.measure)(results);
            let met = measured
                .map_or("not measured", |value| if target.bound.is_met_by(value) { "yes" } else { "NO" });
            targets.add_row([
                workload.name,
                target.what,
                &bound,
                &measured.map(number).unwrap_or_default(),
                met,
            ]);
        }
    }
    format!("{trials}\n\n{targets}")
}

pub fn json(workloads: &[Workload], results: &Results) -> Value {
    let trials = results.0.iter().map(|(trial, runs)| {
        let medians: serde_json::Map<_, _> =
            figure_names(runs).map(|figure| (figure.clone(), json!(results.median(trial, figure)))).collect();
        json!({ "trial": trial, "median": medians, "runs": runs })
    });
    let targets = workloads.iter().flat_map(|workload| {
        workload.targets.iter().map(|target| {
            let (name, bound) = match target.bound {
                Bound::AtLeast(bound) => ("at_least", bound),
                Bound::AtMost(bound) => ("at_most", bound),
            };
            let measured = (target.measure)(results);
            let met = measured.map(|value| target.bound.is_met_by(value));
            json!({ "workload": workload.name, "figure": target.what, name: bound, "measured": measured, "met": met })
        })
    });
    json!({ "trials": trials.collect::<Vec<_>>(), "targets": targets.collect::<Vec<_>>() })
}
