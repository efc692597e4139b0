//! What a build knows of the signals that are sent by key, and the factory of their keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{Behavior, Factory, Parcel, Passivation, Unpacked};
use redrive_core::message::{Body, Message};
use redrive_core::{Address, Error, Family, Kind, Payload, Storable};

use super::owner::{Offer, Owner};
use crate::plan::code::Check;
use crate::plan::signal::CLAIM_WITHIN;
use crate::{Definition, Signal};

type Handle = Box<dyn Fn(&str, &Payload) -> Result<Message, Error> + Send + Sync>;

/// What an application does with the values of one signal that nobody claims.
pub struct UnclaimedHandler {
    signal: &'static str,
    claim_within: Duration,
    check: Check,
    handle: Handle,
}

impl UnclaimedHandler {
    /// Sends what `handle` makes of each key and value.
    pub fn new<T: Storable>(
        signal: Signal<T>,
        handle: impl Fn(&str, T) -> Message + Send + Sync + 'static,
    ) -> Self {
        let (for_check, format) = ((signal.format)(), (signal.format)());
        Self {
            signal: signal.name(),
            claim_within: signal.claim_within,
            check: Box::new(move |stored| for_check.read(stored).map(drop)),
            handle: Box::new(move |key, stored| Ok(handle(key, format.read(stored)?))),
        }
    }
}

/// One signal in this build.
#[derive(Default)]
pub(super) struct Keyable {
    /// The sagas that wait for it with a key.
    sagas: Vec<Arc<Definition>>,
    handler: Option<UnclaimedHandler>,
    name: &'static str,
}

impl Keyable {
    pub(super) fn is_known(&self) -> bool {
        !self.sagas.is_empty() || self.handler.is_some()
    }

    /// Where declarations differ, the longest counts, so that no wait is robbed of its value.
    pub(super) fn claim_within(&self) -> Duration {
        let declared = self.sagas.iter().filter_map(|saga| saga.plan.library.signals.get(self.name));
        let of_handler = self.handler.iter().map(|handler| handler.claim_within);
        declared.map(|signal| signal.claim_within).chain(of_handler).max().unwrap_or(CLAIM_WITHIN)
    }

    /// Any of its sagas may claim a value, and would be blocked by one that it cannot decode.
    pub(super) fn check(&self, value: &Payload) -> Result<(), Error> {
        self.sagas.iter().try_for_each(|saga| saga.check_signal(self.name, value))?;
        self.handler.as_ref().map_or(Ok(()), |handler| (handler.check)(value))
    }

    pub(super) fn handler(&self) -> Option<&Handle> {
        self.handler.as_ref().map(|handler| &handler.handle)
    }
}

/// The family of signals' keys on a node.
#[derive(Default)]
pub struct Keys(BTreeMap<&'static str, Arc<Keyable>>);

impl Keys {
    /// The keys of the signals that `sagas` wait for with one, or that have a handler.
    pub fn new(sagas: &[Arc<Definition>], handlers: Vec<UnclaimedHandler>) -> Result<Self, Error> {
        let mut all = BTreeMap::<_, Keyable>::new();
        for saga in sagas {
            let library = &saga.plan.library;
            for signal in library.nodes.keys().filter_map(|name| library.keyed_signal(name)) {
                let sagas = &mut all.entry(signal).or_default().sagas;
                if sagas.last().is_none_or(|last| !Arc::ptr_eq(last, saga)) {
                    sagas.push(saga.clone());
                }
            }
        }
        for handler in handlers {
            let kind = Kind::new(Family::Signal, handler.signal);
            kind.check()?;
            if all.entry(handler.signal).or_default().handler.replace(handler).is_some() {
                return Err(Error::invalid(
                    format!("`on_unclaimed` for {kind}"),
                    "there are two; merge them",
                ));
            }
        }
        Ok(Self(
            all.into_iter().map(|(name, keyable)| (name, Arc::new(Keyable { name, ..keyable }))).collect(),
        ))
    }

    /// Fails if a signal that is sent by key could not be decoded by all who may get it.
    pub fn check_payload(&self, kind: &Kind, body: &Body) -> Result<(), Error> {
        let signal = self.0.get(kind.name()).ok_or_else(|| Error::not_registered(kind))?;
        body.payload().map_or(Ok(()), |value| signal.check(value))
    }
}

impl Factory for Keys {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        Box::new(Owner::new(self.0.get(address.kind().name()).cloned().unwrap_or_default()))
    }

    /// A key that many values or claims pass through is not replayed for each.
    fn passivation(&self) -> Passivation {
        Passivation { idle: Duration::from_secs(5), most_active: 256 }
    }

    fn unpack(&self, parcel: &Parcel) -> Option<Unpacked> {
        parcel.call::<Offer>()
    }

    fn has_code_for(&self, kind: &Kind) -> bool {
        self.0.contains_key(kind.name())
    }
}

redrive_core::opaque_debug!(Keys, UnclaimedHandler);
