//! Following a projection's progress, and reading a view.

use std::marker::PhantomData;
use std::sync::Arc;

use super::behavior::address_of;
use super::consumer::read_row;
use super::{Progress, ProjectionKind, View};
use crate::host::{HeadNote, Link, Node, Topic};
use crate::message::{Action, Instruction};
use crate::rows::{self, Space};
use crate::scan::Scan;
use crate::store::{KeyRange, Offset};
use crate::{Address, Error};

/// A way to follow and rebuild one projection or view.
#[derive(Clone, Debug)]
pub struct ProjectionHandle {
    link: Link,
    address: Address,
}

impl ProjectionHandle {
    #[doc(hidden)]
    pub fn new(link: Link, name: &str) -> Self {
        Self { link, address: address_of(name) }
    }

    /// The projection's address.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Without this check, a view that was never registered would only look empty.
    async fn node(&self) -> Result<Arc<Node>, Error> {
        let node = self.link.node().await?;
        node.check_registered::<ProjectionKind>(self.address.kind())?;
        Ok(node)
    }

    /// How far it has come, as stored.
    pub async fn progress(&self) -> Result<Progress, Error> {
        let head = self.node().await?.reader().head(&self.address).await?;
        Ok(Progress::of(&HeadNote::of(&head.unwrap_or_default())?)?)
    }

    /// Waits until it has handled every event that is stored now. While it is failing or paused,
    /// that may be never.
    pub async fn caught_up(&self) -> Result<(), Error> {
        let node = self.link.node().await?;
        let kind = node.factory::<ProjectionKind>(self.address.kind())?;
        let end = node.reader().position().await?.offset;
        // The log is known to hold nothing that it has yet to handle up to here.
        let mut searched = Offset::START;
        loop {
            // A write to the source may erase the event that is waited for.
            let news = node.subscribe(vec![
                Topic::Stream(self.address.clone()),
                Topic::Kind(kind.feed.source.clone()),
            ])?;
            let next = kind.cursor(self.progress().await?.offset.max(searched)).next(&node, false).await?;
            let Some(unhandled) = next.iter().flatten().find(|event| event.offset <= end) else {
                return Ok(());
            };
            searched = (u64::from(unhandled.offset) - 1).into();
            news.wait().await?;
        }
    }

    /// Starts it again from the first event. A view is emptied in the same commit.
    pub async fn rebuild(&self) -> Result<(), Error> {
        let instruction = Instruction { action: Action::Rebuild, reason: None };
        self.node().await?.instruction(&self.address, instruction).await
    }
}

/// A way to read one view. It lags the events a little; see [`ProjectionHandle::caught_up`].
pub struct ViewHandle<V> {
    projection: ProjectionHandle,
    view: PhantomData<fn() -> V>,
}

impl<V: View> ViewHandle<V> {
    #[doc(hidden)]
    pub fn new(link: Link) -> Self {
        Self { projection: ProjectionHandle::new(link, V::NAME), view: PhantomData }
    }

    /// The projection that fills the view.
    pub fn projection(&self) -> &ProjectionHandle {
        &self.projection
    }

    /// The row under `key`.
    pub async fn get(&self, key: &str) -> Result<Option<V::Row>, Error> {
        let node = self.projection.node().await?;
        node.limits().check_id(key, format_args!("a key of view {:?}", V::NAME))?;
        let stored = node.reader().row(&rows::owned(Space::View, &self.projection.address).text(key)).await?;
        stored.map(|stored| read_row(&V::format(), &stored)).transpose()
    }

    /// Up to `limit` rows whose keys begin with `prefix` and come after `after`, in key order.
    pub async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, V::Row)>, Error> {
        let (node, format) = (self.projection.node().await?, V::format());
        let key = || rows::owned(Space::View, &self.projection.address);
        let mut range = KeyRange::prefix(&key().text_prefix(prefix));
        if let Some(after) = after {
            range = range.after(&key().text(after));
        }
        let rows = Scan::rows(node.reader(), range).take(limit).await?;
        rows.iter()
            .map(|row| Ok((rows::owner_of(&row.key)?.1.text()?, read_row(&format, &row.value)?)))
            .collect()
    }
}

impl<V> Clone for ViewHandle<V> {
    fn clone(&self) -> Self {
        Self { projection: self.projection.clone(), view: PhantomData }
    }
}

crate::opaque_debug!(ViewHandle<V>);
