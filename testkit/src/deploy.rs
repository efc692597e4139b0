//! Holding a store against a build, before that build is deployed on it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use redrive::admin::Admin;
use redrive::internal::core::host::{Behavior, Factory, HeadNote, Recover, Recovery, replay};
use redrive::internal::core::message::{Body, EncodedMessage, StoredMessage, Timer};
use redrive::internal::core::rows::{self, Space};
use redrive::internal::core::scan::Scan;
use redrive::internal::core::{panic, wire};
use redrive::internal::saga::{Definition, Keys, check_fit, inspect_key};
use redrive::store::{Event, Head, KeyRange, Marks, Reader, Row};
use redrive::{Address, Builder, Error, Family, Kind, Payload, Record, SnapshotSelection, TimerInfo};

type RecordCheck = fn(&Payload) -> Result<(), Error>;

/// Something in a store that a build could not go on with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misfit {
    /// The run, entity, state, record, named timer or signal's key.
    pub address: Address,
    /// What is wrong, and what would mend it.
    pub problem: String,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.address, self.problem)
    }
}

/// Lists what a build would block or could not decode in a store, and the runs that would miss a required node.
///
/// It reads every run, entity, durable state, signal's key, pending message and timer, and the records of
/// the types that it is told of. It runs upcasters and folds, but no step or command, and writes
/// nothing.
#[must_use = "a check does nothing until it is run"]
pub struct DeployCheck {
    builder: Builder,
    records: BTreeMap<&'static str, RecordCheck>,
}

impl DeployCheck {
    /// A check of the types that are registered on `builder`.
    pub fn new(builder: Builder) -> Self {
        Self { builder, records: BTreeMap::new() }
    }

    /// Also checks a type of record, which no builder knows of.
    pub fn records<R: Record>(mut self) -> Self {
        self.records.insert(R::NAME, |stored| R::format().read(stored).map(drop));
        self
    }

    /// Checks the store that `admin` reaches, as it is at this moment. An empty list means that
    /// everything fits. An error means that `open` would refuse the builder, or that the store
    /// could not be read.
    pub async fn run(self, admin: &Admin) -> Result<Vec<Misfit>, Error> {
        let application = self.builder.into_application()?;
        let mut checker = Checker {
            store: application.opening(admin.freeze().await?),
            sagas: application.sagas.into_iter().map(|saga| (saga.kind(), saga)).collect(),
            factories: application.factories,
            keys: application.keys,
            records: self.records,
            unregistered: BTreeSet::new(),
        };
        let mut misfits = checker.streams().await?;
        misfits.extend(checker.rows(Space::Inbox, "a message to it", Checker::stored_message).await?);
        misfits.extend(checker.rows(Space::Timer, "one of its timers", Checker::timer).await?);
        Ok(misfits)
    }
}

struct Checker {
    store: Arc<dyn Reader>,
    sagas: BTreeMap<Kind, Arc<Definition>>,
    factories: BTreeMap<Kind, Arc<dyn Factory>>,
    keys: Keys,
    records: BTreeMap<&'static str, RecordCheck>,
    /// Types of entity that have been reported as missing, which is done once for each.
    unregistered: BTreeSet<Kind>,
}

fn guarded(address: &Address, code: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    panic::catch(code).map_err(|message| Error::panicked(address, message))?
}

/// What went wrong, unless it was the store that failed.
fn problem(result: Result<(), Error>) -> Result<Option<String>, Error> {
    match result {
        Err(error) if error.is_outage() => Err(error),
        Err(Error::Recovery { reason, .. }) => Ok(Some(reason)),
        other => Ok(other.err().map(|error| error.to_string())),
    }
}

impl Checker {
    async fn streams(&mut self) -> Result<Vec<Misfit>, Error> {
        let (store, mut misfits) = (self.store.clone(), Vec::new());
        let mut heads = Scan::heads(&*store, KeyRange::all(), None);
        while let Some((address, head)) = heads.next().await? {
            let problem = match address.kind().family() {
                Family::Saga => self.run(&address).await?,
                Family::Entity | Family::State => problem(self.entity(&address, &head).await)?,
                Family::Record => problem(self.record(&address, &head).await)?,
                Family::Timer => problem(self.named_timer(&address).await)?,
                Family::Signal => problem(self.key(&address, &head).await)?,
                _ => None,
            };
            misfits.extend(problem.map(|problem| Misfit { address, problem }));
        }
        Ok(misfits)
    }

    async fn run(&self, address: &Address) -> Result<Option<String>, Error> {
        let definition = self.sagas.get(address.kind()).map(|definition| &**definition);
        let fit = check_fit(&*self.store, address, definition, &|message| self.message(message)).await;
        fit.or_else(|error| problem(Err(error)))
    }

