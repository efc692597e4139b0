//! The code that a node has, by type.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::{Behavior, Company, Parcel, Unpacked};
use crate::message::Body;
use crate::store::{Epoch, Reader, Store};
use crate::{Address, Error, Family, Kind, Payload};

/// When an idle activation leaves memory.
#[derive(Clone, Copy, Debug)]
pub struct Passivation {
    /// After this long with nothing to do. `Duration::MAX` means never.
    pub idle: Duration,
    /// Sooner, least recently used first, when the type has more than this many in memory.
    pub most_active: usize,
}

impl Passivation {
    /// As soon as there is nothing to do.
    pub const AT_ONCE: Self = Self { idle: Duration::ZERO, most_active: usize::MAX };
}

/// Makes the behaviours of one type, or of a whole family. It lives as long as the node, so it
/// holds whatever they share.
pub trait Factory: Any + Send + Sync {
    /// A behaviour in its empty state.
    fn create(&self, address: &Address) -> Box<dyn Behavior>;

    /// When its behaviours leave memory.
    fn passivation(&self) -> Passivation {
        Passivation::AT_ONCE
    }

    /// For a family's factory: whether the application has registered `kind`.
    fn has_code_for(&self, _kind: &Kind) -> bool {
        false
    }

    /// Fails if this type could not decode what `body` holds.
    fn check_payload(&self, _content: &Body) -> Result<(), Error> {
        Ok(())
    }

    /// For an entity: its state as stored, with the number of its last event. It wakes nothing.
    fn replay_state<'a>(
        &'a self,
        _store: &'a dyn Reader,
        address: &'a Address,
    ) -> BoxFuture<'a, Result<(u64, Payload), Error>> {
        Box::pin(async { Err(Error::refused(address, "only an entity has a state to replay")) })
    }

    /// The call or the question in `parcel`, which another node has sent, unless its behaviours have none such.
    fn unpack(&self, _parcel: &Parcel) -> Option<Unpacked> {
        None
    }

    /// Serves, where `address` is run, a caller's [wait](crate::host::Node::wait_at) for what `wish` describes.
    fn attend(&self, address: &Address, _wish: &[u8]) -> BoxFuture<'static, Result<Vec<u8>, Error>> {
        Box::pin(std::future::ready(Err(Error::not_registered(address.kind()))))
    }

    /// Runs at the start of each tenure, before any behaviour is made. Returns the addresses that
    /// must have had a turn before the node takes calls. In a cluster no other node is at this meanwhile, and
    /// this one has no shards yet.
    fn begin_tenure<'a>(
        &'a self,
        _store: &'a dyn Store,
        _epoch: Epoch,
        _company: Option<&'a Arc<Company>>,
    ) -> BoxFuture<'a, Result<Vec<Address>, Error>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Runs in a cluster when the node's shards have changed, before it runs any that is new. Another node may
    /// have stored what that one's addresses need.
    fn change_shards<'a>(
        &'a self,
        _store: &'a dyn Store,
        _company: &'a Company,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    /// Runs when a tenure has ended.
    fn end_tenure(&self) {}

    /// The addresses that always have work, and so are woken at the start of each tenure.
    fn residents(&self) -> Vec<Address> {
        Vec::new()
    }

    /// Work that runs for as long as a tenure serves, whatever becomes of any activation. Each comes
    /// with its name. If one panics, the tenure ends.
    fn background_tasks(&self) -> Vec<(String, BoxFuture<'static, ()>)> {
        Vec::new()
    }
}

/// Makes, for the tenure with this epoch, work like a factory's [background tasks](Factory::background_tasks).
pub type Chore = Box<dyn Fn(Epoch) -> (String, BoxFuture<'static, ()>) + Send + Sync>;

/// The code that a node has.
#[derive(Default)]
pub struct Catalog {
    /// For each type that has a factory of its own.
    pub types: BTreeMap<Kind, Arc<dyn Factory>>,
    /// For any other type of these families.
    pub families: BTreeMap<Family, Arc<dyn Factory>>,
    /// Background work that belongs to no type. In a cluster, one node does it.
    pub chores: Vec<Chore>,
}

impl Catalog {
    pub(in crate::host) fn factory(&self, kind: &Kind) -> Option<&Arc<dyn Factory>> {
        self.types.get(kind).or_else(|| self.families.get(&kind.family()))
    }

    /// The factory of `kind`, if the application has registered that type.
    pub(in crate::host) fn registered(&self, kind: &Kind) -> Option<&Arc<dyn Factory>> {
        let of_family = || self.families.get(&kind.family()).filter(|family| family.has_code_for(kind));
        self.types.get(kind).or_else(of_family)
    }

    pub(in crate::host) fn factories(&self) -> impl Iterator<Item = &Arc<dyn Factory>> {
        self.families.values().chain(self.types.values())
    }
}

crate::opaque_debug!(Catalog);
