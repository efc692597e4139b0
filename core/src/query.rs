//! Reading events as streams, current or live, and ids in pages.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::host::{Link, Node, Topic};
use crate::scan::Scan;
use crate::store::{Event, EventData, Key, KeyRange, LogFilter, Marks, Offset};
use crate::{Address, Entity, Error, Kind, Timestamp, panic};

const PAGE: usize = 512;

/// An event, or a change of state, with where and when it happened.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Envelope<T> {
    /// The id of its entity or record.
    pub id: String,
    /// Its number there: for durable state and records, the revision. The events that an upcaster
    /// makes of one stored event share its number and its offset.
    pub sequence: u64,
    /// Its place among all events, from which a query can go on.
    pub offset: Offset,
    /// When it was decided.
    pub time: Timestamp,
    /// Its tags, sorted.
    pub tags: Vec<String>,
    /// Its metadata.
    pub metadata: Vec<(String, String)>,
    /// The event itself.
    pub event: T,
}

impl<T> Envelope<T> {
    /// For the test kit.
    #[doc(hidden)]
    pub fn loose(id: String, sequence: u64, event: T) -> Self {
        let (time, tags, metadata) = Default::default();
        Self { id, sequence, offset: sequence.into(), time, tags, metadata, event }
    }
}

/// Turns a stored event into none, one or many values.
pub type Decoder<T> = Arc<dyn Fn(&EventData, &mut dyn FnMut(T)) -> Result<(), Error> + Send + Sync>;

/// The decoder that an entity's own recovery uses.
pub fn decoder<E: Entity>() -> Decoder<E::Event> {
    let events = E::options().events;
    Arc::new(move |stored, each| events.read(stored, each))
}

pub(crate) fn decode<T>(decoder: &Decoder<T>, stored: &Event) -> Result<Vec<Envelope<T>>, Error> {
    let mut envelopes = Vec::new();
    let mut wrap = |event| {
        envelopes.push(Envelope {
            id: stored.address.id().to_owned(),
            sequence: crate::revision::of_event(stored),
            offset: stored.offset,
            time: stored.time,
            tags: stored.data.tags.clone(),
            metadata: stored.data.metadata.clone(),
            event,
        });
    };
    let decoded = panic::catch(|| decoder(&stored.data, &mut wrap));
    match decoded.map_err(|message| Error::Panicked { address: stored.address.clone(), message })? {
        Err(Error::Decode { type_name, reason, cause }) => Err(Error::Decode {
            type_name,
            cause,
            reason: format!("event {} of {}: {reason}", stored.sequence, stored.address),
        }),
        Err(Error::Sealed { key_id, .. }) => {
            Err(Error::Sealed { subject: format!("event {} of {}", stored.sequence, stored.address), key_id })
        }
        other => other.map(|()| envelopes),
    }
}

/// The queries on one entity type's events.
pub struct Events<E> {
    link: Link,
    entity: PhantomData<fn() -> E>,
}

impl<E: Entity> Events<E> {
    #[doc(hidden)]
    pub fn new(link: Link) -> Self {
        Self { link, entity: PhantomData }
    }

    /// Every event of the type, in commit order.
    pub fn all(&self) -> Query<E::Event> {
        Query::new(self.link.clone(), E::options().kind(), decoder::<E>())
    }

    /// The events with this tag, in commit order.
    pub fn by_tag(&self, tag: impl Into<String>) -> Query<E::Event> {
        let mut query = self.all();
        query.cursor.tag = Some(tag.into());
        query
    }

    /// One entity's events with these sequence numbers, in order. `..` is all of them.
    pub fn by_id(&self, id: impl AsRef<str>, sequences: impl RangeBounds<u64>) -> Query<E::Event> {
        let first = match sequences.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 1,
        };
        let last = match sequences.end_bound() {
            Bound::Included(last) => *last,
            Bound::Excluded(after) => after.saturating_sub(1),
            Bound::Unbounded => u64::MAX,
        };
        let mut query = self.all();
        query.cursor.stream = Some(StreamCursor {
            address: E::options().kind().address(id.as_ref()),
            next: first.max(1),
            last,
        });
        query
    }

    /// Up to `limit` ids that begin with `prefix` and come after `after`, in the order of their
    /// bytes. Erased entities are left out.
    pub async fn ids(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<String>, Error> {
        ids(&self.link, &E::options().kind(), prefix, after, limit).await
    }
}

