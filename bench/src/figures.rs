//! What one run of a trial measured, and the medians of several.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Named numbers. Each name ends in its unit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures(pub BTreeMap<String, f64>);

impl Figures {
    pub fn with(mut self, name: &str, value: f64) -> Self {
        self.0.insert(name.to_owned(), value);
        self
    }

    pub fn with_time(self, name: &str, time: Duration) -> Self {
        self.with(name, time.as_secs_f64() * 1e3)
    }

    pub fn with_rate(self, count: u64, time: Duration) -> Self {
        self.with("per_second", count as f64 / time.as_secs_f64())
    }

    pub fn with_latencies(self, latencies: impl IntoIterator<Item = Duration>) -> Self {
        let mut histogram = Histogram::<u64>::new(3).expect("3 digits are allowed");
        latencies.into_iter().for_each(|latency| histogram += latency.as_nanos() as u64);
        let at = |quantile| Duration::from_nanos(histogram.value_at_quantile(quantile));
        self.with_time("p50_ms", at(0.5)).with_time("p99_ms", at(0.99))
    }

    /// Adds the processor time for each of `count` things, since [`cpu_time`] gave `before`.
    pub fn with_cpu_since(self, before: Option<Duration>, count: u64) -> Self {
        match cpu_time().zip(before) {
            Some((after, before)) => {
                self.with("cpu_each_us", (after - before).as_micros() as f64 / count as f64)
            }
            None => self,
        }
    }

    /// Adds the processor time for each of a run's `steps`, if that for each run is known.
    pub fn with_cpu_per_step(self, steps: u32) -> Self {
        match self.0.get("cpu_each_us").copied() {
            Some(each) => self.with("cpu_per_step_us", each / f64::from(steps)),
            None => self,
        }
    }

    /// Adds the process's peak resident memory, where the system tells it.
    pub fn with_peak_memory(self) -> Self {
        match memory_mb("VmHWM:") {
            Some(peak) => self.with("peak_mb", peak),
            None => self,
        }
    }
}

/// One of the measures of the process's memory, where the system tells it.
pub fn memory_mb(measure: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(measure)?.split_whitespace().next())?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// The processor time that all the process's threads have had, where the system tells it.
pub fn cpu_time() -> Option<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let (_, after_name) = stat.rsplit_once(')')?;
    // The time in user code and that in the kernel, each in hundredths of a second.
    let ticks = after_name.split_whitespace().skip(11).take(2).map(|field| field.parse::<u64>().ok());
    Some(Duration::from_millis(10 * ticks.sum::<Option<u64>>()?))
}

/// Every run of every trial, in the order of their first runs.
#[derive(Debug, Default)]
pub struct Results(pub Vec<(String, Vec<Figures>)>);

impl Results {
    pub fn add(&mut self, trial: &str, figures: Figures) {
        match self.0.iter_mut().find(|(name, _)| name == trial) {
            Some((_, runs)) => runs.push(figures),
            None => self.0.push((trial.to_owned(), vec![figures])),
        }
    }

    /// Lists a trial that could not be run, with no runs.
    pub fn add_unmeasured(&mut self, trial: &str) {
        if !self.0.iter().any(|(name, _)| name == trial) {
            self.0.push((trial.to_owned(), Vec::new()));
        }
    }

    /// The lowest, the median and the highest.
    pub fn spread(&self, trial: &str, figure: &str) -> Option<[f64; 3]> {
        let (_, runs) = self.0.iter().find(|(name, _)| name == trial)?;
        let mut values: Vec<f64> = runs.iter().filter_map(|run| run.0.get(figure).copied()).collect();
        values.sort_by(f64::total_cmp);
        let (lowest, highest) = (*values.first()?, *values.last()?);
        Some([lowest, values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), highest])
    }

    pub fn median(&self, trial: &str, figure: &str) -> Option<f64> {
        self.spread(trial, figure).map(|[_, median, _]| median)
    }
}
