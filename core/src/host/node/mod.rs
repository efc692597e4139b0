//! A process's engine: what outlives every tenure, and the routing of each address to its tenure.

mod committer;
mod life;
mod link;
mod milestones;

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};

pub use self::life::start;
pub use self::link::{Link, Role};
use super::activation::{Input, Pending};
use super::behavior::{Call, ExpireKey, Factory, Question, Surroundings, unerase};
use super::shared::{Resources, Stage, Subscription, Topic};
use super::tenure::Tenure;
use crate::message::{EncodedMessage, Instruction};
use crate::scan::Damage;
use crate::store::{Reader, Store, StoreError};
use crate::{Address, Error, Kind, Limits, Timestamp};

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
        let closing = || StoreError::Unavailable {
            place: "the engine".to_owned(),
            detail: "it is shutting down, and takes no new calls".to_owned(),
        };
        self.resources.monitor.problem().or_else(|| is_closing.then(closing))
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

    /// Refuses a message that could never be delivered.
    pub fn check_message(&self, message: &EncodedMessage) -> Result<(), Error> {
        self.resources.surroundings.check_message(&self.resources.catalog, message)
    }

    /// Refuses an address whose name or id cannot be stored.
    pub fn check_address(&self, address: &Address) -> Result<(), Error> {
        address.kind().check()?;
        self.limits().check_id(address.id(), format_args!("the id of {}", address.kind()))
    }

    fn tenure(&self) -> Result<Arc<Tenure>, Error> {
        self.tenure.read().clone().ok_or(Error::Standby)
    }

    /// The tenure that runs `address`. A node has one at a time, which runs every address.
    pub fn tenure_of(&self, _address: &Address) -> Result<Arc<Tenure>, Error> {
        self.tenure()
    }

    /// Fails unless a call from the present task is taken.
    fn admit(&self) -> Result<(), Error> {
        self.tenure.read().as_ref().map_or(Err(Error::Standby), |tenure| tenure.term.admit())
    }

    /// Whether the node is active, and has not begun to shut down.
    pub fn is_serving(&self) -> bool {
        self.tenure().is_ok_and(|tenure| tenure.term.stage() == Stage::Serving)
    }

    /// Runs `work`, unless the node stops serving first.
    pub async fn while_serving<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.tenure()?.while_serving(work).await
    }

    /// Begins to listen for a commit that concerns one of `topics`.
    pub(crate) fn subscribe(&self, topics: Vec<Topic>) -> Result<Subscription, Error> {
        Ok(Subscription::new(self.tenure()?.term.clone(), topics))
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
        self.exchange(address, Input::Call(Box::new(call)), once).await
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
        self.enqueue(address, Pending::of_caller(Input::Call(Box::new(call)), None, None)).await
    }

    /// The answer to `question`, as of the calls that were made before it.
    pub async fn ask<Q: Question>(&self, address: &Address, question: Q) -> Result<Q::Reply, Error> {
        self.check_address(address)?;
        self.exchange(address, Input::Question(Box::new(question)), None).await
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
        let (responder, response) = oneshot::channel();
        self.enqueue(address, Pending::of_caller(input, once, Some(responder))).await?;
        // The activation was torn down, perhaps in the middle of its commit.
        let reply = response.await.unwrap_or(Err(Error::OutcomeUnknown(StoreError::Closed)))?;
        unerase(reply, address)
    }

    async fn enqueue(&self, address: &Address, call: Pending) -> Result<(), Error> {
        self.tenure_of(address)?.enqueue(address, call).await
    }
}

crate::opaque_debug!(Node);
