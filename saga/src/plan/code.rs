//! A plan's code with its types erased, so that one machine serves every saga. It is found by
//! the node's name, and speaks in payloads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use redrive_core::message::EncodedMessage;
use redrive_core::{Error, Family, Kind, Limits, Payload, Timestamp};

use crate::plan::builder::Formats;
use crate::plan::throttle::Needs;
use crate::stored::shape::{NodeId, Shape, Subject};
use crate::{Failure, NodeRole, Retry, StepContext, StepError};

pub(crate) type Attempt = BoxFuture<'static, Result<Option<Payload>, StepError>>;

/// Decodes the data, and for an undo the output, and returns the attempt without starting it.
pub(crate) type Run =
    Box<dyn Fn(StepContext, &Payload, Option<&Payload>, Limits) -> Result<Attempt, Error> + Send + Sync>;
/// Makes a call's message from the run's id, the data, and for an undo the reply.
pub(crate) type Compose =
    Box<dyn Fn(&str, &Payload, Option<&Payload>, &Limits) -> Result<EncodedMessage, Error> + Send + Sync>;
/// Puts a request to the data. It gives the new data and the reply, or else the refusal.
pub(crate) type Respond = Box<
    dyn Fn(&Payload, &Payload, &Limits) -> Result<Result<(Payload, Payload), Payload>, Error> + Send + Sync,
>;
/// Returns the data with a `T` folded in.
pub(crate) type Fold<T> = Box<dyn Fn(&Payload, &T, &Limits) -> Result<Payload, Error> + Send + Sync>;
pub(crate) type Look<T> = Box<dyn Fn(&Payload, &Limits) -> Result<T, Error> + Send + Sync>;

/// Fails if a stored value does not decode.
pub(crate) type Check = Box<dyn Fn(&Payload) -> Result<(), Error> + Send + Sync>;

/// The code and settings of one node.
pub(crate) enum Code {
    /// A node that is structure alone.
    Structure,
    Step(Box<StepCode>),
    Call(CallCode),
    Wait(WaitCode),
    /// Of a `when`, a `repeat`, an `ensure` or a `restart_if`.
    Condition(Look<bool>),
    /// It is given no values.
    Set(Fold<[Payload]>),
    ForEach(ForEachCode),
    Race {
        or_else: Option<Fold<Failure>>,
    },
}

pub(crate) struct StepCode {
    pub(crate) run: Run,
    pub(crate) undo: Option<Run>,
    pub(crate) formats: Formats,
    pub(crate) check_output: Check,
    pub(crate) import_output: Look<Payload>,
    pub(crate) keep: Option<Fold<[Payload]>>,
    pub(crate) or_else: Option<Fold<Failure>>,
    pub(crate) retry: Retry,
    pub(crate) undo_retry: Retry,
    pub(crate) patience: Patience,
    pub(crate) settle: Option<Duration>,
    pub(crate) at_most_once: bool,
    pub(crate) stuck_when_exhausted: bool,
    pub(crate) fresh_data: bool,
    pub(crate) needs: Needs,
}

/// When an attempt is dropped.
#[derive(Clone, Copy, Default)]
pub(crate) struct Patience {
    /// This long after it began.
    pub(crate) timeout: Option<Duration>,
    /// This long after it began or last sent a heartbeat.
    pub(crate) heartbeat_timeout: Option<Duration>,
    /// This long after it was told to stop.
    pub(crate) stop_grace: Option<Duration>,
}

/// Of an `ask` or a `child`.
pub(crate) struct CallCode {
    pub(crate) callee: Kind,
    pub(crate) request: Compose,
    /// Chooses a child's id.
    pub(crate) child_id: Option<Look<String>>,
    /// A child needs none, since it undoes itself.
    pub(crate) undo: Option<Compose>,
    pub(crate) check_answer: Check,
    pub(crate) import_answer: Look<Payload>,
    pub(crate) keep: Option<Fold<[Payload]>>,
    pub(crate) or_else: Option<Fold<Failure>>,
}

impl CallCode {
    pub(crate) fn is_child(&self) -> bool {
        self.callee.family() == Family::Saga
    }
}

pub(crate) struct WaitCode {
    pub(crate) awaited: Awaited,
    pub(crate) key: Option<Look<String>>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) keep: Option<Fold<[Payload]>>,
    pub(crate) or_else: Option<Fold<Failure>>,
}

pub(crate) enum Awaited {
    Deadline,
    Signal(&'static str),
    Condition(Look<bool>),
}

pub(crate) enum Deadline {
    After(Duration),
    At(Look<Timestamp>),
}

pub(crate) struct ForEachCode {
    pub(crate) items: Look<Vec<Payload>>,
    pub(crate) check_item: Check,
    pub(crate) concurrency: usize,
    pub(crate) keep: Option<Fold<[Payload]>>,
}

impl Code {
    pub(crate) fn has_undo(&self) -> bool {
        match self {
            Self::Step(step) => step.undo.is_some(),
            Self::Call(call) => call.undo.is_some() || call.is_child(),
            _ => false,
        }
    }

    pub(crate) fn subject(&self) -> Option<Subject> {
        match self {
            Self::Call(call) if call.is_child() => Some(Subject::Child(call.callee.name().to_owned())),
            Self::Call(CallCode { callee, .. }) => {
                Some(Subject::Asked(format!("{} {}", callee.family(), callee.name())))
            }
            Self::Wait(WaitCode { awaited: Awaited::Signal(signal), .. }) => {
                Some(Subject::Signal((*signal).to_owned()))
            }
            _ => None,
        }
    }

