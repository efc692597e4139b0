//! The async work that an activation has going, whose results come back as calls.

use std::future::pending;

use futures::FutureExt;
use tokio::task::{JoinError, JoinSet};

use crate::host::behavior::{AnyCall, AnyReply, Behavior, Task, Turn};
use crate::host::shared::Term;
use crate::{Error, panic};

/// Stands for the result of work that panicked. The state would wait for that result for ever, so
/// this spoils it, and the next one finds out what is still to do.
struct Panicked(String);

impl AnyCall for Panicked {
    fn decide(self: Box<Self>, _: &mut dyn Behavior, turn: &mut Turn<'_>) -> Result<AnyReply, Error> {
        turn.taint();
        Err(Error::panicked(turn.address(), self.0))
    }
}

fn result_of(joined: Result<Box<dyn AnyCall>, JoinError>) -> Box<dyn AnyCall> {
    joined.unwrap_or_else(|error| Box::new(Panicked(error.to_string())))
}

/// Dropping it drops the work. The set is made on first use, since most activations never need one.
#[derive(Default)]
pub(super) struct Tasks(Option<JoinSet<Box<dyn AnyCall>>>);

impl Tasks {
    pub(super) fn spawn_all(&mut self, tasks: Vec<Task>, term: &Term) {
        for task in tasks {
            self.0.get_or_insert_default().spawn(term.own(task));
        }
    }

    /// Like [`spawn_all`](Self::spawn_all), except that a lone task is first given one poll here,
    /// and its result returned if that is enough. A short step then needs no task of its own.
    pub(super) fn start_all(&mut self, mut tasks: Vec<Task>, term: &Term) -> Option<Box<dyn AnyCall>> {
        if let [task] = tasks.as_mut_slice()
            && self.is_empty()
        {
            match panic::catch(|| term.own(task).now_or_never()) {
                Ok(None) => {}
                Ok(Some(result)) => return Some(result),
                Err(message) => return Some(Box::new(Panicked(message))),
            }
        }
        self.spawn_all(tasks, term);
        None
    }

    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, JoinSet::len)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The result of the next task to end. With no tasks, it never ends.
    pub(super) async fn next(&mut self) -> Option<Box<dyn AnyCall>> {
        match &mut self.0 {
            Some(set) if !set.is_empty() => set.join_next().await.map(result_of),
            _ => pending().await,
        }
    }

    pub(super) fn finished(&mut self) -> impl Iterator<Item = Box<dyn AnyCall>> {
        std::iter::from_fn(|| self.0.as_mut()?.try_join_next()).map(result_of)
    }
}
