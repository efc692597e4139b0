//! Sealing the application's values just outside the store, so that nothing above it knows.
//!
//! What cannot be opened is passed up as it is stored. Whoever needs it then fails as for a value that its build cannot
//! decode, and all else goes on.

#[cfg(feature = "encryption")]
mod keyring;
mod records;
mod store;

#[cfg(feature = "encryption")]
pub use self::keyring::Keyring;
#[cfg(feature = "postgres")]
pub(crate) use self::records::seal_message;
pub(crate) use self::store::{Opening, Sealing, keys_of};
use crate::{Address, BoxError};

/// Encrypts the application's values before they are stored, and decrypts them when they are read.
///
/// Both methods are called for nearly every commit and read, on the engine's own tasks. So they must not block: fetch
/// keys beforehand. `owner` is the run or the entity whose value it is, and is the same when the value is opened. For
/// what one node sends another, its type and its id are empty.
pub trait Sealer: Send + Sync + 'static {
    /// Returns the id of the key that it used, and the ciphertext. After an error or a panic nothing of that decision is
    /// stored: a caller gets the error, and the engine's own work is tried again.
    fn seal(&self, owner: &Address, plain: &[u8]) -> Result<(String, Vec<u8>), BoxError>;

    /// The inverse of [`seal`](Self::seal). After an error or a panic the value stays as it is, and what needs it is blocked.
    fn open(&self, owner: &Address, key_id: &str, sealed: &[u8]) -> Result<Vec<u8>, BoxError>;

    /// The ids of all the keys that it can open, if it knows them. A node that seals with another is then refused by
    /// this one's cluster, and does not leave calls unanswered.
    fn key_ids(&self) -> Option<Vec<String>> {
        None
    }
}
