//! The async work that an activation has going, whose results come back as inputs.

use std::future::pending;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;

use super::Value;
use crate::panic;

pub(super) type Task = BoxFuture<'static, Value>;

/// The set is made on first use, since most activations never need one.
#[derive(Default)]
pub(super) struct Tasks(Option<JoinSet<Value>>);

impl Tasks {
    pub(super) fn spawn_all(&mut self, tasks: Vec<Task>) {
        for task in tasks {
            self.0.get_or_insert_default().spawn(task);
        }
    }

    /// Like [`spawn_all`](Self::spawn_all), except that a lone task is first given one poll here,
    /// and its result returned if that is enough. A short step then needs no task of its own.
    pub(super) fn start_all(&mut self, mut tasks: Vec<Task>) -> Option<Value> {
        if let [task] = tasks.as_mut_slice()
            && self.is_empty()
        {
            match panic::catch(|| task.now_or_never()) {
                Ok(None) => {}
                ended => return ended.ok().flatten(),
            }
        }
        self.spawn_all(tasks);
        None
    }

    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, JoinSet::len)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The result of the next task to end: `None` if it panicked. With no tasks, it never ends.
    pub(super) async fn next(&mut self) -> Option<Value> {
        match &mut self.0 {
            Some(set) if !set.is_empty() => set.join_next().await?.ok(),
            _ => pending().await,
        }
    }

    pub(super) fn finished(&mut self) -> impl Iterator<Item = Value> {
        std::iter::from_fn(|| self.0.as_mut()?.try_join_next()).flatten()
    }

    pub(super) fn abort(&mut self) {
        self.0 = None;
    }
}
