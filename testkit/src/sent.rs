//! A message that an entity under test has sent.

use std::fmt;

use redrive::internal::core::Limits;
use redrive::internal::core::message::Letter;
use redrive::{Address, Error, Message};
use serde::de::DeserializeOwned;

/// A message that was sent. It equals the message that [`redrive::to`] makes for the same target
/// and content.
#[derive(Clone)]
pub struct Sent(pub(crate) Letter);

impl Sent {
    /// Its target.
    pub fn to(&self) -> &Address {
        &self.0.to
    }

    /// The command, the input or the signal's value in it.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.0.content.payload().ok_or_else(|| Error::decode::<T>("the message has no content"))?.decode()
    }
}

impl<M: Into<Message> + Clone> PartialEq<M> for Sent {
    fn eq(&self, message: &M) -> bool {
        let Ok(mut expected) = message.clone().into().into_letter(&Limits::widest()) else { return false };
        // A job's id is made up when it is sent.
        if expected.to.id().is_empty() {
            expected.to = expected.to.kind().address(self.0.to.id());
        }
        expected == self.0
    }
}

/// Unlike a message, it shows its content, which a failed assertion needs.
impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = self.0.content.payload().map(|payload| String::from_utf8_lossy(payload.bytes()));
        write!(f, "Sent({}, {})", self.0.to, content.unwrap_or_default())
    }
}
