//! Finding runs by their terms.

use std::fmt::Display;

use redrive_core::scan::{Rows, Scan};
use redrive_core::store::{KeyRange, Reader, Row, StoreError};
use redrive_core::{Address, Error, Family, Kind};

use super::load_machine;
use crate::stored::index;
use crate::stored::rollout::Rollout;
use crate::stored::shape::StoredShape;

/// The runs of one type that have a term, by id.
pub struct Search<'a>(Scan<'a, Rows>);

impl<'a> Search<'a> {
    /// `None` if the type has no such index. Only ids that begin with `id_prefix` and follow `after` are found.
    pub async fn new(
        store: &'a dyn Reader,
        kind: &Kind,
        index: &str,
        term: &str,
        id_prefix: &str,
        after: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let rollout = Rollout::load(store, kind.name()).await?;
        if !rollout.goal.indexes.contains(index) {
            return Ok(None);
        }
        // A bulk action on a part of the runs would look like one on all.
        if !rollout.built.contains(index) {
            let detail =
                "it is still being built, and would miss some runs; try again when an engine has had time";
            let place = format!("the index {index:?} of {kind}");
            return Err(StoreError::Unavailable { place, detail: detail.to_owned() }.into());
        }
        let prefix = index::prefix(kind.name(), index, term);
        let mut range = KeyRange::prefix(&prefix.clone().text_prefix(id_prefix));
        if let Some(after) = after {
            range = range.after(&prefix.text(after));
        }
        Ok(Some(Self(Scan::rows(store, range))))
    }

    /// The error for an index that none of `types` has.
    pub fn no_index(index: &str, types: impl Display) -> Error {
        let reason =
            format!("{types} lacks it; add it with `SagaOptions::index`, and open the store with that build");
        Error::invalid(format!("index {index:?}"), reason)
    }

    /// The next run.
    pub async fn next(&mut self) -> Result<Option<Address>, Error> {
        Ok(self.0.next().await?.map(|row| index::parse(&row.key)).transpose()?.map(|(run, _)| run))
    }
}

/// Every type of saga that has had a plan in the store.
pub async fn saga_kinds(store: &dyn Reader) -> Result<Vec<Kind>, Error> {
    Ok(StoredShape::load(store, None).await?.keys().map(|name| Kind::new(Family::Saga, name)).collect())
}

/// Whether the run has `term` in `index`.
pub async fn has_term(store: &dyn Reader, run: &Address, index: &str, term: &str) -> Result<bool, Error> {
    Ok(store.row(&index::key(run, &(index.to_owned(), term.to_owned()))).await?.is_some())
}

/// Fails unless the run that an index's row names has that term.
pub async fn verify_index_row(store: &dyn Reader, row: &Row) -> Result<(), Error> {
    let (run, term) = index::parse(&row.key)?;
    match load_machine(store, &run).await {
        Ok(machine) if machine.indexed.terms.contains(&term) => Ok(()),
        Ok(_) | Err(Error::NotFound { .. }) => Err(StoreError::damaged(format!(
            "the index {:?} lists {run} under a term that it has not",
            term.0
        ))
        .into()),
        Err(error) => Err(error),
    }
}

/// Fails unless the row says how far a type's runs are up to date.
pub fn verify_rollout_row(row: &Row) -> Result<(), Error> {
    Ok(Rollout::decode(&row.value).map(drop)?)
}

redrive_core::opaque_debug!(Search<'a>);