/// The address keys of `kind`'s ids that begin with `prefix` and come after `after`.
pub fn id_range(kind: &Kind, prefix: &str, after: Option<&str>) -> KeyRange {
    let range = KeyRange::prefix(&Key::new().kind(kind).text_prefix(prefix));
    match after {
        Some(after) => range.after(&Key::new().kind(kind).text(after)),
        None => range,
    }
}

/// One page of the ids of `kind` whose values are not deleted.
pub async fn ids(
    link: &Link,
    kind: &Kind,
    prefix: &str,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<String>, Error> {
    let (node, mut ids) = (link.node().await?, Vec::new());
    let mut heads = Scan::heads(node.reader(), id_range(kind, prefix, after), None);
    while ids.len() < limit
        && let Some((address, head)) = heads.next().await?
    {
        if head.sequence > 0 && !head.marks.contains(Marks::DELETED) {
            ids.push(address.id().to_owned());
        }
    }
    Ok(ids)
}

/// A question about events, to be run as [`current`](Self::current) or [`live`](Self::live).
#[must_use = "a query reads nothing until `current` or `live` makes it a stream"]
pub struct Query<T> {
    link: Link,
    cursor: Cursor,
    decoder: Decoder<T>,
}

impl<T: Send + 'static> Query<T> {
    #[doc(hidden)]
    pub fn new(link: Link, kind: Kind, decoder: Decoder<T>) -> Self {
        Self { link, cursor: Cursor::log(kind, None, Offset::START), decoder }
    }

    /// Leaves out the events up to and including the one at `offset`.
    pub fn after(mut self, offset: Offset) -> Self {
        self.cursor.after = offset;
        self
    }

    /// Gives events as they are stored, with no upcaster or adapter.
    pub fn raw(self) -> Query<EventData> {
        let decoder: Decoder<EventData> = Arc::new(|stored, each| {
            each(stored.clone());
            Ok(())
        });
        Query { link: self.link, cursor: self.cursor, decoder }
    }

    /// What is stored when the stream is first polled; then it ends.
    pub fn current(self) -> EventStream<T> {
        self.run(false)
    }

    /// What is stored, then each new event once it is on disk. It holds one page at most, so a
    /// slow reader costs the engine nothing.
    pub fn live(self) -> EventStream<T> {
        self.run(true)
    }

    fn run(self, live: bool) -> EventStream<T> {
        let Self { link, cursor, decoder } = self;
        let pages = stream::try_unfold((link, cursor), move |(link, mut cursor)| async move {
            let page = cursor.next(&*link.node().await?, live).await?;
            Ok::<_, Error>(page.map(|page| (stream::iter(page).map(Ok), (link, cursor))))
        });
        let envelopes =
            pages.try_flatten().and_then(move |stored| std::future::ready(decode(&decoder, &stored)));
        EventStream(Some(envelopes.map_ok(|envelopes| stream::iter(envelopes).map(Ok)).try_flatten().boxed()))
    }
}

struct StreamCursor {
    address: Address,
    next: u64,
    last: u64,
}

/// A reader's place in the log, or in one stream.
pub(crate) struct Cursor {
    kind: Kind,
    tag: Option<String>,
    stream: Option<StreamCursor>,
    pub(crate) after: Offset,
    /// Where a current query ends.
    end: Option<Offset>,
}

impl Cursor {
    pub(crate) fn log(kind: Kind, tag: Option<String>, after: Offset) -> Self {
        Self { kind, tag, stream: None, after, end: None }
    }

