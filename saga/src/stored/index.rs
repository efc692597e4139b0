//! A run's terms, and the rows by which runs are found from them.

use std::collections::BTreeSet;

use redrive_core::rows::{self, Space};
use redrive_core::store::{Key, KeyReader, StoreError};
use redrive_core::{Address, Family};
use serde::{Deserialize, Serialize};

/// Terms that agree this far count as one, so that no data can make a row's key too long.
const TERM_BYTES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Indexed {
    /// Each after its index's name.
    pub(crate) terms: BTreeSet<(String, String)>,
    /// Why they could not be worked out for the present data.
    pub(crate) trouble: Option<String>,
}

pub(crate) fn clipped_term(term: &str) -> &str {
    &term[..term.floor_char_boundary(TERM_BYTES)]
}

/// The start of the keys of the runs that have `term`. Each ends with the run's id.
pub(crate) fn prefix(saga: &str, index: &str, term: &str) -> Key {
    rows::key(Space::Index).text(saga).text(index).text(clipped_term(term))
}

pub(crate) fn key(run: &Address, (index, term): &(String, String)) -> Vec<u8> {
    prefix(run.kind().name(), index, term).text(run.id()).into()
}

/// The run, and the index and term, in a row's key.
pub(crate) fn parse(key: &[u8]) -> Result<(Address, (String, String)), StoreError> {
    let mut reader = KeyReader::new(key);
    reader.byte()?;
    let (saga, index, term) = (reader.text()?, reader.text()?, reader.text()?);
    Ok((Address::new(Family::Saga, &saga, &reader.text()?), (index, term)))
}
