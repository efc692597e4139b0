//! A saga as one build has it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use redrive_core::message::{Body, EncodedMessage};
use redrive_core::{Error, Family, Format, Kind, Limits, Payload, Storable};

use crate::plan::builder::Compiled;
use crate::plan::code::{Check, Code, Look};
use crate::plan::saga::{FollowUp, Terms};
use crate::plan::throttle::{Need, Needs, Throttling};
use crate::stored::index::clipped_term;
use crate::{Cause, NodeRole, Plan, Saga, SagaOptions};

type SameInput = Box<dyn Fn(&Payload, &Payload) -> Result<bool, Error> + Send + Sync>;

type FollowUps =
    Box<dyn Fn(&str, &Payload, Option<&Cause>, &Limits) -> Result<Vec<EncodedMessage>, Error> + Send + Sync>;

fn follow_ups<D: Storable>(all: Vec<FollowUp<D>>, format: Format<D>) -> FollowUps {
    Box::new(move |id, stored, cause, limits| {
        let mut encoded = Vec::new();
        for follow_up in &all {
            for message in follow_up(id, &format.read(stored)?, cause) {
                let message = message.into_encoded(limits)?;
                // One for a type that this build lacks is kept in its inbox, and listed.
                message.check(limits, &|_| true)?;
                encoded.push(message);
            }
        }
        Ok(encoded)
    })
}

const MOST_TERMS: usize = 1000;
const INDEX_NAME_BYTES: usize = 128;

