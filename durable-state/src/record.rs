//! Plain data under a revision check, with no handler.

use std::sync::Arc;

use futures::future::BoxFuture;
use redrive_core::host::{
    Behavior, Call, Company, Factory, HeadNote, Here, Link, Parcel, Question, Recover, Recovery, Turn,
    Unpacked, Wire,
};
use redrive_core::message::{Action, Instruction};
use redrive_core::query::{self, Query};
use redrive_core::store::{Epoch, Event, Head, Marks, Store, StoreError};
use redrive_core::{
    Address, Error, EventCodec, Family, Format, Kind, Limits, Payload, Storable, opaque_debug, revision,
};
use serde::{Deserialize, Serialize};

use crate::change::{self, Changes};
use crate::expiry::Floors;
use crate::lock::{Lock, Unlock, update_from_afar};

/// Plain data that is stored by id. It needs no registration.
///
/// ```
/// # use redrive_core::Error;
/// # use redrive_durable_state::{Record, Records};
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Prefs {
///     dark: bool,
/// }
///
/// impl Record for Prefs {
///     const NAME: &str = "prefs";
/// }
///
/// async fn toggle(prefs: &Records<Prefs>, user: &str) -> Result<u64, Error> {
///     prefs.update(user, |prefs| prefs.dark = !prefs.dark).await
/// }
/// ```
pub trait Record: Storable {
    /// The type's name in the store. Never change it once something is stored.
    const NAME: &'static str;

    /// How it is stored.
    fn format() -> Format<Self> {
        Format::json()
    }
}

/// A record's value and its revision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revised<T> {
    /// The value, unless there is none or it was deleted.
    pub value: Option<T>,
    /// How many writes and deletions there have been. Where records expire, it may be more: it still
    /// rises with each, and never goes back.
    pub revision: u64,
}

/// The records of one type.
///
/// # Cancellation
///
/// Dropping a write's future does not take it back once it has reached the record's mailbox.
pub struct Records<R> {
    link: Link,
    kind: Kind,
    format: Arc<Format<R>>,
}

impl<R: Record> Records<R> {
    #[doc(hidden)]
    pub fn new(link: Link) -> Self {
        Self { link, kind: Kind::new(Family::Record, R::NAME), format: Arc::new(R::format()) }
    }

    /// The value under `id`, and its revision.
    pub async fn get(&self, id: &str) -> Result<Revised<R>, Error> {
        let (value, revision) = self.link.node().await?.ask(&self.kind.address(id), Get).await?;
        Ok(Revised { value: value.map(|value| self.format.read(&value)).transpose()?, revision })
    }

    /// Stores `value` if the record is still at `revision`, which is 0 for a new id, and returns
    /// the new revision. Otherwise it fails with [`Error::Conflict`], which has the present one.
    pub async fn put(&self, id: &str, value: &R, revision: u64) -> Result<u64, Error> {
        let node = self.link.node().await?;
        let value = Some(self.format.write(value, node.limits())?.payload);
        node.call(&self.kind.address(id), Set { value, seen: revision }, None).await
    }