    /// The next events, at least one, or `None` at the end.
    pub(crate) async fn next(&mut self, node: &Node, live: bool) -> Result<Option<Vec<Event>>, Error> {
        self.check(node)?;
        if !live && self.end.is_none() {
            self.end = Some(node.reader().position().await?.offset);
        }
        let end = self.end.unwrap_or(Offset::END);
        while self.after < end && !self.is_past_bound() {
            // The store may answer without yielding, and a rare filter means many reads.
            tokio::task::consume_budget().await;
            let news = live.then(|| node.subscribe(vec![self.topic()])).transpose()?;
            let after = self.after;
            let (mut events, caught_up) = self.read(node).await?;
            events.retain(|event| after < event.offset && event.offset <= end);
            match news {
                _ if !events.is_empty() => return Ok(Some(events)),
                _ if !caught_up => {}
                Some(news) if !self.is_past_bound() => self.after = self.after.max(news.wait().await?),
                _ => break,
            }
        }
        Ok(None)
    }

    /// The events of the next stretch of the log, which may be none. If it `waits` and is at the
    /// end, that stretch ends with a commit that concerns it or with a milestone.
    pub(crate) async fn next_stretch(&mut self, node: &Node, waits: bool) -> Result<Vec<Event>, Error> {
        self.check(node)?;
        let news = node.subscribe(vec![self.topic(), Topic::Milestone])?;
        let (events, caught_up) = self.read(node).await?;
        if !(waits && caught_up && events.is_empty()) {
            return Ok(events);
        }
        self.after = self.after.max(news.wait().await?);
        Ok(self.read(node).await?.0)
    }

    fn check(&self, node: &Node) -> Result<(), Error> {
        if let Some(stream) = &self.stream {
            node.check_address(&stream.address)?;
        }
        self.tag.as_ref().map_or(Ok(()), |tag| node.limits().check_id(tag, "the tag of a query"))
    }

    fn topic(&self) -> Topic {
        match (&self.stream, &self.tag) {
            (Some(stream), _) => Topic::Stream(stream.address.clone()),
            (None, Some(tag)) => Topic::Tag(self.kind.clone(), tag.clone()),
            (None, None) => Topic::Kind(self.kind.clone()),
        }
    }

    fn is_past_bound(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.next > stream.last)
    }

    /// Reads on, and says whether there was nothing more to read.
    async fn read(&mut self, node: &Node) -> Result<(Vec<Event>, bool), Error> {
        let Some(stream) = &mut self.stream else {
            let filter = LogFilter { kind: Some(self.kind.clone()), tag: self.tag.clone() };
            let page = node.reader().log(&filter, self.after, PAGE).await?;
            self.after = self.after.max(page.reached);
            return Ok((page.events, page.reached >= page.end));
        };
        // Read first, so that every event up to it is in the page unless it has been deleted.
        let written = node.reader().head(&stream.address).await?.map_or(0, |head| head.sequence);
        let page = node.reader().events(&stream.address, stream.next..=stream.last, PAGE).await?;
        if let Some(last) = page.items.last() {
            (stream.next, self.after) = (last.sequence + 1, self.after.max(last.offset));
        }
        if !page.more {
            stream.next = stream.next.max(written + 1);
        }
        Ok((page.items, !page.more))
    }
}

/// The events of a [`Query`]. It ends after its first error.
#[must_use = "streams do nothing unless polled"]
pub struct EventStream<T>(Option<BoxStream<'static, Result<Envelope<T>, Error>>>);

impl<T> EventStream<T> {
    /// The next event, or `None` at the end. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<Envelope<T>, Error>> {
        StreamExt::next(self).await
    }

    /// Every event up to the end.
    pub async fn to_vec(self) -> Result<Vec<Envelope<T>>, Error> {
        self.try_collect().await
    }
}

impl<T> Stream for EventStream<T> {
    type Item = Result<Envelope<T>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.0.as_mut().map_or(Poll::Ready(None), |inner| inner.poll_next_unpin(cx));
        if matches!(next, Poll::Ready(None | Some(Err(_)))) {
            self.0 = None;
        }
        next
    }
}

crate::opaque_debug!(Events<E>, Query<T>, EventStream<T>);
