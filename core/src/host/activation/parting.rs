//! How an activation leaves a node whose shard moves, and what it leaves behind.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::pending::Input;
use super::tasks::Tasks;
use super::{Activation, Live};
use crate::host::behavior::Parting;
use crate::host::shared::{Holding, Stage, Term};
use crate::{Address, panic};

/// Where activations put what they leave behind.
pub(in crate::host) type Estate = UnboundedSender<LeftBehind>;

/// What must follow an address to its next owner: the results of its tasks, and commands that nobody awaits.
pub(in crate::host) struct LeftBehind {
    pub(in crate::host) address: Address,
    ready: VecDeque<(Input, Option<String>)>,
    tasks: Tasks,
    parting: Parting,
    /// These keep its shard's epoch lingering, and a shutdown waiting.
    _tokens: [TaskTrackerToken; 2],
}

impl LeftBehind {
    /// Has `deliver` take each input there, as it comes. Tasks are cut off when the grace period is over.
    pub(in crate::host) async fn settle<F: Future<Output = ()>>(
        mut self,
        term: &Term,
        deliver: impl Fn(Input, Option<String>) -> F,
    ) {
        let Parting { escorts, if_cut_off } = std::mem::take(&mut self.parting);
        let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        let mut tasks = std::mem::take(&mut self.tasks);
        let run = async move {
            let until_ended = async {
                while !tasks.is_empty() {
                    let _ = arrived.send(tasks.next().await);
                }
            };
            let escorted = async {
                tokio::select! {
                    biased;
                    () = until_ended => {}
                    () = async { join_all(escorts).await; std::future::pending().await } => {}
                }
            };
            if term.before(Stage::GraceOver, escorted).await.is_err() {
                let last = Vec::from_iter(tasks.finished());
                drop(tasks);
                last.into_iter().chain(if_cut_off).for_each(|call| drop(arrived.send(Some(call))));
            }
        };
        let ready = std::mem::take(&mut self.ready);
        let deliver_all = async {
            for (input, once) in ready {
                deliver(input, once).await;
            }
            // Together, so that a run with many attempts takes their results in few commits.
            let mut results = Vec::new();
            while arrivals.recv_many(&mut results, usize::MAX).await > 0 {
                join_all(results.drain(..).flatten().map(|result| deliver(Input::Call(result), None))).await;
            }
        };
        tokio::join!(biased; run, deliver_all);
    }
}

impl Activation {
    /// Once it is out of the registry: hands each stashed call back to its caller, and leaves the rest behind.
    pub(super) fn part(&mut self, live: Option<&mut Live>) {
        let (mut parting, mut stash) = (Parting::default(), VecDeque::new());
        if let Some(live) = live {
            stash = std::mem::take(&mut live.stash);
            if let Ok(behavior) = &mut live.behavior {
                if behavior.holds_up_move() {
                    self.tasks = Tasks::default();
                }
                if let Err(message) = panic::catch(|| behavior.part(&mut parting)) {
                    tracing::error!(address = %self.address, message, "preparing its move panicked");
                }
            }
        }
        let undecided = stash.into_iter().chain(self.queue.drain(..));
        let ready = VecDeque::from_iter(undecided.filter_map(|pending| pending.hand_back()));
        if !ready.is_empty() || !self.tasks.is_empty() {
            let _tokens = tokens(&self.registry.term, &self.holding);
            let (address, tasks) = (self.address.clone(), std::mem::take(&mut self.tasks));
            let _ = self.registry.estate.send(LeftBehind { address, ready, tasks, parting, _tokens });
        }
    }

    /// Leaves with no state, since its recovery keeps failing and must not hold up the whole shard.
    pub(super) fn part_unrecovered(&mut self) -> bool {
        self.mailbox.lock().wake = None;
        let has_left = !self.owes_result && self.registry.retire(&self.address);
        if has_left {
            self.part(None);
        }
        has_left
    }
}

fn tokens(term: &Term, holding: &Arc<Holding>) -> [TaskTrackerToken; 2] {
    [term.activations.token(), holding.left_behind.token()]
}
