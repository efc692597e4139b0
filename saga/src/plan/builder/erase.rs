//! Wrapping typed closures so that they take and return payloads.

use std::sync::{Arc, OnceLock};

use redrive_core::{Error, Format, Limits, Payload, Storable};

use crate::plan::code::{Check, Fold, Look, Run};
use crate::plan::step::Setback;
use crate::{Failure, Saga, StepContext, StepError, StepFn, UndoFn};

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

    /// For a value that the next closure is likely to read.
    fn write_with_copy(&self, value: &T, limits: &Limits) -> Result<Payload, Error> {
        self.0.get_or_init(Format::json).write_with_copy(value, limits)
    }

    pub(super) fn check(&self) -> Check {
        let format = self.clone();
        Box::new(move |stored| format.read(stored).map(drop))
    }

    pub(super) fn import(&self) -> Look<Payload> {
        let format = self.clone();
        Box::new(move |json, limits| format.write(&json.decode()?, limits))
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
            data.write_with_copy(&copy, limits)
        })
    }

    pub(super) fn keep<V: Storable>(
        &self,
        value: &Late<V>,
        keep: impl Fn(&mut T, V) + Send + Sync + 'static,
    ) -> Fold<[Payload]> {
        let value = value.clone();
        self.fold(move |data, stored: &[Payload]| {
            for stored in stored {
                keep(data, value.read(stored)?);
            }
            Ok(())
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

/// Naming the bound through this function keeps the compiler to the `Send` future.
fn call_step<'a, S, D, O, F: StepFn<'a, S, D, O>>(
    step: F,
    saga: &'a S,
    cx: &'a StepContext,
    data: &'a D,
) -> F::Future {
    step(saga, cx, data)
}

fn call_undo<'a, S, D, O, F: UndoFn<'a, S, D, O>>(
    undo: F,
    saga: &'a S,
    cx: &'a StepContext,
    data: &'a D,
    output: Option<O>,
) -> F::Future {
    undo(saga, cx, data, output)
}

pub(super) fn step<S: Saga, D: Storable, O: Storable>(
    saga: &Arc<S>,
    data: &Late<D>,
    output: &Late<O>,
    step: impl for<'a> StepFn<'a, S, D, O> + Clone + Send + Sync + 'static,
) -> Run {
    let (saga, data, format) = (saga.clone(), data.clone(), output.clone());
    Box::new(move |cx, stored, _, limits| {
        let (step, saga, data, format) = (step.clone(), saga.clone(), data.read(stored)?, format.clone());
        Ok(Box::pin(async move {
            let output = call_step(step, &*saga, &cx, &data).await?;
            let unstorable = |error: Error| StepError(Setback::Unstorable(error.to_string()));
            format.write_with_copy(&output, &limits).map(Some).map_err(unstorable)
        }))
    })
}

pub(super) fn undo<S: Saga, D: Storable, O: Storable>(
    saga: &Arc<S>,
    data: &Late<D>,
    output: &Late<O>,
    undo: impl for<'a> UndoFn<'a, S, D, O> + Clone + Send + Sync + 'static,
) -> Run {
    let (saga, data, format) = (saga.clone(), data.clone(), output.clone());
    Box::new(move |cx, stored, output, _| {
        let (undo, saga, data) = (undo.clone(), saga.clone(), data.read(stored)?);
        let output = output.map(|output| format.read(output)).transpose()?;
        Ok(Box::pin(async move { call_undo(undo, &*saga, &cx, &data, output).await.map(|()| None) }))
    })
}
