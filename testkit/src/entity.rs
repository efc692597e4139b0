//! One entity or durable state, alone, driven by a test.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redrive::internal::core::message::EncodedMessage;
use redrive::store::{Epoch, Store, StreamWrite, Write};
use redrive::{
    Engine, Entity, EntityHandle, EntityOptions, Error, MemoryStore, SnapshotSelection, Timestamp,
};

use crate::{Rig, Sent};

const ID: &str = "test";

/// What the sender of a command got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer<Reply, Refusal> {
    /// The command was accepted.
    Reply(Reply),
    /// It was refused.
    Refusal(Refusal),
    /// The entity chose `no_reply`, or there was no command.
    NoReply,
    /// The entity chose `unhandled`.
    Unhandled,
    /// The command is in the stash.
    Stashed,
}

/// What came of a command, of time passing, or of a restart.
#[non_exhaustive]
pub struct Decided<E: Entity> {
    /// The answer to the command.
    pub answer: Answer<E::Reply, E::Refusal>,
    /// The events that were stored. For a durable state, its latest change.
    pub events: Vec<E::Event>,
    /// The messages that were sent. They reach no target.
    pub sends: Vec<Sent>,
    /// The state afterwards, as a recovery builds it.
    pub state: E::State,
    /// Every timer that is set afterwards, in the order of their names: name, instant and command.
    pub timers: Vec<(String, Timestamp, E::Command)>,
}

/// One entity, with the id `test`, on an engine and a [`Rig`] of its own. To test a durable state,
/// wrap it in [`Latest`](redrive::Latest).
///
/// Each method fails with [`Error::Encode`] if an event or the state does not read back equal.
pub struct EntityTest<E> {
    rig: Rig,
    engine: Engine,
    sent: Arc<Mutex<Vec<Sent>>>,
    /// The number of the last event that the test has been shown.
    shown: u64,
    entity: EntityHandle<E>,
}

async fn open<E>(rig: &Rig, entity: E, sent: &Arc<Mutex<Vec<Sent>>>) -> Result<Engine, Error>
where
    E: Entity<Event: PartialEq, State: PartialEq>,
{
    let sent = sent.clone();
    let keep = Arc::new(move |message: &EncodedMessage| sent.lock().push(Sent(message.clone())));
    rig.open(Engine::builder().edited_entity(entity, EntityOptions::under_test).intercept(keep)).await
}

impl<E: Entity<Event: PartialEq, State: PartialEq>> EntityTest<E> {
    /// An entity to which nothing has happened.
    pub async fn new(entity: E) -> Result<Self, Error> {
        Self::given(entity, []).await
    }

    /// An entity whose store already holds `events`. It recovers from them when it is first used.
    pub async fn given(entity: E, events: impl IntoIterator<Item = E::Event>) -> Result<Self, Error> {
        let (options, memory) = (E::options().under_test(), MemoryStore::new());
        let events: Vec<_> =
            events.into_iter().map(|event| options.encode_event(&event)).collect::<Result<_, _>>()?;
        let (rig, sent, shown) = (Rig::on(memory.clone()), Arc::default(), events.len() as u64);
        if shown > 0 {
            let history = StreamWrite::append(options.kind().address(ID), 0, rig.clock().now(), events);
            let write = Write { stream: Some(history), rows: Vec::new() };
            memory.commit(Epoch::VISITOR, vec![write]).await?.into_iter().collect::<Result<(), _>>()?;
        }
        let engine = open(&rig, entity, &sent).await?;
        Ok(Self { entity: engine.entity(ID), rig, engine, sent, shown })
    }

    /// Its clock and its store.
    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// Gives it a command, and lets it go as far as it can with no time passing.
    pub async fn command(&mut self, command: E::Command) -> Result<Decided<E>, Error> {
        let inspect = async {
            self.entity.inspect(|_, _| ()).await?;
            self.rig.clock().settle().await;
            Ok::<_, Error>(())
        };
        // The inspection is behind the command in the mailbox, so it ends first only if that is stashed.
        let answer = tokio::select! {
            biased;
            answer = self.entity.ask(command) => Some(answer),
            seen = inspect => seen.map(|()| None)?,
        };
        let Some(answer) = answer else { return self.look(Answer::Stashed).await };
        self.look(match answer {
            Ok(Ok(reply)) => Answer::Reply(reply),
            Ok(Err(refusal)) => Answer::Refusal(refusal),
            Err(Error::NoReply { .. }) => Answer::NoReply,
            Err(Error::Unhandled { .. }) => Answer::Unhandled,
            Err(error) => return Err(error),
        })
        .await
    }

    /// Lets `duration` pass, so that timers fire.
    pub async fn advance(&mut self, duration: Duration) -> Result<Decided<E>, Error> {
        self.rig.clock().advance(duration).await;
        self.look(Answer::NoReply).await
    }

    /// Ends the engine as a crash would, and has `entity` recover from its store.
    pub async fn restart(&mut self, entity: E) -> Result<Decided<E>, Error> {
        self.rig.kill(&self.engine).await;
        self.engine = open(&self.rig, entity, &self.sent).await?;
        self.entity = self.engine.entity(ID);
        self.look(Answer::NoReply).await
    }

    async fn look(&mut self, answer: Answer<E::Reply, E::Refusal>) -> Result<Decided<E>, Error> {
        // The first call wakes it, and what its recovery starts needs time to settle.
        self.entity.inspect(|_, _| ()).await?;
        self.rig.clock().settle().await;
        let check = |state: &E::State, sequence| E::options().check_snapshot(state).map(|()| sequence);
        let last = self.entity.inspect(check).await??;
        let first = std::mem::replace(&mut self.shown, last) + 1;
        let events = self.engine.events::<E>().by_id(ID, first..=last).current().to_vec().await?;

        let (options, mut timers) = (E::options(), Vec::new());
        for timer in self.engine.admin().timers_of(self.entity.address()).await? {
            if let Some(command) = &timer.payload {
                timers.push((timer.name, timer.due, options.formats().0.read(command)?));
            }
        }
        Ok(Decided {
            answer,
            events: events.into_iter().map(|envelope| envelope.event).collect(),
            state: self.entity.state_at(last, SnapshotSelection::LATEST).await?,
            sends: std::mem::take(&mut self.sent.lock()),
            timers,
        })
    }
}

redrive::internal::core::opaque_debug!(EntityTest<E>, Decided<E: Entity>);
