//! Wrapping typed closures so that they take and return payloads.

use std::sync::{Arc, OnceLock};

use redrive_core::{Error, Format, Limits, Payload, Storable};

use crate::Failure;
use crate::code::{Check, Fold, Look};

/// A format that a builder can still set after closures have captured it.
pub(super) struct Late<T>(Arc<OnceLock<Format<T>>>);

impl<T> Clone for Late<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Storable> Late<T> {
    pub(super) fn unset() -> Self {
        Self(Arc::default())
    }

    pub(super) fn new(format: Format<T>) -> Self {
        Self(Arc::new(format.into()))
    }

    pub(super) fn set(&self, format: Format<T>) {
        let _ = self.0.set(format);
    }

    pub(super) fn read(&self, payload: &Payload) -> Result<T, Error> {
        self.0.get_or_init(Format::json).read(payload)
    }

    pub(super) fn write(&self, value: &T, limits: &Limits) -> Result<Payload, Error> {
        Ok(self.0.get_or_init(Format::json).write(value, limits)?.payload)
    }

    pub(super) fn check(&self) -> Check {
        let format = self.clone();
        Box::new(move |stored| format.read(stored).map(drop))
    }

    pub(super) fn look<R>(&self, look: impl Fn(&T) -> R + Send + Sync + 'static) -> Look<R> {
        let data = self.clone();
        Box::new(move |stored, _| Ok(look(&data.read(stored)?)))
    }

    /// `fold` changes a fresh copy of the data, so a panic in it spoils nothing.
    pub(super) fn fold<V: ?Sized>(
        &self,
        fold: impl Fn(&mut T, &V) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Fold<V> {
        let data = self.clone();
        Box::new(move |stored, value, limits| {
            let mut copy = data.read(stored)?;
            fold(&mut copy, value)?;
            data.write(&copy, limits)
        })
    }

    pub(super) fn keep<V: Storable>(
        &self,
        value: &Late<V>,
        keep: impl Fn(&mut T, V) + Send + Sync + 'static,
    ) -> Fold<[Payload]> {
        let value = value.clone();
        self.fold(move |data, stored: &[Payload]| {
            stored.iter().try_for_each(|stored| value.read(stored).map(|value| keep(data, value)))
        })
    }

    pub(super) fn or_else(
        &self,
        recover: impl Fn(&mut T, &Failure) + Send + Sync + 'static,
    ) -> Fold<Failure> {
        self.fold(move |data, failure| {
            recover(data, failure);
            Ok(())
        })
    }
}