    /// Changes the value, starting from `Default` if there is none, and returns the new revision.
    /// Updates of one id run in turn, so none conflicts and `change` runs once.
    ///
    /// If another node runs the record, that locks it while `change` runs here. After five seconds the lock ends,
    /// and this then fails with [`Error::Conflict`].
    pub async fn update(&self, id: &str, change: impl FnOnce(&mut R) + Send + 'static) -> Result<u64, Error>
    where
        R: Default,
    {
        let format = self.format.clone();
        let update = Box::new(move |stored: Option<&Payload>, limits: &Limits| {
            let mut value = stored.map(|stored| format.read(stored)).transpose()?.unwrap_or_default();
            change(&mut value);
            Ok(format.write(&value, limits)?.payload)
        });
        let (node, address) = (self.link.node().await?, self.kind.address(id));
        node.check_address(&address)?;
        match node.call_here(&address, Update(update)).await? {
            Here::Done(revision) => Ok(revision),
            Here::Elsewhere(update) => update_from_afar(node, address, update).await,
        }
    }

    /// Deletes the value if the record is still at `revision`, and returns the new revision.
    pub async fn delete(&self, id: &str, revision: u64) -> Result<u64, Error> {
        self.link.node().await?.call(&self.kind.address(id), Set { value: None, seen: revision }, None).await
    }

    /// Deletes the value at whatever revision it is, and notes that in the audit log.
    pub async fn erase(&self, id: &str) -> Result<(), Error> {
        let instruction = Instruction { action: Action::Erase, reason: None };
        self.link.node().await?.instruction(&self.kind.address(id), instruction).await
    }

    /// Up to `limit` ids that have a value, begin with `prefix` and come after `after`.
    pub async fn ids(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<String>, Error> {
        query::ids(&self.link, &self.kind, prefix, after, limit).await
    }

    /// The latest change of each id, in commit order: its value, or `None` if it was deleted. A
    /// reader that lags skips the values that were replaced meanwhile.
    pub fn changes(&self) -> Query<Option<R>> {
        let changes = Changes(R::format());
        Query::new(
            self.link.clone(),
            self.kind.clone(),
            Arc::new(move |stored, each| changes.read(stored, each)),
        )
    }
}

impl<R> Clone for Records<R> {
    fn clone(&self) -> Self {
        Self { link: self.link.clone(), kind: self.kind.clone(), format: self.format.clone() }
    }
}

#[derive(Serialize, Deserialize)]
struct Get;

impl Question for Get {
    type To = Slot;
    /// The value, and its revision.
    type Reply = (Option<Payload>, u64);
    const WIRE: Option<Wire<Self, Self::Reply>> = Wire::repeatable("get");

    fn answer(self, slot: &Slot, sequence: u64) -> Result<Self::Reply, Error> {
        Ok((slot.value.clone(), slot.revision(sequence)?))
    }
}

#[derive(Serialize, Deserialize)]
struct Set {
    value: Option<Payload>,
    seen: u64,
}

impl Call for Set {
    type To = Slot;
    /// The new revision.
    type Reply = u64;
    const WIRE: Option<Wire<Self, u64>> = Wire::named("set");

    fn decide(self, slot: &mut Slot, turn: &mut Turn<'_>) -> Result<u64, Error> {
        let (revision, is_new, seen) = (slot.revision(turn.sequence())?, turn.sequence() == 0, self.seen);
        if slot.lock.is_some() {
            turn.stash(self);
        } else if seen == revision || is_new && seen == 0 {
            slot.store(self.value, turn)?;
        } else {
            let reason = format!("it is at revision {revision}, not {seen}; read it again, or use `update`");
            return Err(Error::conflict(turn.address(), revision, reason));
        }
        Ok(revision + 1)
    }
}

type Edit = dyn FnOnce(Option<&Payload>, &Limits) -> Result<Payload, Error> + Send;

pub(crate) struct Update(pub(crate) Box<Edit>);

impl Call for Update {
    type To = Slot;
    /// The new revision.
    type Reply = u64;

    fn decide(self, slot: &mut Slot, turn: &mut Turn<'_>) -> Result<u64, Error> {
        let revision = slot.revision(turn.sequence())?;
        if slot.lock.is_some() {
            turn.stash(self);
        } else {
            slot.store(Some(self.0(slot.value.as_ref(), turn.limits())?), turn)?;
        }
        Ok(revision + 1)
    }
}

/// Deletes the value, or if that is done the stream, unless the record has left this revision.
#[derive(Serialize, Deserialize)]
pub(crate) struct Expire(pub(crate) u64);

impl Call for Expire {
    type To = Slot;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("expire");

    fn decide(self, slot: &mut Slot, turn: &mut Turn<'_>) -> Result<(), Error> {
        match slot.value {
            _ if slot.revision(turn.sequence())? != self.0 || slot.lock.is_some() => {}
            Some(_) => slot.store(None, turn)?,
            None => {
                // The floor on disk covers it, but another node may have raised that.
                slot.floors.lift(turn.address().kind().name(), self.0);
                turn.purge();
            }
        }
        Ok(())
    }
}

/// Makes the behaviour of every record, whatever its type: the host only handles bytes.
#[derive(Clone, Debug, Default)]
pub struct RecordKind {
    pub(crate) floors: Arc<Floors>,
}

impl Factory for RecordKind {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        Box::new(Slot {
            value: None,
            floor: self.floors.of(address.kind()),
            floors: self.floors.clone(),
            lock: None,
        })
    }

    fn unpack(&self, parcel: &Parcel) -> Option<Unpacked> {
        (parcel.question::<Get>())
            .or_else(|| parcel.call::<Set>())
            .or_else(|| parcel.call::<Lock>())
            .or_else(|| parcel.call::<Unlock>())
            .or_else(|| parcel.call::<Expire>())
    }

    fn change_shards<'a>(&'a self, store: &'a dyn Store, _: &'a Company) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move { Ok(self.floors.load(store).await?) })
    }

    fn begin_tenure<'a>(
        &'a self,
        store: &'a dyn Store,
        _: Epoch,
        _: Option<&'a Arc<Company>>,
    ) -> BoxFuture<'a, Result<Vec<Address>, Error>> {
        Box::pin(async move {
            self.floors.load(store).await?;
            Ok(Vec::new())
        })
    }
}

pub(crate) struct Slot {
    pub(crate) value: Option<Payload>,
    /// What its revisions count from: the type's floor, unless its stream has one.
    floor: Result<u64, StoreError>,
    floors: Arc<Floors>,
    /// The token of the `update` from another node that it waits for.
    pub(crate) lock: Option<u128>,
}

impl Recover for Slot {
    fn recovery(&self) -> Recovery {
        Recovery { starts_anywhere: true, ..Recovery::default() }
    }

    fn begin(&mut self, _: &Head, note: &HeadNote) -> Result<(), Error> {
        self.floor = Ok(revision::floor_in(note)?);
        Ok(())
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.value = change::value(&event.data).cloned();
        Ok(())
    }
}

impl Slot {
    pub(crate) fn unlock(&mut self, turn: &mut Turn<'_>) {
        self.lock = None;
        turn.unstash_all();
    }

    pub(crate) fn revision(&self, sequence: u64) -> Result<u64, StoreError> {
        Ok(self.floor.clone()? + sequence)
    }

    pub(crate) fn store(&mut self, value: Option<Payload>, turn: &mut Turn<'_>) -> Result<(), Error> {
        let mut event = change::event(value.clone());
        turn.set_detail(revision::note_floor(self.floor.clone()?, &mut event));
        turn.trim(turn.sequence());
        turn.append(event);
        turn.set_marks(Marks::DELETED.when(value.is_none()));
        self.value = value;
        Ok(())
    }
}

impl Behavior for Slot {
    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        if instruction.action != Action::Erase {
            return Err(Error::refused(turn.address(), "a record can only be erased"));
        }
        if self.value.is_some() {
            self.store(None, turn)?;
        }
        // An update of what is erased must not bring that back.
        self.unlock(turn);
        Ok(())
    }

    fn holds_up_move(&self) -> bool {
        self.lock.is_some()
    }
}

opaque_debug!(Records<R>);
