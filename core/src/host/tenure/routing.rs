//! Getting a call to the node that runs its address, and waiting out a move.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::Tenure;
use crate::host::activation::{HandedBack, Input, Pending};
use crate::host::behavior::{AnyReply, CarriedError, Replies};
use crate::host::peers::{Answer, Errand, Peers, Wish};
use crate::host::shared::{Stage, store_backoff};
use crate::store::StoreError;
use crate::{Address, Error, doubling};

/// How long a call waits for a node to take it.
const PATIENCE: Duration = Duration::from_mins(1);
/// A call that was turned away goes again when the roster changes, or after a pause between these.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Whether a caller waits for the reply, or only for room in the mailbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::host) enum Awaits {
    Reply,
    Room,
}

fn trouble(address: &Address, detail: impl Into<String>) -> StoreError {
    StoreError::Unavailable { place: format!("the node that runs {address}"), detail: detail.into() }
}

/// The call has been carried out, so no other error would be true.
pub(super) fn lost_reply(address: &Address, cause: &Error) -> Error {
    Error::OutcomeUnknown(trouble(address, format!("its reply could not be passed between nodes: {cause}")))
}

/// `None` for what cannot leave its node.
fn pack(input: &Input) -> Option<Result<(Wish, Replies), Error>> {
    let packed = match input {
        Input::Call(call) => call.pack()?,
        Input::Question(question) => question.pack()?,
        Input::Instruction(instruction) => {
            return Some(Ok((Wish::Instruction((**instruction).clone()), Replies::of::<Vec<u8>>())));
        }
        Input::Recovered | Input::Message(_) | Input::Timer { .. } | Input::TasksCutOff => return None,
    };
    Some(packed.map(|(parcel, replies)| (Wish::Parcel(parcel), replies)))
}

impl Tenure {
    /// Has `input` decided on, wherever `address` is run.
    pub(in crate::host) async fn exchange(
        &self,
        address: &Address,
        input: Input,
        once: Option<String>,
        awaits: Awaits,
    ) -> Result<AnyReply, Error> {
        match &self.peers {
            None => {
                self.offer(address, input, once, awaits).await.unwrap_or_else(|_| Err(self.term.refusal()))
            }
            Some(peers) => Box::pin(self.route(peers, address, input, once, awaits)).await,
        }
    }

    /// Has `input` decided on here, or gives it back.
    pub(in crate::host) async fn offer(
        &self,
        address: &Address,
        input: Input,
        once: Option<String>,
        awaits: Awaits,
    ) -> Result<Result<AnyReply, Error>, Input> {
        let (responder, response) = (awaits == Awaits::Reply).then(oneshot::channel).unzip();
        let call = Pending::of_caller(input, once, responder);
        if let Some(refused) = self.registry(address.kind()).enqueue(address, call).await {
            return Err(refused.into_input());
        }
        let Some(response) = response else { return Ok(Ok(Box::new(()))) };
        // The activation was torn down, perhaps in the middle of its commit.
        match response.await.unwrap_or(Err(Error::OutcomeUnknown(StoreError::Closed))) {
            Ok(reply) => {
                reply.downcast::<HandedBack>().map_or_else(|reply| Ok(Ok(reply)), |back| Err(back.0))
            }
            Err(error) => Ok(Err(error)),
        }
    }

    async fn route(
        &self,
        peers: &Peers,
        address: &Address,
        mut input: Input,
        once: Option<String>,
        awaits: Awaits,
    ) -> Result<AnyReply, Error> {
        self.term.admit()?;
        let _under_way = self.calls.token();
        // Among other builds it may have to be made again, for which its bytes are kept.
        if !peers.company.is_mixed() {
            match self.offer(address, input, once.clone(), awaits).await {
                Ok(result) => return result,
                Err(back) => input = back,
            }
        }
        let (content, replies) = pack(&input).ok_or_else(|| trouble(address, "it has moved"))??;
        drop(input);
        let (wants_reply, is_from_task) = (awaits == Awaits::Reply, self.term.is_in_own_task());
        let errand = Errand { address: address.clone(), once, content, wants_reply, is_from_task };
        let reply = self.run_errand(peers, &errand).await?;
        if wants_reply {
            (replies.unpack)(&reply).map_err(|cause| lost_reply(address, &cause))
        } else {
            Ok(Box::new(()))
        }
    }

