//! Calls: requests to entities and child sagas, which stay inside the engine and so happen
//! exactly once.

use redrive_core::message::{Body, EncodedMessage};
use redrive_core::{Entity, Format, Kind, Storable};

use super::Plan;
use super::erase::Late;
use crate::plan::code::{CallCode, Code, Compose};
use crate::plan::saga::kind_of;
use crate::stored::shape::NodeId;
use crate::{Failure, NodeRole, Saga};

fn call<T: Storable>(callee: Kind, request: Compose, answer: &Late<T>) -> Code {
    Code::Call(CallCode {
        callee,
        request,
        child_id: None,
        undo: None,
        check_answer: answer.check(),
        import_answer: answer.import(),
        keep: None,
        or_else: None,
    })
}

impl<S: Saga, D: Storable> Plan<S, D> {
    /// Gives a command to an entity and waits for its answer. `request` returns the entity's id
    /// and the command. It is sent once and never times out, and a refusal fails the node.
    ///
    /// To ask a durable state `T`, name the entity `Latest<T>`.
    pub fn ask<E: Entity>(
        &mut self,
        name: &str,
        request: impl Fn(&D) -> (String, E::Command) + Send + Sync + 'static,
    ) -> AskBuilder<'_, S, D, E> {
        self.ask_with_id(name, move |_, data| request(data))
    }

    /// Like [`ask`](Self::ask), and `request` is given the run's id too.
    pub fn ask_with_id<E: Entity>(
        &mut self,
        name: &str,
        request: impl Fn(&str, &D) -> (String, E::Command) + Send + Sync + 'static,
    ) -> AskBuilder<'_, S, D, E> {
        let options = E::options();
        let (kind, (commands, replies)) = (options.kind(), options.formats());
        let (data, commands, replies) =
            (self.data.clone(), Late::new(commands.clone()), Late::new(replies.clone()));
        let format = commands.clone();
        let request: Compose = Box::new(move |run, stored, _, limits| {
            let (id, command) = request(run, &data.read(stored)?);
            Ok(EncodedMessage::new(kind.address(&id), Body::Command(format.write(&command, limits)?)))
        });
        let node = self.add(name, NodeRole::Ask, call(options.kind(), request, &replies));
        AskBuilder { plan: self, node, commands, replies }
    }

    /// Runs another saga, which must be registered, and waits for it. If it is compensated, this
    /// node fails; if this saga is compensated, so is the child. It is cancelled and forgotten
    /// through its root, and paused with its parent. While it is stuck, its parent is too.
    pub fn child<C: Saga>(
        &mut self,
        name: &str,
        input: impl Fn(&D) -> C::Input + Send + Sync + 'static,
    ) -> ChildBuilder<'_, S, D, C> {
        let (kind, options, data) = (kind_of::<C>(), C::options(), self.data.clone());
        let (inputs, result): (Format<C::Input>, _) = (options.input, Late::new(options.data));
        let request: Compose = Box::new(move |_, stored, _, limits| {
            let input = inputs.write(&input(&data.read(stored)?), limits)?.payload;
            let start =
                Body::Start { input, owned: true, on_completed: Vec::new(), on_compensated: Vec::new() };
            Ok(EncodedMessage::new(kind.address(""), start))
        });
        let node = self.add(name, NodeRole::Child, call(kind_of::<C>(), request, &result));
        ChildBuilder { plan: self, node, result }
    }
}

/// The options of an [`ask`](Plan::ask).
pub struct AskBuilder<'p, S: Saga, D, E: Entity> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
    commands: Late<E::Command>,
    replies: Late<E::Reply>,
}

impl<S: Saga, D: Storable, E: Entity> AskBuilder<'_, S, D, E> {
    fn with(self, change: impl FnOnce(&mut CallCode)) -> Self {
        if let Code::Call(code) = self.plan.draft.code(self.node) {
            change(code);
        }
        self
    }

    /// Folds the reply into the data. It is passed over if the entity chose `no_reply`.
    pub fn keep(self, keep: impl Fn(&mut D, E::Reply) + Send + Sync + 'static) -> Self {
        let keep = self.plan.data.keep(&self.replies, keep);
        self.with(|code| code.keep = Some(keep))
    }

    /// The id and the command that reverse this one, made from the current data and the reply, if
    /// there was one. A refusal of it leaves the run stuck.
    pub fn undo(
        self,
        request: impl Fn(&D, Option<E::Reply>) -> (String, E::Command) + Send + Sync + 'static,
    ) -> Self {
        self.undo_with_id(move |_, data, reply| request(data, reply))
    }

    /// Like [`undo`](Self::undo), and `request` is given the run's id too.
    pub fn undo_with_id(
        self,
        request: impl Fn(&str, &D, Option<E::Reply>) -> (String, E::Command) + Send + Sync + 'static,
    ) -> Self {
        let (kind, data, commands, replies) =
            (E::options().kind(), self.plan.data.clone(), self.commands.clone(), self.replies.clone());
        let undo: Compose = Box::new(move |run, stored, reply, limits| {
            let (id, command) =
                request(run, &data.read(stored)?, reply.map(|reply| replies.read(reply)).transpose()?);
            Ok(EncodedMessage::new(kind.address(&id), Body::Command(commands.write(&command, limits)?)))
        });
        self.with(|code| code.undo = Some(undo))
    }

    /// If the entity refuses, folds the failure into the data and goes on instead of compensating.
    pub fn or_else(self, recover: impl Fn(&mut D, &Failure) + Send + Sync + 'static) -> Self {
        let or_else = self.plan.data.or_else(recover);
        self.with(|code| code.or_else = Some(or_else))
    }
}

/// The options of a [`child`](Plan::child).
pub struct ChildBuilder<'p, S: Saga, D, C: Saga> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
    result: Late<C::Data>,
}

impl<S: Saga, D: Storable, C: Saga> ChildBuilder<'_, S, D, C> {
    fn with(self, change: impl FnOnce(&mut CallCode)) -> Self {
        if let Code::Call(code) = self.plan.draft.code(self.node) {
            change(code);
        }
        self
    }

    /// Chooses the child's id, by which it can then be signalled and watched. If a run of its type has
    /// that id already, this node fails, and that run is left alone.
    pub fn id(self, id: impl Fn(&D) -> String + Send + Sync + 'static) -> Self {
        let id = self.plan.data.look(id);
        self.with(|code| code.child_id = Some(id))
    }

    /// Folds the child's final data into the data.
    pub fn keep(self, keep: impl Fn(&mut D, C::Data) + Send + Sync + 'static) -> Self {
        let keep = self.plan.data.keep(&self.result, keep);
        self.with(|code| code.keep = Some(keep))
    }

    /// If the child is compensated, folds the failure into the data and goes on.
    pub fn or_else(self, recover: impl Fn(&mut D, &Failure) + Send + Sync + 'static) -> Self {
        let or_else = self.plan.data.or_else(recover);
        self.with(|code| code.or_else = Some(or_else))
    }
}

redrive_core::opaque_debug!(AskBuilder<'p, S: Saga, D, E: Entity>, ChildBuilder<'p, S: Saga, D, C: Saga>);
