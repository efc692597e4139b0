//! Gathering the runs that give the same answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use redrive::{Address, Kind};

use crate::{terminal, text};

/// An answer can name a run's own parent or child, so there could be as many answers as runs.
const MOST_GROUPS: usize = 1000;
const EXAMPLES: usize = 3;

#[derive(Default)]
struct Members {
    count: u64,
    examples: Vec<String>,
}

/// By type, and by the lines of the answer.
#[derive(Default)]
pub struct Groups(BTreeMap<(Kind, String, Vec<String>), Members>);

impl Groups {
    pub fn add(&mut self, run: &Address, verdict: String, effects: Vec<String>) {
        let members = self.0.entry((run.kind().clone(), verdict, effects)).or_default();
        members.count += 1;
        if members.examples.len() < EXAMPLES {
            members.examples.push(run.id().to_owned());
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_GROUPS
    }

    /// Prints the groups, the largest first, and forgets them.
    pub fn flush(&mut self) {
        let mut groups = Vec::from_iter(std::mem::take(&mut self.0));
        groups.sort_by_key(|(_, members)| Reverse(members.count));
        for ((kind, verdict, effects), Members { count, examples }) in groups {
            let more = if count > examples.len() as u64 { ", …" } else { "" };
            let (runs, examples) = (text::count(count, "run"), examples.join(", "));
            terminal::report(format_args!("{runs} of {} ({examples}{more}): {verdict}", kind.name()));
            effects.iter().for_each(terminal::report);
        }
    }
}
