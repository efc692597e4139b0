//! Putting a test's stand-in in the place of a step or an undo.

use std::any::{Any, type_name};

use redrive_core::{Error, Storable};

use super::Plan;
use super::erase::{self, Late};
use crate::plan::code::StepCode;
use crate::{Saga, StepFn, UndoFn};

/// How a step's data and output are stored, for a fake of the same types to use.
pub(crate) struct Formats {
    both: Box<dyn Any + Send + Sync>,
    types: (&'static str, &'static str),
}

impl Formats {
    pub(super) fn new<D: Storable, O: Storable>(data: &Late<D>, output: &Late<O>) -> Self {
        Self { both: Box::new((data.clone(), output.clone())), types: (type_name::<D>(), type_name::<O>()) }
    }
}

fn misfit<S: Saga>(name: &str, reason: &str) -> Error {
    Error::invalid(format!("fake for {name:?} in saga {:?}", S::NAME), reason)
}

#[doc(hidden)]
impl<S: Saga> Plan<S> {
    fn faked<D: Storable, O: Storable>(
        &mut self,
        name: &str,
    ) -> Result<(&mut StepCode, Late<D>, Late<O>), Error> {
        let no_step = || misfit::<S>(name, "the plan has no step of this name; only a `step` can be faked");
        let code = self.draft.step_named(name).ok_or_else(no_step)?;
        let Formats { both, types: (data, output) } = &code.formats;
        let (data, output) = both.downcast_ref().cloned().ok_or_else(|| {
            misfit::<S>(
                name,
                &format!(
                    "give it the step's types, which are `&{data}` for the data and `{output}` for the output"
                ),
            )
        })?;
        Ok((code, data, output))
    }

    pub fn fake_step<D: Storable, O: Storable>(
        &mut self,
        name: &str,
        fake: impl for<'a> StepFn<'a, S, D, O> + Clone + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let saga = self.saga.clone();
        let (code, data, output) = self.faked(name)?;
        code.run = erase::step(&saga, &data, &output, fake);
        Ok(())
    }

    pub fn fake_undo<D: Storable, O: Storable>(
        &mut self,
        name: &str,
        fake: impl for<'a> UndoFn<'a, S, D, O> + Clone + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let saga = self.saga.clone();
        let (code, data, output) = self.faked(name)?;
        *code.undo.as_mut().ok_or_else(|| misfit::<S>(name, "the step has no undo to replace"))? =
            erase::undo(&saga, &data, &output, fake);
        Ok(())
    }
}
