//! Where there are no Unix sockets, an engine serves none and a client finds none.

use std::path::Path;
use std::sync::Arc;

use redrive_core::host::Link;
use redrive_core::message::Instruction;
use redrive_core::store::{Found, Read, Reader, Store, StoreFuture};

use crate::{Address, Error, Health, Payload};

pub(crate) enum Server {}

impl Server {
    pub(crate) fn start(_: &Path, _: Link, _: Arc<dyn Store>) -> Option<Self> {
        None
    }
}

pub(super) enum Client {}

impl Client {
    pub(super) async fn connect(_: &Path) -> Result<Option<Self>, Error> {
        Ok(None)
    }

    pub(super) async fn health(&self) -> Result<Health, Error> {
        match *self {}
    }

    pub(super) async fn freeze(&self) -> Result<Self, Error> {
        match *self {}
    }

    pub(super) async fn state(&self, _: &Address) -> Result<Option<(u64, Payload)>, Error> {
        match *self {}
    }

    pub(super) async fn compact(&self) -> Result<(), Error> {
        match *self {}
    }

    pub(super) async fn repair(
        &self,
        _: &Address,
        _: Instruction,
        _: Option<String>,
        _: bool,
    ) -> Result<super::Repaired, Error> {
        match *self {}
    }

    pub(super) async fn instruction(&self, _: &Address, _: Instruction) -> Result<(), Error> {
        match *self {}
    }
}

impl Reader for Client {
    fn read(&self, _: Read) -> StoreFuture<'_, Found> {
        match *self {}
    }
}
