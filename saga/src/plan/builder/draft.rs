//! A plan's nodes as they are declared, and the checks that turn them into a shape and a library.

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use redrive_core::{Error, Family, Kind, Limit, Limits, Payload};

use super::race::race_fault;
use crate::NodeRole;
use crate::plan::code::{
    Awaited, Code, Declared, DeclaredSignal, Fold, Library, Respond, StepCode, WaitCode,
};
use crate::stored::shape::{Node, NodeId, Shape};

pub(crate) struct Compiled {
    pub(crate) shape: Shape,
    pub(crate) library: Library,
    /// The types that it asks or starts as children, each with the node that does.
    pub(crate) callees: Vec<(String, Kind)>,
}

#[derive(Default)]
pub(super) struct Draft {
    nodes: Vec<(Node, Declared)>,
    handlers: Vec<(String, Fold<[Payload]>)>,
    retired_nodes: Vec<(Node, Declared)>,
    retired_handlers: Vec<(String, Fold<[Payload]>)>,
    signals: BTreeMap<String, (TypeId, DeclaredSignal)>,
    requests: HashMap<String, Respond>,
    parent: Option<NodeId>,
    limits: Limits,
    /// The first node that is nested too deeply. No body is built after it, so a plan that
    /// recurses without end is refused at once instead of exhausting the stack.
    too_deep: Option<String>,
    /// The first mistake: a node's name, and what is wrong with it.
    fault: Option<(String, String)>,
}

impl Draft {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub(super) fn fail(&mut self, name: &str, reason: &str) {
        self.fault.get_or_insert_with(|| (name.to_owned(), reason.to_owned()));
    }

    pub(super) fn fail_at(&mut self, node: NodeId, reason: &str) {
        let name = self.nodes[node as usize].0.name.clone();
        self.fail(&name, reason);
    }

    pub(super) fn name(&self, node: NodeId) -> &str {
        &self.nodes[node as usize].0.name
    }

    pub(super) fn declared(&mut self, node: NodeId) -> &mut Declared {
        &mut self.nodes[node as usize].1
    }

    pub(super) fn code(&mut self, node: NodeId) -> &mut Code {
        &mut self.declared(node).code
    }

    pub(super) fn step_named(&mut self, name: &str) -> Option<&mut StepCode> {
        let mut all = self.nodes.iter_mut().chain(&mut self.retired_nodes);
        all.find_map(|(node, declared)| match &mut declared.code {
            Code::Step(step) if node.name == name => Some(&mut **step),
            _ => None,
        })
    }

    fn open_nodes(&self) -> impl Iterator<Item = &Node> {
        let node = |id: Option<NodeId>| id.map(|id| &self.nodes[id as usize].0);
        std::iter::successors(node(self.parent), move |inner| node(inner.parent))
    }

    pub(super) fn is_inside(&self, roles: &[NodeRole]) -> bool {
        self.open_nodes().any(|node| roles.contains(&node.role))
    }

    pub(super) fn add(&mut self, name: &str, role: NodeRole) -> NodeId {
        let id = self.nodes.len() as NodeId;
        let scope =
            self.open_nodes().find(|node| node.role == NodeRole::ForEach).map(|node| node.name.clone());
        let depth = self.open_nodes().filter(|node| !node.role.is_arm()).count() + 1;
        if !role.is_arm() && depth > self.limits.get(Limit::Nesting) {
            self.too_deep.get_or_insert_with(|| name.to_owned());
        }
        let node = Node {
            name: name.to_owned(),
            role,
            parent: self.parent,
            end: id + 1,
            has_undo: false,
            subject: None,
        };
        self.nodes.push((
            node,
            Declared { role, scope, check_data: None, code: Code::Structure, is_required: false },
        ));
        id
    }

    /// Adds an arm to `parent`, whose earlier arms are complete.
    pub(super) fn add_arm(&mut self, parent: NodeId, name: &str, role: NodeRole) -> NodeId {
        let outer = self.parent.replace(parent);
        let arm = self.add(name, role);
        self.parent = outer;
        arm
    }

