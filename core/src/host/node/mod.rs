//! A process's engine: what outlives every tenure, and all that handles ask of it.

mod committer;
mod enrolment;
mod life;
mod link;
mod milestones;

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Notify;

pub use self::life::start;
pub use self::link::{Link, Role};
use super::activation::Input;
use super::behavior::{Barrier, Call, Company, ExpireKey, Factory, Question, Surroundings, headed, unerase};
use super::shared::{Resources, Stage, Subscription, Topic};
use super::tenure::{Awaits, Tenure};
use crate::message::{EncodedMessage, Instruction};
use crate::scan::Damage;
use crate::store::{NodeInfo, NodePhase, Reader, Store, StoreError};
use crate::{Address, Error, Headers, Kind, Limits, Payload, Timestamp};

/// A process's engine. Handles reach every address through it.
pub struct Node {
    resources: Arc<Resources>,
    /// The latest tenure, which may have ended.
    tenure: RwLock<Option<Arc<Tenure>>>,
    /// Not a `watch`, which wakes its receivers in a random order that no seed repeats.
    committed: Notify,
}

impl Node {
    /// The store, to read. A read that fails counts against the node's health.
    pub fn reader(&self) -> &dyn Reader {
        self.resources.reader()
    }

    /// [`reader`](Self::reader), to keep.
    pub fn shared_reader(&self) -> Arc<dyn Reader> {
        self.resources.monitor.clone()
    }

    /// The store, to freeze or compact.
    pub fn store(&self) -> &dyn Store {
        &*self.resources.monitor.store
    }

    /// The clock, randomness and the limits.
    pub fn surroundings(&self) -> &Surroundings {
        &self.resources.surroundings
    }

    /// The limits.
    pub fn limits(&self) -> &Limits {
        &self.resources.surroundings.limits
    }

    /// Why calls, timers or messages are not being served, if they should be and are not.
    pub fn problem(&self) -> Option<StoreError> {
        let is_closing = self
            .tenure()
            .is_ok_and(|tenure| matches!(tenure.term.stage(), Stage::Closing | Stage::GraceOver));
        let unavailable = |place: &str, detail: &str| StoreError::Unavailable {
            place: place.to_owned(),
            detail: detail.to_owned(),
        };
        let closing = || unavailable("the engine", "it is shutting down, and takes no new calls");
        let deserted =
            || unavailable("the cluster", "it has only clients, and no node that serves; start one");
        let nodes = self.nodes();
        let is_deserted = !nodes.is_empty()
            && nodes.iter().all(|node| node.phase == NodePhase::Client || node.lease_left.is_zero());
        self.resources
            .monitor
            .problem()
            .or_else(|| is_closing.then(closing))
            .or_else(|| is_deserted.then(deserted))
    }

    /// The damaged rows that this tenure has passed over.
    pub fn damaged(&self) -> Vec<String> {
        self.resources.monitor.damaged()
    }

    /// Lists damage that a background read has passed over in `place`.
    pub fn note_damage(&self, place: impl Display, damage: Damage) {
        self.resources.monitor.note_damage(place, damage);
    }

    /// The registered factory of `kind`, as its own type.
    pub fn factory<F: Factory>(&self, kind: &Kind) -> Result<&F, Error> {
        let factory = self.resources.catalog.registered(kind).ok_or_else(|| Error::not_registered(kind))?;
        (&**factory as &dyn Any).downcast_ref().ok_or_else(|| Error::not_registered(kind))
    }

    /// Fails unless `kind` is registered with such a factory. A client leaves that to the node that runs it.
    pub fn check_registered<F: Factory>(&self, kind: &Kind) -> Result<(), Error> {
        if self.surroundings().is_client() { Ok(()) } else { self.factory::<F>(kind).map(drop) }
    }

