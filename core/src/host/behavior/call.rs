//! The typed inputs of a behaviour, and the one place where their types are erased and found again.

use std::any::Any;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Behavior, Content, Manner, Once, Parcel, Replies, Turn, Unpacked, Wire};
use crate::rows::{self, Space};
use crate::store::RowChange;
use crate::{Address, Error, Timestamp};

/// What a handle, or a task that has ended, asks one type of behaviour to decide on.
pub trait Call: Sized + Send + 'static {
    /// Whom it is for.
    type To: Behavior;
    /// What the caller gets, after the commit.
    type Reply: Send + 'static;

    /// How it travels to another node, if it can.
    const WIRE: Option<Wire<Self, Self::Reply>> = None;

    /// Decides on the call.
    fn decide(self, to: &mut Self::To, turn: &mut Turn<'_>) -> Result<Self::Reply, Error>;
}

/// A look at a behaviour. It gets no [`Turn`], so it can store and start nothing.
pub trait Question: Sized + Send + 'static {
    /// Whom it is for.
    type To: Behavior;
    /// What the caller gets, once all that the answer shows is on disk.
    type Reply: Send + 'static;

    /// How it travels to another node, if it can.
    const WIRE: Option<Wire<Self, Self::Reply>> = None;

    /// Answers from the state as of event number `sequence`.
    fn answer(self, to: &Self::To, sequence: u64) -> Result<Self::Reply, Error>;
}

pub(in crate::host) type AnyReply = Box<dyn Any + Send>;

/// `None` for what cannot leave its node.
type Packed = Option<Result<(Parcel, Replies), Error>>;

pub(in crate::host) trait AnyCall: Any + Send {
    fn decide(self: Box<Self>, to: &mut dyn Behavior, turn: &mut Turn<'_>) -> Result<AnyReply, Error>;

    fn pack(&self) -> Packed {
        None
    }

    fn manner(&self) -> Manner {
        Manner::default()
    }
}

pub(in crate::host) trait AnyQuestion: Any + Send {
    fn pack(&self) -> Packed;

    fn answer(
        self: Box<Self>,
        to: &dyn Behavior,
        address: &Address,
        sequence: u64,
    ) -> Result<AnyReply, Error>;
}

/// Async work whose result is a call.
pub(in crate::host) type Task = BoxFuture<'static, Box<dyn AnyCall>>;

/// Two Rust types can share a `NAME`, and only one of them can be registered.
fn other_type(address: &Address) -> Error {
    Error::not_registered(address.kind())
}

impl<C: Call> AnyCall for C {
    fn decide(self: Box<Self>, to: &mut dyn Behavior, turn: &mut Turn<'_>) -> Result<AnyReply, Error> {
        let to = (to as &mut dyn Any).downcast_mut().ok_or_else(|| other_type(turn.address()))?;
        Ok(Box::new(Call::decide(*self, to, turn)?))
    }

    fn pack(&self) -> Packed {
        C::WIRE.map(|wire| wire.pack(self))
    }

    fn manner(&self) -> Manner {
        C::WIRE.map(|wire| wire.manner()).unwrap_or_default()
    }
}

/// A call to any behaviour, which deletes the `once` key that it is made with.
#[derive(Serialize, Deserialize)]
pub(in crate::host) struct ExpireKey {
    pub(in crate::host) key: String,
    /// As the caller read it. The address may since have been erased, and have had the key anew.
    pub(in crate::host) written: Option<Timestamp>,
}

impl ExpireKey {
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("expire a key");
}

impl AnyCall for ExpireKey {
    fn pack(&self) -> Packed {
        Self::WIRE.map(|wire| wire.pack(self))
    }

    fn decide(self: Box<Self>, _: &mut dyn Behavior, turn: &mut Turn<'_>) -> Result<AnyReply, Error> {
        if matches!(&turn.once, Once::Repeat(remembered) if remembered.time == self.written) {
            turn.change_row(RowChange::Delete(
                rows::owned(Space::Once, turn.address()).text(&self.key).into(),
            ));
        }
        Ok(Box::new(()))
    }
}

/// A question to any behaviour, which is answered once the calls before it are on disk.
#[derive(Serialize, Deserialize)]
pub(in crate::host) struct Barrier;

impl Barrier {
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("barrier");
}

impl AnyQuestion for Barrier {
    fn pack(&self) -> Packed {
        Self::WIRE.map(|wire| wire.pack(self))
    }

    fn answer(self: Box<Self>, _: &dyn Behavior, _: &Address, _: u64) -> Result<AnyReply, Error> {
        Ok(Box::new(()))
    }
}

/// The content of `parcel`, if that is for any behaviour.
pub(in crate::host) fn unpack_for_any(parcel: &Parcel) -> Option<Unpacked> {
    let barrier = || parcel.open(Barrier::WIRE, |question| Content::Question(Box::new(question)));
    parcel.open(ExpireKey::WIRE, |call| Content::Call(Box::new(call))).or_else(barrier)
}

impl<Q: Question> AnyQuestion for Q {
    fn pack(&self) -> Packed {
        Q::WIRE.map(|wire| wire.pack(self))
    }

    fn answer(
        self: Box<Self>,
        to: &dyn Behavior,
        address: &Address,
        sequence: u64,
    ) -> Result<AnyReply, Error> {
        let to = (to as &dyn Any).downcast_ref().ok_or_else(|| other_type(address))?;
        Ok(Box::new(Question::answer(*self, to, sequence)?))
    }
}

pub(super) fn task<C: Call>(work: impl Future<Output = C> + Send + 'static) -> Task {
    Box::pin(work.map(|call| Box::new(call) as Box<dyn AnyCall>))
}

pub(in crate::host) fn unerase<T: 'static>(reply: AnyReply, address: &Address) -> Result<T, Error> {
    reply.downcast().map(|reply| *reply).map_err(|_| other_type(address))
}