    async fn entity(&mut self, address: &Address, head: &Head) -> Result<(), Error> {
        let Some(factory) = self.factories.get(address.kind()) else {
            let first =
                !head.marks.contains(Marks::DELETED) && self.unregistered.insert(address.kind().clone());
            return if first { Err(Error::not_registered(address.kind())) } else { Ok(()) };
        };
        replay(&*self.store, address, head, &mut *factory.create(address)).await?;
        if head.trimmed == 0 && HeadNote::of(head)?.has_snapshots {
            replay(&*self.store, address, head, &mut FromTheStart(factory.create(address))).await?;
        }
        Ok(())
    }

    async fn record(&self, address: &Address, head: &Head) -> Result<(), Error> {
        let check = self.records.get(address.kind().name()).filter(|_| !head.marks.contains(Marks::DELETED));
        let Some(check) = check else { return Ok(()) };
        let latest = self.store.events(address, head.sequence..=head.sequence, 1).await?.items;
        latest.iter().try_for_each(|event| guarded(address, || check(&event.data.payload)))
    }

    async fn named_timer(&self, address: &Address) -> Result<(), Error> {
        TimerInfo::load_message(&*self.store, address).await?.map_or(Ok(()), |message| self.message(&message))
    }

    async fn key(&self, address: &Address, head: &Head) -> Result<(), Error> {
        let Some(key) = inspect_key(&*self.store, address, head).await? else { return Ok(()) };
        // A key with no value has runs that wait, and senders must still be able to reach those.
        self.sent_by_key(address, &Body::Internal(Vec::new()))?;
        key.values.into_iter().try_for_each(|(_, value)| {
            let body = Body::Signal(address.kind().name().to_owned(), value);
            self.message(&EncodedMessage::new(address.clone(), body))
        })
    }

    fn sent_by_key(&self, key: &Address, body: &Body) -> Result<(), Error> {
        self.keys.check_payload(key.kind(), body).map_err(|error| match error {
            Error::NotRegistered { .. } => Error::recovery(
                key,
                format!(
                    "no plan waits for {} with a key; keep such a wait, under `plan.retired` if need be, or \
                     add `on_unclaimed` for it",
                    key.kind()
                ),
            ),
            other => other,
        })
    }

    async fn rows(
        &self,
        space: Space,
        what: &str,
        check: fn(&Self, &Address, &[u8]) -> Result<(), Error>,
    ) -> Result<Vec<Misfit>, Error> {
        let (mut rows, mut misfits) =
            (Scan::rows(&*self.store, KeyRange::prefix(&rows::key(space))), Vec::new());
        while let Some(Row { key, value }) = rows.next().await? {
            let (address, _) = rows::owner_of(&key)?;
            let problem = problem(check(self, &address, &value))?;
            misfits.extend(problem.map(|problem| Misfit { address, problem: format!("{what}: {problem}") }));
        }
        Ok(misfits)
    }

    fn stored_message(&self, _: &Address, row: &[u8]) -> Result<(), Error> {
        self.message(&StoredMessage::decode(row)?.message)
    }

    fn timer(&self, owner: &Address, row: &[u8]) -> Result<(), Error> {
        let command = wire::decode::<Timer>(row, "a timer")?.payload;
        let command = command.filter(|_| matches!(owner.kind().family(), Family::Entity | Family::State));
        command.map_or(Ok(()), |command| {
            self.message(&EncodedMessage::new(owner.clone(), Body::Command(command)))
        })
    }

    fn message(&self, EncodedMessage { to, body, .. }: &EncodedMessage) -> Result<(), Error> {
        guarded(to, || match (self.sagas.get(to.kind()), self.factories.get(to.kind()), body) {
            (Some(saga), ..) => saga.check_payload(body),
            (_, Some(factory), _) => factory.check_payload(body),
            _ if to.kind().family() == Family::Signal && body.payload().is_some() => {
                self.sent_by_key(to, body)
            }
            (.., Body::Start { .. } | Body::Command(_)) => Err(Error::not_registered(to.kind())),
            _ => Ok(()),
        })?;
        let Body::Start { on_completed, on_compensated, .. } = body else { return Ok(()) };
        on_completed.iter().chain(on_compensated).try_for_each(|message| self.message(message))
    }
}

/// Also folds the events behind an entity's snapshots, which queries and projections still read.
struct FromTheStart(Box<dyn Behavior>);

impl Recover for FromTheStart {
    fn recovery(&self) -> Recovery {
        Recovery { snapshots: SnapshotSelection::NONE, ..self.0.recovery() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.0.replay(event)
    }
}

redrive::internal::core::opaque_debug!(DeployCheck);
