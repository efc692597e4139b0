//! Calling one entity, and addressing a message to one.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::behavior::{Fold, Inspect, Outcome, Request};
use super::post::Post;
use super::{Entity, EntityKind};
use crate::host::{Here, Link, Node, replay};
use crate::message::{Action, Body, EncodedMessage, Instruction, Message};
use crate::snapshot::SnapshotSelection;
use crate::store::Reader;
use crate::{Address, Error, Limits, panic};

/// A way to call one entity. It is cheap to make, and does nothing until it is used.
///
/// # Cancellation
///
/// Dropping a call's future does not take back a command that has reached the mailbox.
pub struct EntityHandle<E> {
    link: Link,
    address: Address,
    entity: PhantomData<fn() -> E>,
}

impl<E: Entity> EntityHandle<E> {
    #[doc(hidden)]
    pub fn new(link: Link, address: Address) -> Self {
        Self { link, address, entity: PhantomData }
    }

    /// The entity's address.
    pub fn address(&self) -> &Address {
        &self.address
    }

    async fn node(&self) -> Result<Arc<Node>, Error> {
        let node = self.link.node().await?;
        node.check_registered::<EntityKind<E>>(self.address.kind())?;
        Ok(node)
    }

    /// Sends a command, and returns its reply or refusal once its events are on disk.
    pub async fn ask(&self, command: E::Command) -> Result<Result<E::Reply, E::Refusal>, Error> {
        self.request(command, None).await
    }

    /// Like [`ask`](Self::ask), but safe to repeat after [`Error::OutcomeUnknown`]: the answer is
    /// stored with the events, and every later call with this key gets it and changes nothing.
    /// Keys are kept until the entity is erased, or `Builder::expire_once_keys_after` has passed.
    pub async fn ask_once(
        &self,
        key: impl Into<String>,
        command: E::Command,
    ) -> Result<Result<E::Reply, E::Refusal>, Error> {
        self.request(command, Some(key.into())).await
    }

    async fn request(
        &self,
        command: E::Command,
        once: Option<String>,
    ) -> Result<Result<E::Reply, E::Refusal>, Error> {
        match self.node().await?.call(&self.address, Request::<E>::new(command, true), once).await? {
            Outcome::<E>::Reply(reply) => Ok(Ok(reply)),
            Outcome::Refusal(refusal) => Ok(Err(refusal)),
            Outcome::NoReply => Err(Error::NoReply { address: self.address.clone() }),
            Outcome::Unhandled => Err(Error::Unhandled { address: self.address.clone() }),
        }
    }

    /// Puts a command in the mailbox, waiting only for room. Nothing is stored yet, so a crash can
    /// lose it; a refusal or a failure is logged.
    pub async fn tell(&self, command: E::Command) -> Result<(), Error> {
        self.node().await?.tell(&self.address, Request::<E>::new(command, false)).await
    }

    /// Stores a command as a message, which is on disk when this returns and is then handled exactly once, also
    /// after a crash. Its reply goes nowhere, and a refusal is logged. If it fails, it is tried again like any message.
    pub async fn send(&self, command: E::Command) -> Result<(), Error> {
        let node = self.node().await?;
        let message =
            EntityTarget::<E>::new(self.address.id()).command(command).into_encoded(node.limits())?;
        node.call(&self.address, Post::<E>(message, PhantomData), None).await
    }

    /// What `look` makes of the state and its sequence number, as of the commands sent before.
    /// `look` must have no side effects: it may see events whose commit its result still waits for.
    ///
    /// If another node runs the entity, its state is rebuilt here from the store.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&E::State, u64) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let node = self.node().await?;
        node.check_address(&self.address)?;
        match node.ask_here(&self.address, Inspect::<E, _>(look, PhantomData)).await? {
            Here::Done(seen) => Ok(seen),
            Here::Elsewhere(Inspect(look, _)) => Box::pin(self.inspect_from_afar(&node, look)).await,
        }
    }

    async fn inspect_from_afar<T>(
        &self,
        node: &Node,
        look: impl FnOnce(&E::State, u64) -> T,
    ) -> Result<T, Error> {
        node.catch_up(&self.address).await?;
        let mut fold = self.fold(node);
        let sequence = match self.rebuild(node.reader(), &mut fold).await {
            // Its owner goes on meanwhile, and may have deleted what the replay was about to read.
            Err(Error::Recovery { .. }) => {
                fold = self.fold(node);
                self.rebuild(&*node.store().freeze().await?, &mut fold).await?
            }
            rebuilt => rebuilt?,
        };
        panic::catch(|| look(&fold.state, sequence))
            .map_err(|message| Error::panicked(&self.address, message))
    }

    fn fold(&self, node: &Node) -> Fold<E> {
        let registered = node.factory::<EntityKind<E>>(self.address.kind());
        Fold::new(registered.map_or_else(|_| Arc::new(E::options()), |kind| kind.options.clone()))
    }

    /// Returns the sequence number of the entity's last event.
    async fn rebuild(&self, store: &dyn Reader, fold: &mut Fold<E>) -> Result<u64, Error> {
        let Some(head) = store.head(&self.address).await? else { return Ok(0) };
        replay(store, &self.address, &head, fold).await?;
        Ok(head.sequence)
    }

    /// The state as of event `sequence`, rebuilt from the latest snapshot that `snapshots` allows.
    /// The live entity is not affected.
    pub async fn state_at(&self, sequence: u64, snapshots: SnapshotSelection) -> Result<E::State, Error> {
        let node = self.node().await?;
        node.check_address(&self.address)?;
        let mut fold = self.fold(&node);
        (fold.recovery.to_sequence, fold.recovery.snapshots) = (sequence, snapshots);
        self.rebuild(node.reader(), &mut fold).await?;
        Ok(fold.state)
    }

    /// Removes the entity's events, snapshots, timers and keys. Its state is empty again, and its
    /// numbering goes on. It works even if the entity cannot be recovered.
    pub async fn erase(&self) -> Result<(), Error> {
        let instruction = Instruction { action: Action::Erase, reason: None };
        self.link.node().await?.instruction(&self.address, instruction).await
    }
}

impl<E> Clone for EntityHandle<E> {
    fn clone(&self) -> Self {
        Self { link: self.link.clone(), address: self.address.clone(), entity: PhantomData }
    }
}

impl<E> fmt::Debug for EntityHandle<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntityHandle").field("address", &self.address).finish_non_exhaustive()
    }
}

/// An entity or a durable state, as the target of a message.
#[must_use]
pub struct EntityTarget<E> {
    id: String,
    entity: PhantomData<fn() -> E>,
}

impl<E: Entity> EntityTarget<E> {
    #[doc(hidden)]
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), entity: PhantomData }
    }

    /// The message that gives it `command`. Its reply goes nowhere, and a refusal is logged.
    pub fn command(self, command: E::Command) -> Message {
        let options = E::options();
        let encoded = options.commands.write(&command, &Limits::widest());
        Message::new(encoded.map(|encoded| {
            EncodedMessage::new(options.kind().address(&self.id), Body::Command(encoded.payload))
        }))
    }
}

crate::opaque_debug!(EntityTarget<E>);
