//! A projection on the host: fetch a page, consume it, commit the offset, and again.

use std::sync::Arc;
use std::time::Duration;

use super::consumer::{Consumed, Consumer, Inside, Outside};
use super::{Bookmark, Feed, Progress, Projection, View};
use crate::host::{Behavior, Call, Factory, HeadNote, Link, Recover, Recovery, Turn};
use crate::message::{Action, Instruction};
use crate::query::{Cursor, decoder};
use crate::rows::{self, Space};
use crate::store::{Event, Head, Marks, Offset, RowChange};
use crate::{Address, Entity, Error, Family, doubling, wire};

/// One registered projection or view.
#[derive(Clone)]
pub struct ProjectionKind {
    link: Link,
    address: Address,
    pub(super) feed: Feed,
    consumer: Arc<dyn Consumer>,
}

pub(super) fn address_of(name: &str) -> Address {
    Address::new(Family::Projection, name, name)
}

impl ProjectionKind {
    /// A projection to the outside.
    pub fn projection<P: Projection>(link: Link, projection: P) -> Self {
        Self::new::<P::Source>(link, P::NAME, P::TAG, false, Outside(projection, decoder::<P::Source>()))
    }

    /// A view in the store.
    pub fn view<V: View>(link: Link, view: V) -> Self {
        Self::new::<V::Source>(link, V::NAME, V::TAG, true, Inside(view, decoder::<V::Source>()))
    }

    fn new<E: Entity>(
        link: Link,
        name: &str,
        tag: Option<&str>,
        is_view: bool,
        consumer: impl Consumer,
    ) -> Self {
        let feed = Feed { source: E::options().kind(), tag: tag.map(str::to_owned), is_view };
        Self { link, address: address_of(name), feed, consumer: Arc::new(consumer) }
    }

    pub(super) fn cursor(&self, after: Offset) -> Cursor {
        Cursor::log(self.feed.source.clone(), self.feed.tag.clone(), after)
    }

    /// Where its one instance lives.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl Factory for ProjectionKind {
    fn create(&self, _: &Address) -> Box<dyn Behavior> {
        Box::new(Follower {
            kind: self.clone(),
            progress: Progress::default(),
            page: PageInHand::None,
            has_looked: false,
        })
    }

    fn residents(&self) -> Vec<Address> {
        vec![self.address.clone()]
    }
}

/// A stretch of the log.
struct Page {
    /// Those of its events that are for this projection.
    events: Vec<Event>,
    end: Offset,
}

/// The next page, or why it could not be read.
struct Fetched(Result<Page, Error>);

impl Call for Fetched {
    type To = Follower;
    type Reply = ();

    fn decide(self, follower: &mut Follower, turn: &mut Turn<'_>) -> Result<(), Error> {
        match self.0 {
            _ if turn.is_closing() => {}
            Ok(page) => follower.consume(page, turn),
            Err(error) => {
                follower.record(Consumed { error: Some(error.to_string()), ..Consumed::default() }, turn)
            }
        }
        Ok(())
    }
}

impl Call for Consumed {
    type To = Follower;
    type Reply = ();

    fn decide(self, follower: &mut Follower, turn: &mut Turn<'_>) -> Result<(), Error> {
        match follower.page {
            PageInHand::OfEarlierState => follower.page = PageInHand::None,
            PageInHand::None | PageInHand::Fetching | PageInHand::Consuming => follower.record(self, turn),
        }
        Ok(())
    }
}

/// The page that is being fetched or consumed. There is one at a time, which keeps events in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PageInHand {
    None,
    Fetching,
    Consuming,
    /// It was begun before a reload, as for a rebuild, so what comes of it is dropped.
    OfEarlierState,
}

pub(super) struct Follower {
    kind: ProjectionKind,
    progress: Progress,
    page: PageInHand,
    /// Whether this state has fetched a page.
    has_looked: bool,
}

impl Recover for Follower {
    fn recovery(&self) -> Recovery {
        Recovery::default()
    }

    fn begin(&mut self, _: &Head, note: &HeadNote) -> Result<(), Error> {
        self.progress = Progress::of(note)?;
        Ok(())
    }

    fn replay(&mut self, _: &Event) -> Result<(), Error> {
        Ok(())
    }
}

impl Follower {
    fn save(&self, turn: &mut Turn<'_>) {
        let bookmark = Bookmark { progress: self.progress.clone(), feed: Some(self.kind.feed.clone()) };
        turn.set_detail(wire::encode_v2(&bookmark));
        turn.set_marks(Marks::ATTENTION.when(self.progress.error.is_some()));
    }

    fn fetch(&mut self, turn: &mut Turn<'_>) {
        let (link, failures) = (self.kind.link.clone(), self.progress.failures);
        let mut cursor = self.kind.cursor(self.progress.offset);
        // Finding no event is worth storing after a failure, whose error that clears, and at first,
        // so that the next `open` does not read the same stretch.
        let waits = failures == 0 && self.has_looked;
        self.has_looked = true;
        let fetch = async move {
            if failures > 0 {
                tokio::time::sleep(doubling(Duration::from_millis(200), Duration::from_mins(1), failures))
                    .await;
            }
            let events = cursor.next_stretch(&*link.node().await?, waits).await?;
            Ok(Page { events, end: cursor.after })
        };
        turn.wait_for(async { Fetched(fetch.await) });
    }

    fn consume(&mut self, Page { events, end }: Page, turn: &mut Turn<'_>) {
        self.page = PageInHand::Consuming;
        let (kind, last) = (self.kind.clone(), events.last().map(|event| event.offset));
        turn.spawn(async move {
            let Ok(node) = kind.link.node().await else { return Consumed::default() };
            let mut consumed = kind.consumer.consume(&node, &kind.address, events).await;
            if consumed.reached == last {
                consumed.reached = Some(end);
            }
            consumed
        });
    }

    fn record(&mut self, consumed: Consumed, turn: &mut Turn<'_>) {
        let progress = &mut self.progress;
        if let Some(error) = &consumed.error {
            tracing::warn!(address = %turn.address(), error, "a projection failed, and backs off");
        }
        let earlier_failures = if consumed.reached.is_some() { 0 } else { progress.failures };
        progress.failures = if consumed.error.is_some() { earlier_failures.saturating_add(1) } else { 0 };
        progress.offset = consumed.reached.unwrap_or(progress.offset);
        progress.error = consumed.error;
        for change in consumed.rows {
            turn.change_row(change);
        }
        self.page = PageInHand::None;
        self.save(turn);
    }
}

impl Behavior for Follower {
    fn recovered(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        if turn.tasks() > 0 {
            self.page = PageInHand::OfEarlierState;
        }
        self.save(turn);
        Ok(())
    }

    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        match instruction.action {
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
        self.save(turn);
        Ok(())
    }

    /// Two nodes must not handle its events at once.
    fn holds_up_move(&self) -> bool {
        matches!(self.page, PageInHand::Consuming | PageInHand::OfEarlierState)
    }

    fn conclude(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        if self.page == PageInHand::None && !self.progress.paused && !turn.is_closing() {
            self.page = PageInHand::Fetching;
            self.fetch(turn);
        }
        Ok(())
    }
}

crate::opaque_debug!(ProjectionKind);
