//! Looking at a store of any size in bounded time, and knowing when that has left something out.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use redrive_core::store::{Found, Marks, Order, Page, Read, Reader, StoreFuture};

use super::Admin;

/// Whether a glance has been cut short. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Glance(Arc<AtomicBool>);

impl Glance {
    /// `store`, in which every scan ends after [`Admin::GLANCE`] items.
    pub(super) fn at(&self, store: Arc<dyn Reader>) -> Arc<dyn Reader> {
        Arc::new(Bounded { store, glance: self.clone(), spent: Mutex::default() })
    }

    pub(super) fn cut_short(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What the pages of one scan have in common: the key that it heads for, and its mark.
type Goal = (Vec<u8>, Option<Marks>);

struct Bounded {
    store: Arc<dyn Reader>,
    glance: Glance,
    spent: Mutex<HashMap<Goal, usize>>,
}

impl Reader for Bounded {
    fn read(&self, mut read: Read) -> StoreFuture<'_, Found> {
        fn nothing<T>() -> Page<T> {
            Page { items: Vec::new(), more: false }
        }
        let (goal, limit, end) = match &mut read {
            Read::Heads { range, mark, limit: limit @ 2.. } => {
                ((range.end.clone(), *mark), limit, Found::Heads(nothing()))
            }
            Read::Rows { range, order, limit: limit @ 2.. } => {
                let edge = if *order == Order::Ascending { &range.end } else { &range.start };
                ((edge.clone(), None), limit, Found::Rows(nothing()))
            }
            _ => return self.store.read(read),
        };
        *limit =
            (*limit).min(Admin::GLANCE.saturating_sub(self.spent.lock().get(&goal).copied().unwrap_or(0)));
        if *limit == 0 {
            self.glance.cut_short();
            return Box::pin(async { Ok(end) });
        }
        Box::pin(async move {
            let found = self.store.read(read).await?;
            *self.spent.lock().entry(goal).or_default() += match &found {
                Found::Heads(page) => page.items.len(),
                Found::Rows(page) => page.items.len(),
                _ => 0,
            };
            Ok(found)
        })
    }
}

/// For the command and its console, which are released in step with this crate.
#[doc(hidden)]
impl Admin {
    pub const GLANCE: usize = 10_000;

    /// This, for listing and counting: each call reads only the first [`GLANCE`](Self::GLANCE) of each type,
    /// queue or index. It is not for choosing the targets of an action.
    pub fn glance(&self) -> Self {
        Self { glance: Some(Glance::default()), ..self.clone() }
    }

    /// Whether any call on this glance may have left something out.
    pub fn is_cut_short(&self) -> bool {
        self.glance.as_ref().is_some_and(Glance::is_cut_short)
    }
}
