//! Finding ids that differ from a typed one only in letter case.

use std::collections::BTreeSet;

use redrive_core::query::id_range;
use redrive_core::store::{Order, Reader};

use super::Admin;
use super::messages::inboxes;
use crate::{Error, Kind};

/// How many spellings are followed for each type.
const MOST_SPELLINGS: usize = 8;

async fn begins_an_id(store: &dyn Reader, kind: &Kind, prefix: &str) -> Result<bool, Error> {
    Ok(!store.heads(id_range(kind, prefix, None), None, 1).await?.items.is_empty()
        || !store.rows(inboxes(kind, prefix), Order::Ascending, 1).await?.items.is_empty())
}

impl Admin {
    /// For the command: the other spellings of `prefix`, in letter case, with which an id begins. It follows the
    /// index letter by letter, so its cost does not grow with the store.
    #[doc(hidden)]
    pub async fn other_spellings(&self, prefix: &str) -> Result<BTreeSet<String>, Error> {
        let (store, mut all) = (self.reader().await?, BTreeSet::new());
        let cases =
            |c: char| BTreeSet::from([c.to_string(), c.to_lowercase().collect(), c.to_uppercase().collect()]);
        for kind in self.types().await? {
            let mut spellings = vec![String::new()];
            for c in prefix.chars() {
                for begun in std::mem::take(&mut spellings) {
                    for case in cases(c) {
                        let longer = format!("{begun}{case}");
                        if spellings.len() < MOST_SPELLINGS && begins_an_id(&*store, &kind, &longer).await? {
                            spellings.push(longer);
                        }
                    }
                }
            }
            all.extend(spellings);
        }
        all.remove(prefix);
        Ok(all)
    }
}
