//! The signals that a run has received and not read.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Machine, Mode};
use crate::stored::journal::Received;

/// One value, with its number in the order of arrival.
pub(crate) type Numbered = (u64, Received);

/// By the signal's name.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Unread(BTreeMap<String, Values>);

#[derive(Default, Serialize, Deserialize)]
struct Values {
    unkeyed: VecDeque<Numbered>,
    by_key: BTreeMap<String, VecDeque<Numbered>>,
    /// How many values `by_key` holds.
    keyed: usize,
}

impl Unread {
    /// Puts a value in its place, which is last unless it was taken and is given back.
    pub(super) fn insert(&mut self, key: Option<&str>, value: Numbered) {
        let values = self.0.entry(value.1.signal.clone()).or_default();
        values.keyed = values.keyed.saturating_add(usize::from(key.is_some()));
        let queue = match key {
            Some(key) => values.by_key.entry(key.to_owned()).or_default(),
            None => &mut values.unkeyed,
        };
        queue.insert(queue.partition_point(|(number, _)| *number < value.0), value);
    }

    pub(crate) fn first(&self, signal: &str, key: Option<&str>) -> Option<&Numbered> {
        let values = self.0.get(signal)?;
        key.map_or(Some(&values.unkeyed), |key| values.by_key.get(key))?.front()
    }

    pub(super) fn take_first(&mut self, signal: &str, key: Option<&str>) -> Option<Numbered> {
        let values = self.0.get_mut(signal)?;
        let first = match key {
            None => values.unkeyed.pop_front()?,
            Some(key) => {
                let queue = values.by_key.get_mut(key)?;
                let first = queue.pop_front()?;
                if queue.is_empty() {
                    values.by_key.remove(key);
                }
                values.keyed = values.keyed.checked_sub(1)?;
                first
            }
        };
        if values.unkeyed.is_empty() && values.by_key.is_empty() {
            self.0.remove(signal);
        }
        Some(first)
    }

    /// How many values of `signal` have a key, or how many have none.
    pub(crate) fn count(&self, signal: &str, is_keyed: bool) -> usize {
        self.0.get(signal).map_or(0, |values| if is_keyed { values.keyed } else { values.unkeyed.len() })
    }

    /// Each signal that has values, and how many.
    pub(crate) fn counts(&self) -> Vec<(String, usize)> {
        let count = |values: &Values| values.unkeyed.len().saturating_add(values.keyed);
        self.0.iter().map(|(signal, values)| (signal.clone(), count(values))).collect()
    }

    /// Every value with its key, in the order of arrival.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = (Option<&str>, &Received)> {
        let mut all = Vec::new();
        for values in self.0.values() {
            all.extend(values.unkeyed.iter().map(|value| (None, value)));
            for (key, queue) in &values.by_key {
                all.extend(queue.iter().map(|value| (Some(key.as_str()), value)));
            }
        }
        all.sort_by_key(|(_, (number, _))| *number);
        all.into_iter().map(|(key, (_, received))| (key, received))
    }
}

impl Machine {
    /// The earliest unread signal that has an `on_signal`.
    pub(crate) fn next_to_fold(&self) -> Option<&Received> {
        let waiting = self.shape.handlers.iter().filter_map(|signal| self.unread.first(signal, None));
        let (_, first) = waiting.min_by_key(|(number, _)| *number)?;
        (self.mode == Mode::Forward).then_some(first)
    }
}