    pub(super) fn add_signal(&mut self, name: &str, value: TypeId, signal: DeclaredSignal) {
        if self.signals.entry(name.to_owned()).or_insert((value, signal)).0 != value {
            self.fail(name, "this signal has two types; declare it once, as a constant");
        }
    }

    pub(super) fn add_request(&mut self, name: &str, respond: Respond) {
        if let Err(error) = self.limits.check_id(name, "request name") {
            self.fail(name, &error.to_string());
        }
        if self.requests.insert(name.to_owned(), respond).is_some() {
            self.fail(name, "this request has two `on_request`s; merge them");
        }
    }

    pub(super) fn add_handler(&mut self, signal: &str, fold: Fold<[Payload]>) {
        self.handlers.push((signal.to_owned(), fold));
    }

    /// Makes `parent` the parent of new nodes, and returns what [`leave`](Self::leave) needs.
    pub(super) fn enter(&mut self, parent: NodeId) -> Option<Option<NodeId>> {
        self.too_deep.is_none().then(|| self.parent.replace(parent))
    }

    pub(super) fn leave(&mut self, outer: Option<NodeId>) {
        self.parent = outer;
    }

    pub(super) fn mark(&self) -> (usize, usize) {
        (self.nodes.len(), self.handlers.len())
    }

    pub(super) fn require(&mut self, first: usize) {
        if self.parent.is_some() && first < self.nodes.len() {
            self.fail_at(
                first as NodeId,
                "a required node cannot be inside another; move `required` outwards",
            );
        }
        for (_, declared) in &mut self.nodes[first..] {
            declared.is_required = true;
        }
    }

    pub(super) fn retire(&mut self, (nodes, handlers): (usize, usize)) {
        self.retired_nodes.extend(self.nodes.drain(nodes..));
        self.retired_handlers.extend(self.handlers.drain(handlers..));
    }

    pub(super) fn compile(mut self, saga: &str) -> Result<Compiled, Error> {
        if let Some(name) = &self.too_deep {
            let depth = self.limits.get(Limit::Nesting) + 1;
            self.limits.check(
                Limit::Nesting,
                depth,
                format_args!("the plan of saga {saga:?}, at {name:?},"),
            )?;
        }
        if self.nodes.is_empty() {
            return Err(Error::invalid(format!("plan of saga {saga:?}"), "it has no steps; add one"));
        }
        for id in (0..self.nodes.len()).rev() {
            let (node, Declared { code, .. }) = &mut self.nodes[id];
            node.has_undo = code.has_undo();
            node.subject = code.subject();
            let end = node.end;
            if let Some(parent) = node.parent {
                let parent = &mut self.nodes[parent as usize].0;
                parent.end = parent.end.max(end);
            }
        }
        if let Some((name, reason)) =
            self.fault.take().or_else(|| self.signal_fault()).or_else(|| self.node_fault())
        {
            return Err(Error::invalid(format!("plan of saga {saga:?}, at {name:?}"), reason));
        }
        let shape = Shape {
            nodes: self.nodes.iter().map(|(node, _)| node.clone()).collect(),
            handlers: self.handlers.iter().map(|(signal, _)| signal.clone()).collect(),
        };
        if let Some((race, reason)) = race_fault(&shape) {
            return Err(Error::invalid(format!("plan of saga {saga:?}, at {race:?}"), reason));
        }
        self.warn_of_unkeyed_waits(saga);
        let all = || self.nodes.iter().chain(&self.retired_nodes);
        let callees = all().filter_map(|(node, declared)| match &declared.code {
            Code::Call(call) => Some((node.name.clone(), call.callee.clone())),
            _ => None,
        });
        let callees = callees.collect();
        let required =
            self.nodes.iter().filter(|(node, declared)| declared.is_required && node.parent.is_none());
        let required = required.map(|(node, _)| node.name.clone()).collect();
        let coded = self.nodes.into_iter().chain(self.retired_nodes).filter(|(node, _)| node.role.has_code());
        let library = Library {
            required,
            nodes: coded.map(|(node, declared)| (node.name, Arc::new(declared))).collect(),
            handlers: self.handlers.into_iter().chain(self.retired_handlers).collect(),
            signals: self.signals.into_iter().map(|(name, (_, signal))| (name, signal)).collect(),
            requests: self.requests,
        };
        Ok(Compiled { shape, library, callees })
    }

