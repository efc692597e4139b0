//! A projection on the host: fetch a page, consume it, commit the offset, and again.

use std::sync::Arc;
use std::time::Duration;

use super::consumer::{Consumed, Consumer, Inside, Outside};
use super::{Progress, Projection, View};
use crate::host::{Behavior, Factory, Handled, Input, Link, Note, Recover, Recovery, Turn, Value, no_reply};
use crate::message::Action;
use crate::query::{Cursor, decoder};
use crate::rows::{self, Space};
use crate::store::{Event, Head, LogFilter, Marks, RowChange};
use crate::{Address, Entity, Error, Family, doubling, wire};

/// One registered projection or view.
#[derive(Clone)]
pub struct ProjectionKind {
    link: Link,
    address: Address,
    pub(super) filter: LogFilter,
    consumer: Arc<dyn Consumer>,
}

pub(super) fn address_of(name: &str) -> Address {
    Address::new(Family::Projection, name, name)
}

impl ProjectionKind {
    /// A projection to the outside.
    pub fn projection<P: Projection>(link: Link, projection: P) -> Self {
        Self::new::<P::Source>(link, P::NAME, P::TAG, Outside(projection, decoder::<P::Source>()))
    }

    /// A view in the store.
    pub fn view<V: View>(link: Link, view: V) -> Self {
        Self::new::<V::Source>(link, V::NAME, V::TAG, Inside(view, decoder::<V::Source>()))
    }

    fn new<E: Entity>(link: Link, name: &str, tag: Option<&str>, consumer: impl Consumer) -> Self {
        let filter = LogFilter { kind: Some(E::options().kind()), tag: tag.map(str::to_owned) };
        Self { link, address: address_of(name), filter, consumer: Arc::new(consumer) }
    }

    /// Where its one instance lives. The engine wakes it at `open`.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl Factory for ProjectionKind {
    fn create(&self, _: &Address) -> Box<dyn Behavior> {
        Box::new(Follower { kind: self.clone(), progress: Progress::default(), busy: false })
    }
}

/// The next page, or why it could not be read.
struct Fetched(Result<Vec<Event>, Error>);

struct Follower {
    kind: ProjectionKind,
    progress: Progress,
    /// A page is being fetched or consumed.
    busy: bool,
}

impl Recover for Follower {
    fn recovery(&self) -> Recovery {
        Recovery::default()
    }

    fn begin(&mut self, _: &Head, note: &Note) -> Result<(), Error> {
        self.progress = Progress::of(note)?;
        Ok(())
    }

    fn replay(&mut self, _: &Event) -> Result<(), Error> {
        Ok(())
    }
}

impl Follower {
    fn save(&self, turn: &mut Turn<'_>) {
        turn.set_detail(wire::encode(&self.progress));
        turn.set_marks(Marks::ATTENTION.when(self.progress.error.is_some()));
    }

    fn fetch(&self, turn: &mut Turn<'_>) {
        let (link, failures) = (self.kind.link.clone(), self.progress.failures);
        let mut cursor = Cursor::log(self.kind.filter.clone(), self.progress.offset);
        let fetch = async move {
            if failures > 0 {
                tokio::time::sleep(doubling(Duration::from_millis(200), Duration::from_mins(1), failures))
                    .await;
            }
            // After a failure it does not wait for events: finding none is what clears the error.
            Ok(cursor.next(&*link.host().await?, failures == 0).await?.unwrap_or_default())
        };
        turn.wait_for(async { Box::new(Fetched(fetch.await)) as Value });
    }

    fn consume(&self, page: Vec<Event>, turn: &mut Turn<'_>) {
        let kind = self.kind.clone();
        turn.spawn(async move {
            Box::new(match kind.link.host().await {
                Ok(host) => kind.consumer.consume(&host, &kind.address, page).await,
                Err(_) => Consumed::default(),
            }) as Value
        });
    }

    fn record(&mut self, consumed: Consumed, turn: &mut Turn<'_>) {
        let progress = &mut self.progress;
        if let Some(error) = &consumed.error {
            tracing::warn!(address = %turn.address(), error, "a projection failed, and backs off");
        }
        let earlier_failures = if consumed.reached.is_some() { 0 } else { progress.failures };
        progress.failures = if consumed.error.is_some() { earlier_failures.saturating_add(1) } else { 0 };
        (progress.offset, progress.error) = (consumed.reached.unwrap_or(progress.offset), consumed.error);
        consumed.rows.into_iter().for_each(|change| turn.change_row(change));
        self.busy = false;
    }
}

impl Behavior for Follower {
    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        match input {
            Input::RecoveryCompleted | Input::Interrupted => {}
            Input::Local(value) => match value
                .downcast::<Fetched>()
                .map(|fetched| fetched.0)
                .map_err(|other| other.downcast::<Consumed>())
            {
                Ok(_) if turn.is_closing() => {}
                Ok(Ok(page)) => self.consume(page, turn),
                Ok(Err(error)) => {
                    self.record(Consumed { error: Some(error.to_string()), ..Consumed::default() }, turn)
                }
                Err(Ok(consumed)) => self.record(*consumed, turn),
                Err(Err(_)) => return Err(Error::not_registered(turn.address().kind())),
            },
            Input::Order(order) => {
                match order.action {
                    Action::Pause => self.progress.paused = true,
                    Action::Resume => self.progress.paused = false,
                    Action::Retry => self.progress.failures = 0,
                    Action::Rebuild => {
                        self.progress = Progress::default();
                        turn.change_row(RowChange::DeleteRange(rows::all_owned(Space::View, turn.address())));
                    }
                    _ => {
                        return Err(Error::refused(
                            turn.address(),
                            "it can only be paused, resumed, retried or rebuilt",
                        ));
                    }
                }
                // This drops the page in hand, which belongs to the old state.
                turn.reload();
            }
            _ => return Err(Error::refused(turn.address(), "it takes no messages")),
        }
        self.save(turn);
        no_reply()
    }

    fn conclude(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !self.busy && !self.progress.paused && !turn.is_closing() {
            self.busy = true;
            self.fetch(turn);
        }
        Ok(())
    }
}

crate::opaque_debug!(ProjectionKind);
