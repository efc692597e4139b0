//! A plan's code with its types erased, so that one machine serves every saga. It is found by
//! the node's name, and speaks in payloads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use redrive_core::message::Letter;
use redrive_core::{Error, Kind, Limits, Payload, Timestamp};
use tokio::sync::Semaphore;

use crate::plan::builder::Formats;
use crate::stored::shape::{NodeId, Shape};
use crate::{Failure, Retry, Role, StepContext, StepError};

pub(crate) type Attempt = BoxFuture<'static, Result<Option<Payload>, StepError>>;

/// Decodes the data, and for an undo the output, and returns the attempt without starting it.
pub(crate) type Run =
    Box<dyn Fn(StepContext, &Payload, Option<&Payload>, Limits) -> Result<Attempt, Error> + Send + Sync>;
/// Makes a call's letter from the data, and for an undo the reply.
pub(crate) type Request =
    Box<dyn Fn(&Payload, Option<&Payload>, &Limits) -> Result<Letter, Error> + Send + Sync>;
/// Returns the data with a `T` folded in.
pub(crate) type Fold<T> = Box<dyn Fn(&Payload, &T, &Limits) -> Result<Payload, Error> + Send + Sync>;
pub(crate) type Look<T> = Box<dyn Fn(&Payload, &Limits) -> Result<T, Error> + Send + Sync>;

pub(crate) enum Deadline {
    After(Duration),
    At(Look<Timestamp>),
}

/// The code and settings of one node. Each role uses a few of the fields.
pub(crate) struct Code {
    pub(crate) role: Role,
    pub(crate) scope: Option<String>,
    pub(crate) subject: Option<String>,
    pub(crate) check_data: Option<Check>,
    /// For a step's output, an ask's reply, a child's data or an item.
    pub(crate) check_output: Option<Check>,
    pub(crate) formats: Option<Formats>,
    pub(crate) run: Option<Run>,
    pub(crate) undo: Option<Run>,
    /// The type that a call goes to.
    pub(crate) callee: Option<Kind>,
    pub(crate) request: Option<Request>,
    pub(crate) undo_request: Option<Request>,
    /// Folds in an output, a reply, a signal or the items; for `set`, nothing.
    pub(crate) keep: Option<Fold<[Payload]>>,
    pub(crate) or_else: Option<Fold<Failure>>,
    pub(crate) condition: Option<Look<bool>>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) items: Option<Look<Vec<Payload>>>,
    pub(crate) concurrency: usize,
    pub(crate) retry: Retry,
    pub(crate) undo_retry: Retry,
    pub(crate) timeout: Option<Duration>,
    pub(crate) settle: Option<Duration>,
    pub(crate) at_most_once: bool,
    pub(crate) permits: Option<Arc<Semaphore>>,
}

impl Code {
    pub(crate) fn new(role: Role, scope: Option<String>) -> Self {
        Self {
            role,
            scope,
            subject: None,
            check_data: None,
            check_output: None,
            formats: None,
            run: None,
            undo: None,
            callee: None,
            request: None,
            undo_request: None,
            keep: None,
            or_else: None,
            condition: None,
            deadline: None,
            items: None,
            concurrency: 16,
            retry: Retry::default(),
            undo_retry: Retry::forever(),
            timeout: None,
            settle: None,
            at_most_once: false,
            permits: None,
        }
    }

    pub(crate) fn has_undo(&self) -> bool {
        self.undo.is_some() || self.undo_request.is_some() || self.role == Role::Child
    }
}

/// Fails if a stored value does not decode.
pub(crate) type Check = Box<dyn Fn(&Payload) -> Result<(), Error> + Send + Sync>;

/// All the code of one saga type, retired nodes included.
#[derive(Default)]
pub(crate) struct Library {
    pub(crate) nodes: HashMap<String, Arc<Code>>,
    pub(crate) handlers: HashMap<String, Fold<[Payload]>>,
    pub(crate) signals: HashMap<String, Check>,
}

/// The code for each node of one shape.
pub(crate) struct Binding(Vec<Arc<Code>>);

impl Binding {
    pub(crate) fn code(&self, node: NodeId) -> &Code {
        &self.0[node as usize]
    }
}

impl Library {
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
                return Ok(Arc::new(Code::new(node.role, None)));
            }
            let code = self
                .nodes
                .get(name)
                .ok_or_else(|| format!("its plan has {name:?}, and this build has not; {REMEDY}"))?;
            let changed = match code {
                _ if code.role != node.role => format!("was a `{}` and is now a `{}`", node.role, code.role),
                _ if code.subject != node.subject => format!(
                    "was for {:?} and is now for {:?}",
                    node.subject.as_deref().unwrap_or(""),
                    code.subject.as_deref().unwrap_or("")
                ),
                _ if code.scope.as_deref() != shape.scope(id) => {
                    "has moved into or out of a `for_each`".to_owned()
                }
                _ if node.has_undo && !code.has_undo() => "has lost its undo".to_owned(),
                _ => return Ok(code.clone()),
            };
            Err(format!("{name:?} {changed}; give the new one another name and, for the old one, {REMEDY}"))
        });
        codes.collect::<Result<_, _>>().map(Binding)
    }
}