    /// The [state](Factory::replay_state) of the entity at `address`, by this build's code.
    pub async fn replay_state(&self, address: &Address) -> Result<(u64, Payload), Error> {
        let factory = self.resources.catalog.registered(address.kind());
        factory
            .ok_or_else(|| Error::not_registered(address.kind()))?
            .replay_state(self.reader(), address)
            .await
    }

    /// Refuses a message that could never be delivered.
    pub fn check_message(&self, message: &EncodedMessage) -> Result<(), Error> {
        self.resources.surroundings.check_message(&self.resources.catalog, message)
    }

    /// Refuses an address whose name or id cannot be stored.
    pub fn check_address(&self, address: &Address) -> Result<(), Error> {
        address.kind().check()?;
        self.limits().check_id(address.id(), format_args!("the id of {}", address.kind()))
    }

    /// The latest tenure.
    pub fn tenure(&self) -> Result<Arc<Tenure>, Error> {
        self.tenure.read().clone().ok_or(Error::Standby)
    }

    /// The node's cluster, if it has joined one.
    pub fn company(&self) -> Option<Arc<Company>> {
        self.tenure.read().as_ref()?.term.company.clone()
    }

    /// The nodes of its cluster, as it last saw them.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let tenure = self.tenure().ok().filter(|tenure| tenure.term.stage() < Stage::Ended);
        tenure.map(|tenure| tenure.nodes.lock().clone()).unwrap_or_default()
    }

    /// Fails unless a call from the present task is taken.
    fn admit(&self) -> Result<(), Error> {
        self.tenure.read().as_ref().map_or(Err(Error::Standby), |tenure| tenure.term.admit())
    }

    /// Whether the node runs `address`, and has not begun to shut down or to move it.
    pub fn runs(&self, address: &Address) -> bool {
        self.tenure().is_ok_and(|tenure| tenure.runs(address))
    }

    /// Runs `work`, unless the node stops serving first.
    pub async fn while_serving<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.tenure()?.while_serving(work).await
    }

    /// Begins to listen for a commit that concerns one of `topics`.
    pub(crate) fn subscribe(&self, topics: Vec<Topic>) -> Result<Subscription, Error> {
        let tenure = self.tenure()?;
        let subscription = Subscription::new(tenure.term.clone(), topics);
        if let Some(peers) = &tenure.peers {
            peers.follow(&subscription.topics);
        }
        Ok(subscription)
    }

    /// Ends at the first write to the stream of `address` after this call, or perhaps sooner.
    pub fn next_write(
        &self,
        address: &Address,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        let subscription = self.subscribe(vec![Topic::Stream(address.clone())])?;
        Ok(async { subscription.wait().await.map(drop) })
    }

    /// Ends at the first commit after this call, even if it is awaited later.
    pub fn next_commit(&self) -> impl Future<Output = ()> {
        self.committed.notified()
    }

    /// Puts `call` in the mailbox of `address`, waiting for room, and returns its reply after the
    /// commit that handles it. Of calls that share a `once` key, the behaviour acts on the first.
    pub async fn call<C: Call>(
        &self,
        address: &Address,
        call: C,
        once: Option<String>,
    ) -> Result<C::Reply, Error> {
        self.check_address(address)?;
        if let Some(key) = &once {
            self.limits().check_id(key, format_args!("the key of a call to {}", address.kind()))?;
        }
        self.exchange(address, from_caller(call)?, once).await
    }

    /// Like [`call`](Self::call), to an address from the store, which today's limits may not allow.
    pub async fn call_stored<C: Call>(&self, address: &Address, call: C) -> Result<C::Reply, Error> {
        self.exchange(address, Input::Call(Box::new(call)), None).await
    }

    /// Whether this build can make the behaviours of `kind`.
    pub(crate) fn can_run(&self, kind: &Kind) -> bool {
        self.resources.catalog.factory(kind).is_some()
    }

    /// Has `owner` delete a `once` key, if that is still the one which was `written` then.
    pub(crate) async fn expire_key(
        &self,
        owner: Address,
        key: String,
        written: Option<Timestamp>,
    ) -> Result<(), Error> {
        self.exchange(&owner, Input::Call(Box::new(ExpireKey { key: key.clone(), written })), Some(key)).await
    }

    /// Like [`call`](Self::call), but returns as soon as the call is in the mailbox.
    pub async fn tell(&self, address: &Address, call: impl Call) -> Result<(), Error> {
        self.check_address(address)?;
        self.tenure()?.exchange(address, from_caller(call)?, None, Awaits::Room).await.map(drop)
    }

    /// The answer to `question`, as of the calls that were made before it.
    pub async fn ask<Q: Question>(&self, address: &Address, question: Q) -> Result<Q::Reply, Error> {
        self.check_address(address)?;
        self.exchange(address, Input::Question(Box::new(question)), None).await
    }

    /// Like [`call_stored`](Self::call_stored), for one that cannot travel. It comes back if another node runs `address`.
    pub async fn call_here<C: Call>(&self, address: &Address, call: C) -> Result<Here<C::Reply, C>, Error> {
        self.offer(address, Input::Call(Box::new(call))).await
    }

    /// Like [`call_here`](Self::call_here), for a question.
    pub(crate) async fn ask_here<Q: Question>(
        &self,
        address: &Address,
        question: Q,
    ) -> Result<Here<Q::Reply, Q>, Error> {
        self.offer(address, Input::Question(Box::new(question))).await
    }

    async fn offer<T: 'static, C: 'static>(
        &self,
        address: &Address,
        input: Input,
    ) -> Result<Here<T, C>, Error> {
        let tenure = self.tenure()?;
        let unsent: Box<dyn Any + Send> = match tenure.offer(address, input, None, Awaits::Reply).await {
            Ok(reply) => return unerase(reply?, address).map(Here::Done),
            Err(Input::Call(call)) if tenure.peers.is_some() => call,
            Err(Input::Question(question)) if tenure.peers.is_some() => question,
            Err(_) => return Err(tenure.term.refusal()),
        };
        unerase(unsent, address).map(Here::Elsewhere)
    }

    /// Ends once the calls to `address` that were made before it are on disk.
    pub(crate) async fn catch_up(&self, address: &Address) -> Result<(), Error> {
        self.exchange(address, Input::Question(Box::new(Barrier)), None).await
    }

    /// In a cluster: the answer of [`Factory::attend`] to `wish`, on whichever node runs `address`.
    pub async fn wait_at(&self, address: &Address, wish: Vec<u8>) -> Result<Vec<u8>, Error> {
        self.tenure()?.wait_at(address, wish).await
    }

    /// Has an operator's instruction carried out and recorded.
    pub async fn instruction(&self, address: &Address, instruction: Instruction) -> Result<(), Error> {
        self.instruction_with_report(address, instruction, None).await.map(drop)
    }

    /// Like [`instruction`](Self::instruction), with a key as a [`call`](Self::call) has, and with what the
    /// behaviour reports.
    pub async fn instruction_with_report(
        &self,
        address: &Address,
        instruction: Instruction,
        once: Option<String>,
    ) -> Result<Vec<u8>, Error> {
        self.check_address(address)?;
        self.exchange(address, Input::Instruction(Box::new(instruction)), once).await
    }

    async fn exchange<T: 'static>(
        &self,
        address: &Address,
        input: Input,
        once: Option<String>,
    ) -> Result<T, Error> {
        unerase(self.tenure()?.exchange(address, input, once, Awaits::Reply).await?, address)
    }
}

fn from_caller(call: impl Call) -> Result<Input, Error> {
    Ok(Input::Call(headed(Headers::of_this_call()?, Box::new(call))))
}

/// What came of a call that can only be made on the node that runs its address.
#[derive(Debug)]
pub enum Here<T, C> {
    /// Its reply.
    Done(T),
    /// The call itself, of which nothing was done.
    Elsewhere(C),
}

crate::opaque_debug!(Node);
