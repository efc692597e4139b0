//! Small charts of what runs have done lately.

use std::time::Duration;

use indicatif::HumanCount;
use redrive::internal::saga::{Stretch, Trend};

use super::{Sheet, Tone};
use crate::text;

pub struct Chart {
    pub title: &'static str,
    pub summary: String,
    pub tone: Tone,
    /// Each one's height, from 0 to 1, and its value in words. The earliest is first.
    pub bars: Vec<(f64, String)>,
}

impl Chart {
    fn new(title: &'static str, tone: Tone, summary: String, mut bars: Vec<(f64, String)>) -> Self {
        let highest = bars.iter().map(|(value, _)| *value).fold(f64::MIN_POSITIVE, f64::max);
        bars.iter_mut().for_each(|(value, _)| *value /= highest);
        Self { title, summary, tone, bars }
    }
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> Option<Duration> {
    times.sort_unstable();
    times.get(times.len() * percent / 100).copied()
}

fn step_times(trend: &Trend) -> Chart {
    let all = Vec::from_iter(trend.stretches.iter().flat_map(|stretch| stretch.step_times.clone()));
    let summary = percentile(all, 95).map_or("none".to_owned(), text::roughly);
    let bar = |stretch: &Stretch| {
        percentile(stretch.step_times.clone(), 95)
            .map(|slow| (slow.as_secs_f64(), text::roughly(slow)))
            .unwrap_or_default()
    };
    Chart::new("Step time, p95", Tone::Warning, summary, trend.stretches.iter().map(bar).collect())
}

pub(super) fn fill(sheet: &mut Sheet, trend: &Trend) {
    let counted = |title, tone, of: fn(&Stretch) -> u64| {
        let bars = trend.stretches.iter().map(of).map(|count| (count as f64, HumanCount(count).to_string()));
        Chart::new(title, tone, HumanCount(trend.stretches.iter().map(of).sum()).to_string(), bars.collect())
    };
    let charts = vec![
        counted("Runs begun", Tone::Busy, |stretch| stretch.begun),
        counted("Runs ended", Tone::Good, |stretch| stretch.ended),
        counted("Failed attempts", Tone::Bad, |stretch| stretch.failures),
        step_times(trend),
    ];
    if charts.iter().flat_map(|chart| &chart.bars).any(|(height, _)| *height > 0.0) {
        (sheet.charts_title, sheet.charts) = (format!("The last {}", text::roughly(trend.span)), charts);
    }
}