    /// What the factory of `address` answers to `wish`, wherever that is run by then.
    pub(in crate::host) async fn wait_at(&self, address: &Address, wish: Vec<u8>) -> Result<Vec<u8>, Error> {
        let peers = self.peers.as_ref().ok_or(Error::Standby)?;
        let (content, is_from_task) = (Wish::Wait(wish), self.term.is_in_own_task());
        let errand =
            Errand { address: address.clone(), once: None, content, wants_reply: true, is_from_task };
        self.run_errand(peers, &errand).await
    }

    /// Gives what an address left behind in a move to its next owner.
    pub(super) async fn deliver(&self, address: &Address, input: Input, once: Option<String>) {
        let (Some(peers), Some(packed)) = (&self.peers, pack(&input)) else {
            return tracing::warn!(%address, "the result of its work is lost, since it cannot follow it to another node");
        };
        let delivered = async {
            let content = packed?.0;
            let mut errand =
                Errand { address: address.clone(), once, content, wants_reply: false, is_from_task: true };
            // Any other may be stashed there, and is not tried again whatever becomes of it.
            errand.wants_reply = errand.is_repeatable();
            let mut failures = 0_u32;
            loop {
                match self.run_errand(peers, &errand).await {
                    Err(error) if error.is_outage() && errand.is_repeatable() => {
                        failures = failures.saturating_add(1)
                    }
                    result => return result,
                }
                tokio::time::sleep(store_backoff(failures)).await;
            }
        };
        if let Err(error) = delivered.await {
            tracing::warn!(%address, %error, "a result or a command that followed it to another node failed");
        }
    }

    async fn run_errand(&self, peers: &Peers, errand: &Errand) -> Result<Vec<u8>, Error> {
        let (company, address) = (&peers.company, &errand.address);
        let mut turned_away = None;
        loop {
            let (changed, roster) = (company.next_change(), company.roster());
            let owner = roster.owner_of(address);
            let answer = match owner {
                None => Some(Answer::NotHere),
                Some(owner) if owner == company.member() => Some(self.serve(errand.clone()).await),
                Some(owner) => self.term.before(Stage::Ended, peers.send(owner, errand)).await.ok().flatten(),
            };
            let mut last_stage = self.last_stage_for(peers, errand);
            let pause = match answer {
                Some(Answer::Reply(reply)) => return Ok(reply),
                Some(Answer::Failed(CarriedError(error)))
                    if error.is_for_want_of_code()
                        && owner.is_some_and(|owner| roster.offers_other_code_than(owner)) =>
                {
                    tracing::warn!(%address, %error, "a call waits for a node of another build to run its address");
                    (turned_away, last_stage) = (None, last_stage.min(Stage::GraceOver));
                    Duration::MAX
                }
                Some(Answer::Failed(CarriedError(error))) => return Err(error),
                None if !errand.is_repeatable() => {
                    let name =
                        owner.and_then(|owner| roster.members.get(&owner)).map_or("", |member| &member.name);
                    let detail = format!("the node {name:?}, or this one, lost its lease during the call");
                    return Err(Error::OutcomeUnknown(trouble(address, detail)));
                }
                None | Some(Answer::NotHere) => {
                    let (since, times) = turned_away.get_or_insert((Instant::now(), 0_u32));
                    if since.elapsed() > PATIENCE && !errand.is_wait() {
                        let detail = format!("none has taken the call for {PATIENCE:?}; see `redrive nodes`");
                        return Err(trouble(address, detail).into());
                    }
                    *times = times.saturating_add(1);
                    doubling(FIRST_PAUSE, LONGEST_PAUSE, *times)
                }
            };
            self.term.before(last_stage, timeout(pause, changed)).await?.ok();
        }
    }

    /// The stage of this tenure at which an errand that no node has taken is given up.
    fn last_stage_for(&self, peers: &Peers, errand: &Errand) -> Stage {
        if errand.is_from_task && !errand.is_wait() {
            Stage::Ended
        } else if peers.company.roster().has_successor_to(peers.company.member()) {
            Stage::GraceOver
        } else {
            Stage::Closing
        }
    }
}
