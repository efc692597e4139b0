//! Listing the keys at which signals, or the runs that want them, wait.

use std::ops::ControlFlow;

use redrive_core::host::HeadNote;
use redrive_core::store::{Head, Reader};

use super::{Admin, Filter, KeyInfo};
use crate::{Address, Error, Family};

impl Admin {
    /// Up to `limit` keys that pass `filter` and have unclaimed values or waiting runs, by signal and key,
    /// after the one at `after`. For the filter, a key's type is the signal's name and its id is the key.
    pub async fn keys(
        &self,
        filter: &Filter,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<KeyInfo>, Error> {
        let store = &*self.reader().await?;
        let (mut keys, mut after) = (Vec::new(), after.cloned());
        while keys.len() < limit {
            let mut heads = Vec::new();
            let gather = |address, head| {
                if !HeadNote::of(&head)?.detail.is_empty() {
                    heads.push((address, head));
                }
                let is_full = keys.len() + heads.len() >= limit;
                Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            };
            filter.walk(store, &[Family::Signal], after.as_ref(), gather).await?;
            let Some((last, _)) = heads.last() else { break };
            after = Some(last.clone());
            for (address, head) in heads {
                keys.extend(read_key(store, &address, head).await?);
            }
        }
        Ok(keys)
    }
}

async fn read_key(store: &dyn Reader, address: &Address, mut head: Head) -> Result<Option<KeyInfo>, Error> {
    loop {
        let key = redrive_saga::inspect_key(store, address, &head).await;
        // A key that was emptied or restated meanwhile only seems to have lost events.
        match store.head(address).await? {
            Some(newer) if key.is_err() && newer != head => head = newer,
            Some(_) => return key,
            None => return Ok(None),
        }
    }
}