    fn warn_of_unkeyed_waits(&self, saga: &str) {
        for (node, declared) in self.nodes.iter().filter(|(_, declared)| declared.scope.is_some()) {
            if let Code::Wait(WaitCode { awaited: Awaited::Signal(_), key: None, .. }) = declared.code {
                tracing::warn!(
                    saga,
                    wait = node.name,
                    "a wait in a `for_each` has no key, so any item may take a signal that was meant for another; add `key`"
                );
            }
        }
    }

    fn signal_fault(&self) -> Option<(String, String)> {
        let mut handled = HashSet::new();
        let mut handlers = self.handlers.iter().chain(&self.retired_handlers);
        if let Some((signal, _)) = handlers.find(|(signal, _)| !handled.insert(signal)) {
            return Some((signal.clone(), "this signal has two `on_signal`s; merge them".to_owned()));
        }
        self.signals.keys().find_map(|signal| {
            Some((signal.clone(), self.limits.check_id(signal, "signal name").err()?.to_string()))
        })
    }

    fn node_fault(&self) -> Option<(String, String)> {
        let (mut names, all) = (HashSet::new(), Vec::from_iter(self.nodes.iter().chain(&self.retired_nodes)));
        all.iter().enumerate().find_map(|(index, (node, declared))| {
            let is_live = index < self.nodes.len();
            // `when` names its choice and its one arm alike, and nameless arms borrow a name.
            let is_named = match (node.role, all.get(index + 1)) {
                (NodeRole::Choose, Some((arm, _))) => arm.role != NodeRole::When || arm.name != node.name,
                (role, _) => !matches!(role, NodeRole::Otherwise | NodeRole::Branch),
            };
            let is_folded = |awaited| self.handlers.iter().any(|(signal, _)| signal == awaited);
            let has_body = matches!(
                node.role,
                NodeRole::Choose | NodeRole::Parallel | NodeRole::Repeat | NodeRole::ForEach | NodeRole::Race
            );
            let reason = match &declared.code {
                _ if node.name.trim().is_empty() => "a name cannot be empty",
                _ if is_named && !names.insert(&node.name) => "two nodes have this name; rename one",
                _ if is_live && has_body && node.end as usize == index + 1 => {
                    "it has nothing in it; add a step or a branch"
                }
                Code::Wait(WaitCode { awaited: Awaited::Signal(signal), .. })
                    if is_live && is_folded(signal) =>
                {
                    "`on_signal` takes every value of its signal, so it would wait for ever; use `wait_until`"
                }
                Code::Wait(WaitCode { awaited: Awaited::Signal(signal), key: Some(_), .. })
                    if Kind::new(Family::Signal, signal).check().is_err() =>
                {
                    "a signal that is sent with a key has a name of at most 128 bytes; shorten it"
                }
                Code::Wait(WaitCode { or_else: Some(_), deadline: None, .. }) => {
                    "`or_else` needs a deadline; add `within`"
                }
                Code::Step(step) if step.stuck_when_exhausted && step.or_else.is_some() => {
                    "`or_else` goes on where `stuck_when_exhausted` would stop; keep one of them"
                }
                Code::Step(step) => step.retry.fault().or(step.undo_retry.fault())?,
                _ => return None,
            };
            Some((node.name.clone(), reason.to_owned()))
        })
    }
}
