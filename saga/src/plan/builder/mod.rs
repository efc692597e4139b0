//! The builder with which a saga lays out its plan.

mod call;
mod draft;
mod erase;
mod fake;
mod flow;
mod race;
mod request;
mod step;
mod wait;

use std::sync::Arc;

pub use self::call::{AskBuilder, ChildBuilder};
pub(crate) use self::draft::Compiled;
use self::draft::Draft;
use self::erase::Late;
pub(crate) use self::fake::Formats;
pub use self::flow::{ChoiceBuilder, ForEachBuilder, ParallelBuilder};
pub use self::race::RaceBuilder;
pub use self::step::StepBuilder;
pub use self::wait::WaitBuilder;
use redrive_core::{Error, Format, Limits, Storable};

use crate::plan::code::Code;
use crate::stored::shape::NodeId;
use crate::{NodeRole, Saga};

/// A saga's plan, or the body of one of its nodes, in the making.
///
/// `D` is the data that the nodes see: the saga's, or inside a `for_each` the item. Every node
/// has a name, which is unique in the plan and by which stored runs find its code. Mistakes are
/// reported by `open`.
///
/// Conditions, `keep` and the other plain closures run once, live, and what they decide is
/// recorded. If one panics, the run is blocked until a build mends it.
pub struct Plan<S: Saga, D = <S as Saga>::Data> {
    saga: Arc<S>,
    data: Late<D>,
    draft: Draft,
}

impl<S: Saga> Plan<S> {
    pub(crate) fn of(
        saga: S,
        data: Format<S::Data>,
        limits: &Limits,
        lay_out: impl FnOnce(&S, &mut Self) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut plan = Self { saga: Arc::new(saga), data: Late::new(data), draft: Draft::new(*limits) };
        lay_out(&plan.saga.clone(), &mut plan)?;
        Ok(plan)
    }

    pub(crate) fn compile(self) -> Result<Compiled, Error> {
        self.draft.compile(S::NAME)
    }
}

impl<S: Saga, D: Storable> Plan<S, D> {
    /// Declares nodes that are gone from the plan, but that runs begun under an earlier build
    /// still need. New runs never reach them. Put it where they were, if that was in a `for_each`.
    pub fn retired(&mut self, nodes: impl FnOnce(&mut Self)) {
        let mark = self.draft.mark();
        nodes(self);
        self.draft.retire(mark);
    }

    /// Declares nodes that no run may leave out: one that migrates past them takes them next. They are
    /// not allowed inside another node, so put any condition inside instead.
    pub fn required(&mut self, nodes: impl FnOnce(&mut Self)) {
        let (first, _) = self.draft.mark();
        nodes(self);
        self.draft.require(first);
    }

    fn add(&mut self, name: &str, role: NodeRole, code: Code) -> NodeId {
        let node = self.draft.add(name, role);
        self.give_code(node, code);
        node
    }

    fn give_code(&mut self, node: NodeId, code: Code) {
        let declared = self.draft.declared(node);
        declared.check_data = Some(self.data.check());
        declared.code = code;
    }

    /// Builds the nodes under `parent`, with `data` as theirs.
    fn nest<Inner: Storable>(
        &mut self,
        parent: NodeId,
        data: Late<Inner>,
        body: impl FnOnce(&mut Plan<S, Inner>),
    ) {
        let Some(outer) = self.draft.enter(parent) else { return };
        let mut inner = Plan { saga: self.saga.clone(), data, draft: std::mem::take(&mut self.draft) };
        body(&mut inner);
        self.draft = inner.draft;
        self.draft.leave(outer);
    }
}

redrive_core::opaque_debug!(Plan<S: Saga, D>);
