//! A whole store as a sequence of items, for backups, exports and moves.

use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};

use super::{
    Epoch, Item, KeyRange, LogFilter, Offset, Reader, RowChange, Store, StoreError, Write, marker_key,
};
use crate::rows::{self, Space};

const PAGE: usize = 4096;

enum Cursor {
    Streams(KeyRange),
    Events(Offset),
    Rows(KeyRange),
    Done,
}

/// Everything in `source`, in pages. Freeze a live store first.
pub fn dump(source: Arc<dyn Reader>) -> impl Stream<Item = Result<Vec<Item>, StoreError>> + Send {
    stream::try_unfold((source, Cursor::Streams(KeyRange::all())), |(source, cursor)| async move {
        // A store may answer without ever yielding, and a dump is long.
        tokio::task::yield_now().await;
        let (items, next) = match cursor {
            Cursor::Streams(mut range) => {
                let heads = source.next_heads(&mut range, None, PAGE).await?;
                let next =
                    if range.is_empty() { Cursor::Events(Offset::START) } else { Cursor::Streams(range) };
                (heads.into_iter().map(|(address, head)| Item::Stream(address, head)).collect(), next)
            }
            Cursor::Events(after) => {
                let page = source.log(&LogFilter::default(), after, PAGE).await?;
                let next = if page.reached < page.end {
                    Cursor::Events(page.reached)
                } else {
                    Cursor::Rows(KeyRange::all())
                };
                (page.events.into_iter().map(Item::Event).collect(), next)
            }
            Cursor::Rows(range) if range.is_empty() => {
                (vec![Item::Position(source.position().await?)], Cursor::Done)
            }
            Cursor::Rows(mut range) => {
                let rows = source.next_rows(&mut range, PAGE).await?;
                (rows.into_iter().map(Item::Row).collect(), Cursor::Rows(range))
            }
            Cursor::Done => return Ok(None),
        };
        Ok(Some((items, (source, next))))
    })
}

/// Fills the empty store `target` from the pages of a [`dump`]. Until the last page is in, the
/// store is flagged so that no engine opens it.
pub async fn load<E: From<StoreError>>(
    target: &dyn Store,
    pages: impl Stream<Item = Result<Vec<Item>, E>>,
) -> Result<(), E> {
    let reader: &dyn Reader = target;
    // An engine that opened the store and did nothing has left only the marker of its format.
    let has_rows =
        reader.next_rows(&mut KeyRange::all(), 2).await?.iter().any(|row| row.key != *marker_key());
    if has_rows || !reader.heads(KeyRange::all(), None, 1).await?.items.is_empty() {
        return Err(
            StoreError::Rejected { reason: "the target is not empty; choose a new one".to_owned() }.into()
        );
    }
    let flag = || Vec::from(rows::key(Space::Loading));
    let change = |change| target.commit(Epoch::VISITOR, vec![Write::rows(vec![change])]);
    change(RowChange::Put(flag(), Vec::new())).await?;
    let (mut pages, mut ended) = (pin!(pages), false);
    while let Some(items) = pages.try_next().await? {
        ended = items.last().map_or(ended, |item| matches!(item, Item::Position(_)));
        target.restore(items).await?;
    }
    if !ended {
        return Err(StoreError::Rejected {
            reason: "the dump stops before its end; make it again".to_owned(),
        }
        .into());
    }
    change(RowChange::Delete(flag())).await?;
    Ok(())
}

/// Copies `source` into the empty store `target`, telling `progress` how many items each page had.
pub async fn copy(
    source: Arc<dyn Reader>,
    target: &dyn Store,
    mut progress: impl FnMut(usize),
) -> Result<(), StoreError> {
    load(target, dump(source).inspect_ok(|items| progress(items.len()))).await
}
