//! A call or a question as bytes, for the node that owns its address.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{AnyCall, AnyQuestion, AnyReply, Call, Question};
use crate::store::StoreError;
use crate::{Error, Headers, wire};

/// What can travel between nodes. The engine's own types do so through serde.
pub trait Portable: Sized {
    /// Its bytes.
    fn pack(&self) -> Result<Vec<u8>, Error>;

    /// What those bytes were made of.
    fn unpack(bytes: &[u8]) -> Result<Self, Error>;
}

impl<T: Serialize + DeserializeOwned> Portable for T {
    fn pack(&self) -> Result<Vec<u8>, Error> {
        Ok(wire::encode(self))
    }

    fn unpack(bytes: &[u8]) -> Result<Self, Error> {
        Ok(wire::decode(bytes, "what another node sent")?)
    }
}

/// How a call of type `C`, and its reply, travel. Builds that differ must agree on it.
pub struct Wire<C, R> {
    name: &'static str,
    manner: Manner,
    pack: fn(&C) -> Result<Vec<u8>, Error>,
    unpack: fn(&[u8]) -> Result<C, Error>,
    replies: Replies,
    reply: std::marker::PhantomData<fn() -> R>,
}

/// How a call is treated on its way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::host) struct Manner {
    pub(in crate::host) is_repeatable: bool,
    pub(in crate::host) ends_a_hold: bool,
}

/// Turns one type of reply into bytes, and back.
#[derive(Clone, Copy)]
pub(in crate::host) struct Replies {
    pub(in crate::host) pack: fn(AnyReply) -> Result<Vec<u8>, Error>,
    pub(in crate::host) unpack: fn(&[u8]) -> Result<AnyReply, Error>,
}

impl Replies {
    pub(in crate::host) const fn of<R: Portable + Send + 'static>() -> Self {
        Self {
            pack: |reply| {
                reply.downcast::<R>().map_err(|_| StoreError::damaged("a reply has another type"))?.pack()
            },
            unpack: |bytes| Ok(Box::new(R::unpack(bytes)?)),
        }
    }
}

impl<C: Portable, R: Portable + Send + 'static> Wire<C, R> {
    /// Under a `name` that no other call to the same behaviour has.
    pub const fn named(name: &'static str) -> Option<Self> {
        Self::new(name, Manner { is_repeatable: false, ends_a_hold: false })
    }

    /// For one that is made again if its fate is unknown, since twice is the same as once.
    pub const fn repeatable(name: &'static str) -> Option<Self> {
        Self::new(name, Manner { is_repeatable: true, ends_a_hold: false })
    }

    /// For one that a behaviour which [holds up a move](super::Behavior::holds_up_move) still takes.
    pub const fn ending_a_hold(name: &'static str) -> Option<Self> {
        Self::new(name, Manner { is_repeatable: false, ends_a_hold: true })
    }

    const fn new(name: &'static str, manner: Manner) -> Option<Self> {
        let (replies, reply) = (Replies::of::<R>(), std::marker::PhantomData);
        Some(Self { name, manner, pack: C::pack, unpack: C::unpack, replies, reply })
    }
}

impl<C, R> Wire<C, R> {
    pub(in crate::host) fn manner(&self) -> Manner {
        self.manner
    }

    pub(super) fn pack(&self, call: &C) -> Result<(Parcel, Replies), Error> {
        Ok((Parcel::new(self.name, self.manner, (self.pack)(call)?), self.replies))
    }
}

/// A call or a question that has been packed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub(in crate::host) name: String,
    pub(in crate::host) manner: Manner,
    #[serde(with = "serde_bytes")]
    pub(in crate::host) bytes: Vec<u8>,
    pub(in crate::host) headers: Headers,
}

/// What a [`Parcel`] held, or why this build cannot read it.
pub struct Unpacked(pub(in crate::host) Result<Content, Error>, pub(in crate::host) Replies);

pub(in crate::host) enum Content {
    Call(Box<dyn AnyCall>),
    Question(Box<dyn AnyQuestion>),
}

impl Parcel {
    pub(in crate::host) fn new(name: &str, manner: Manner, bytes: Vec<u8>) -> Self {
        Self { name: name.to_owned(), manner, bytes, headers: Headers::new() }
    }

    /// Its content, if that is a `C`.
    pub fn call<C: Call>(&self) -> Option<Unpacked> {
        self.open(C::WIRE, |call| Content::Call(Box::new(call)))
    }

    /// Its content, if that is a `Q`.
    pub fn question<Q: Question>(&self) -> Option<Unpacked> {
        self.open(Q::WIRE, |question| Content::Question(Box::new(question)))
    }

    pub(super) fn open<C, R>(&self, wire: Option<Wire<C, R>>, erase: fn(C) -> Content) -> Option<Unpacked> {
        let wire = wire.filter(|wire| wire.name == self.name)?;
        Some(Unpacked((wire.unpack)(&self.bytes).map(erase), wire.replies))
    }
}

crate::opaque_debug!(Wire<C, R>, Unpacked);
