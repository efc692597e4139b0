//! Counting what becomes of an action on many targets, and showing its progress.

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use crate::terminal;

pub enum Fate {
    Accepted,
    Needless,
    Refused,
}

pub struct Tally {
    accepted: u64,
    needless: u64,
    refused: u64,
    progress: ProgressBar,
}

impl Tally {
    pub fn new() -> Self {
        Self { accepted: 0, needless: 0, refused: 0, progress: terminal::progress("acting") }
    }

    pub fn count(&mut self, fate: Fate) {
        match fate {
            Fate::Accepted => self.accepted += 1,
            Fate::Needless => self.needless += 1,
            Fate::Refused => self.refused += 1,
        }
        self.progress.inc(1);
    }

    /// Keeps the progress out of the way of `print`.
    pub fn print(&self, print: impl FnOnce()) {
        self.progress.suspend(print);
    }

    /// `error`, with how far the action came.
    pub fn stopped(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        match self.progress.position() {
            0 => error.into(),
            count => error.into().context(format!("stopped after {count}")),
        }
    }

    /// Sums up, and fails if any target refused. `outcome` is what became of the others.
    pub fn end(self, outcome: &str) -> Result<()> {
        let Self { accepted, needless, refused, progress } = self;
        drop(progress);
        let total = accepted + needless + refused;
        let passed_over = if needless > 0 { format!("; {needless} needless") } else { String::new() };
        match (total, refused) {
            (0, _) => terminal::note("nothing matches"),
            (_, 0) => terminal::note(format_args!("{accepted} {outcome}{passed_over}")),
            _ => bail!("{refused} of {total} refused; {accepted} {outcome}{passed_over}"),
        }
        Ok(())
    }
}