    /// What folds the node's output, answer, signal or items into the data.
    pub(crate) fn keep(&self) -> Option<&Fold<[Payload]>> {
        match self {
            Self::Step(step) => step.keep.as_ref(),
            Self::Call(call) => call.keep.as_ref(),
            Self::Wait(wait) => wait.keep.as_ref(),
            Self::ForEach(for_each) => for_each.keep.as_ref(),
            Self::Set(change) => Some(change),
            Self::Structure | Self::Condition(_) | Self::Race { .. } => None,
        }
    }

    pub(crate) fn or_else(&self) -> Option<&Fold<Failure>> {
        match self {
            Self::Step(step) => step.or_else.as_ref(),
            Self::Call(call) => call.or_else.as_ref(),
            Self::Wait(wait) => wait.or_else.as_ref(),
            Self::Race { or_else } => or_else.as_ref(),
            _ => None,
        }
    }

    /// What turns JSON into the node's output or answer as it is stored.
    pub(crate) fn import_result(&self) -> Option<&Look<Payload>> {
        match self {
            Self::Step(step) => Some(&step.import_output),
            Self::Call(call) => Some(&call.import_answer),
            _ => None,
        }
    }

    /// The check for the node's output, answer or items.
    pub(crate) fn check_result(&self) -> Option<&Check> {
        match self {
            Self::Step(step) => Some(&step.check_output),
            Self::Call(call) => Some(&call.check_answer),
            Self::ForEach(for_each) => Some(&for_each.check_item),
            _ => None,
        }
    }
}

/// A node as this build declares it.
pub(crate) struct Declared {
    pub(crate) role: NodeRole,
    /// The `for_each` whose item is its data.
    pub(crate) scope: Option<String>,
    pub(crate) check_data: Option<Check>,
    pub(crate) code: Code,
    /// A run that migrates past it takes it next.
    pub(crate) is_required: bool,
}

/// All the code of one saga type, retired nodes included.
#[derive(Default)]
pub(crate) struct Library {
    pub(crate) nodes: HashMap<String, Arc<Declared>>,
    pub(crate) handlers: HashMap<String, Fold<[Payload]>>,
    pub(crate) signals: HashMap<String, DeclaredSignal>,
    pub(crate) requests: HashMap<String, Respond>,
    /// The names of the plan's required nodes.
    pub(crate) required: Vec<String>,
}

pub(crate) struct DeclaredSignal {
    pub(crate) check: Check,
    pub(crate) claim_within: Duration,
}

/// The code for each node of one shape that has any.
pub(crate) struct Binding(Vec<Option<Arc<Declared>>>);

impl Binding {
    pub(crate) fn code(&self, node: NodeId) -> &Code {
        self.0[node as usize].as_ref().map_or(&Code::Structure, |declared| &declared.code)
    }

    pub(crate) fn check_data(&self, node: NodeId) -> Option<&Check> {
        self.0[node as usize].as_ref()?.check_data.as_ref()
    }
}

impl Library {
    /// The names of the nodes that have an undo.
    pub(crate) fn undoable(&self) -> BTreeSet<String> {
        self.nodes.iter().filter(|(_, node)| node.code.has_undo()).map(|(name, _)| name.clone()).collect()
    }

    /// The signal of the wait called `name`, if that has a key.
    pub(crate) fn keyed_signal(&self, name: &str) -> Option<&'static str> {
        match &self.nodes.get(name)?.code {
            Code::Wait(WaitCode { awaited: Awaited::Signal(signal), key: Some(_), .. }) => Some(signal),
            _ => None,
        }
    }

    /// Finds the code for every node of `shape`, or says what is missing.
    pub(crate) fn bind(&self, shape: &Shape) -> Result<Binding, String> {
        const REMEDY: &str =
            "declare it as it was under `plan.retired`, or go back to the build that began the run";
        if let Some(signal) = shape.handlers.iter().find(|signal| !self.handlers.contains_key(*signal)) {
            return Err(format!("its plan has `on_signal` for {signal:?}, and this build has not; {REMEDY}"));
        }
        let codes = (0..).zip(&shape.nodes).map(|(id, node)| {
            let name = &node.name;
            if !node.role.has_code() {
                return Ok(None);
            }
            let declared = self
                .nodes
                .get(name)
                .ok_or_else(|| format!("its plan has {name:?}, and this build has not; {REMEDY}"))?;
            let subject = declared.code.subject();
            let changed = if declared.role != node.role {
                format!("was a `{}` and is now a `{}`", node.role, declared.role)
            } else if subject != node.subject {
                let text =
                    |subject: &Option<Subject>| subject.as_ref().map(Subject::to_string).unwrap_or_default();
                format!("was for {:?} and is now for {:?}", text(&node.subject), text(&subject))
            } else if declared.scope.as_deref() != shape.scope(id) {
                "has moved into or out of a `for_each`".to_owned()
            } else if node.has_undo && !declared.code.has_undo() {
                "has lost its undo".to_owned()
            } else {
                return Ok(Some(declared.clone()));
            };
            Err(format!("{name:?} {changed}; give the new one another name and, for the old one, {REMEDY}"))
        });
        codes.collect::<Result<_, _>>().map(Binding)
    }
}
