//! What an application has expire, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use redrive_core::expiry::{Actions, OnceKeys, chore};
use redrive_core::host::{Chore, Link};
use redrive_durable_state::{RecordKind, RecordSweep};

use crate::{Error, Kind};

/// How long each sort of thing is kept. What is not here is kept for ever.
#[derive(Default)]
pub(crate) struct Lifetimes {
    pub(crate) once_keys: Option<Duration>,
    pub(crate) actions: Option<Duration>,
    pub(crate) records: BTreeMap<Kind, Duration>,
}

impl Lifetimes {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let check = |setting: String, lifetime: Option<Duration>| match lifetime {
            Some(Duration::ZERO) => {
                Err(Error::invalid(setting, "zero would keep nothing; give more, or leave it out"))
            }
            _ => Ok(()),
        };
        check("`expire_once_keys_after`".to_owned(), self.once_keys)?;
        check("`expire_actions_after`".to_owned(), self.actions)?;
        self.records.iter().try_for_each(|(kind, lifetime)| {
            kind.check()?;
            check(format!("`expire_records_after` for {kind}"), Some(*lifetime))
        })
    }

    pub(crate) fn chores(&self, records: &RecordKind, link: &Link) -> Vec<Chore> {
        let mut chores = Vec::new();
        chores.extend(self.once_keys.map(|lifetime| chore(OnceKeys, lifetime, link.clone())));
        chores.extend(self.actions.map(|lifetime| chore(Actions, lifetime, link.clone())));
        for (kind, lifetime) in &self.records {
            let sweep = RecordSweep { kind: kind.clone(), records: records.clone() };
            chores.push(chore(sweep, *lifetime, link.clone()));
        }
        chores
    }
}
