//! Many actions that share one entry in the log of actions.

use std::sync::Arc;

use redrive_core::message::{Bulk, Instruction};
use redrive_core::store::format_of;

use super::{Admin, Filter};
use crate::Error;

impl Admin {
    /// This, for taking one action on many targets, which were chosen with `filter`. The log of
    /// [actions](Self::actions) gets one entry for them all, which describes `filter`.
    ///
    /// Each run's history still has the action. One that is stored and later refused gets an entry of its own.
    pub async fn in_bulk(&self, filter: &Filter) -> Result<Self, Error> {
        let store = self.reader().await?;
        // Release 1 could not read the parts, so there each keeps its entry.
        if format_of(&*store).await? < 2 {
            return Ok(self.clone());
        }
        let began = self.now().await?;
        let (type_name, targets) = filter.in_words();
        let bulk = Bulk { offset: store.position().await?.offset, began, type_name, targets };
        Ok(Self { bulk: Some(Arc::new(bulk)), ..self.clone() })
    }

    /// `instruction` as it is to be given.
    pub(super) fn as_part(&self, mut instruction: Instruction) -> Instruction {
        if let Some(bulk) = &self.bulk {
            bulk.include(&mut instruction);
        }
        instruction
    }
}