fn index_names<S: Saga>(indexes: &[(&'static str, Terms<S::Data>)]) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for (name, _) in indexes {
        let reason = match name.len() {
            1..=INDEX_NAME_BYTES if name.contains('=') => "`--where` could not name it; leave out the `=`",
            1..=INDEX_NAME_BYTES if names.insert((*name).to_owned()) => continue,
            1..=INDEX_NAME_BYTES => "two indexes have this name; rename one",
            _ => "give it a name of 1 to 128 bytes",
        };
        return Err(Error::invalid(format!("index {name:?} of saga {:?}", S::NAME), reason));
    }
    Ok(names)
}

fn terms<D: Storable>(
    indexes: Vec<(&'static str, Terms<D>)>,
    format: Format<D>,
) -> Look<BTreeSet<(String, String)>> {
    Box::new(move |stored, _| {
        let mut all = BTreeSet::new();
        if indexes.is_empty() {
            return Ok(all);
        }
        let data = format.read(stored)?;
        for (name, terms) in &indexes {
            let terms = terms(&data);
            if terms.len() > MOST_TERMS {
                let reason = format!("it has {} terms for this run; give at most {MOST_TERMS}", terms.len());
                return Err(Error::invalid(format!("index {name:?}"), reason));
            }
            all.extend(terms.iter().map(|term| ((*name).to_owned(), clipped_term(term).to_owned())));
        }
        Ok(all)
    })
}

fn check<T: Storable>(format: Format<T>) -> Check {
    Box::new(move |stored| format.read(stored).map(drop))
}

fn look<T: Storable, R: 'static>(format: &Format<T>, look: Box<dyn Fn(&T) -> R + Send + Sync>) -> Look<R> {
    let format = format.clone();
    Box::new(move |stored, _| Ok(look(&format.read(stored)?)))
}

fn needs<T: Storable>(throttling: Throttling<T>, input: &Format<T>) -> Needs {
    let head_start = throttling.head_start.map(|head_start| look(input, head_start));
    let mut needs = Needs { list: Vec::new(), head_start };
    for (throttle, key) in throttling.throttles {
        needs.add(Need::of(throttle, key.map(|key| look(input, key))));
    }
    needs
}

/// A saga's plan and options, checked and with their types erased.
pub struct Definition {
    pub(crate) name: &'static str,
    pub(crate) plan: Compiled,
    pub(crate) deadline: Option<Duration>,
    pub(crate) forget_after: Option<Duration>,
    /// The throttles of a whole run.
    pub(crate) needs: Needs,
    /// Makes the first data from the input.
    pub(crate) first_data: Look<Payload>,
    pub(crate) check_input: Check,
    pub(crate) check_data: Check,
    pub(crate) same_input: SameInput,
    pub(crate) follow_ups: FollowUps,
    /// Reads the data, and writes it as this build would.
    pub(crate) rewrite_data: Look<Payload>,
    pub(crate) indexes: BTreeSet<String>,
    /// The data's terms, each after its index's name.
    pub(crate) terms: Look<BTreeSet<(String, String)>>,
    pub(crate) stuck_when_exhausted: bool,
    /// Whether its runs migrate by themselves.
    pub(crate) migrates: bool,
}

impl Definition {
    /// Has `lay_out` build the saga's plan, and checks it.
    pub fn new<S: Saga>(
        saga: S,
        options: SagaOptions<S>,
        lay_out: impl FnOnce(&S, &mut Plan<S>) -> Result<(), Error>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let plan = Plan::of(saga, options.data.clone(), limits, lay_out)?;
        let (input, data) = (options.input.clone(), options.data.clone());
        Ok(Self {
            name: S::NAME,
            plan: plan.compile()?,
            deadline: options.deadline,
            forget_after: options.forget_after,
            needs: needs(options.throttling, &input),
            follow_ups: follow_ups(options.follow_ups, data.clone()),
            rewrite_data: {
                let data = data.clone();
                Box::new(move |stored, limits| Ok(data.write(&data.read(stored)?, limits)?.payload))
            },
            indexes: index_names::<S>(&options.indexes)?,
            terms: terms(options.indexes, data.clone()),
            stuck_when_exhausted: options.stuck_when_exhausted,
            migrates: options.migrates,
            check_input: check(input.clone()),
            check_data: check(data.clone()),
            first_data: Box::new(move |stored, limits| {
                // The input is of the data's own type, whose conversion changes nothing.
                if data.would_write(stored) {
                    return Ok(stored.clone());
                }
                data.write_with_copy(&input.read(stored)?.into(), limits)
            }),
            same_input: Box::new(move |one, other| {
                Ok(one == other || options.input.read(one)? == options.input.read(other)?)
            }),
        })
    }

    /// The stored type.
    pub fn kind(&self) -> Kind {
        Kind::new(Family::Saga, self.name)
    }

    /// The throttles of each step, retired ones included, in the order of the steps' names.
    pub(crate) fn step_needs(&self) -> impl Iterator<Item = &Needs> {
        let nodes: BTreeMap<_, _> = self.plan.library.nodes.iter().collect();
        nodes.into_values().filter_map(|declared| match &declared.code {
            Code::Step(step) => Some(&step.needs),
            _ => None,
        })
    }

    /// The names of those that have an `at_most_once` step, or a child that has.
    pub(crate) fn once_only(all: &[Arc<Self>]) -> BTreeSet<&'static str> {
        let mut found = BTreeSet::new();
        loop {
            let runs_once = |code: &Code| match code {
                Code::Step(step) => step.at_most_once,
                Code::Call(call) => call.is_child() && found.contains(call.callee.name()),
                _ => false,
            };
            let now =
                all.iter().filter(|saga| saga.plan.library.nodes.values().any(|node| runs_once(&node.code)));
            let now = BTreeSet::from_iter(now.map(|saga| saga.name));
            if now == found {
                return found;
            }
            found = now;
        }
    }

    /// Fails if a run could not decode what `body` holds.
    pub fn check_payload(&self, body: &Body) -> Result<(), Error> {
        match body {
            Body::Start { input, .. } => (self.first_data)(input, &Limits::widest()).map(drop),
            Body::Signal(name, payload) | Body::KeyedSignal { name, payload, .. } => {
                self.check_signal(name, payload)
            }
            _ => Ok(()),
        }
    }

    /// A value that does not decode would block the run for good, so it is refused on arrival.
    pub(crate) fn check_signal(&self, signal: &str, value: &Payload) -> Result<(), Error> {
        self.plan.library.signals.get(signal).map_or(Ok(()), |signal| (signal.check)(value))
    }

    /// Checks that what the plan calls is registered, and that its children can be undone.
    pub fn check_callees(
        &self,
        sagas: &[Arc<Self>],
        is_registered: impl Fn(&Kind) -> bool,
    ) -> Result<(), Error> {
        for (node, callee) in &self.plan.callees {
            let child = sagas.iter().find(|saga| saga.kind() == *callee);
            let mut nodes = child.iter().flat_map(|child| &child.plan.shape.nodes);
            let reason = match nodes
                .find(|node| matches!(node.role, NodeRole::PointOfNoReturn | NodeRole::RestartIf))
            {
                Some(barrier) => format!(
                    "a child must be able to be undone, and {callee} cannot be after {:?}; remove that node, or start it with a message",
                    barrier.name
                ),
                None if is_registered(callee) => continue,
                None => format!("{callee} is not registered; add it to the builder"),
            };
            return Err(Error::invalid(format!("plan of saga {:?}, at {node:?}", self.name), reason));
        }
        Ok(())
    }
}
