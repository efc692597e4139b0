//! A message that an entity under test has sent.

use std::fmt;

use redrive::internal::core::Limits;
use redrive::internal::core::message::EncodedMessage;
use redrive::{Address, Error, Message};
use serde::de::DeserializeOwned;

/// A message that was sent. It equals the message that [`redrive::to`] makes for the same target
/// and content.
#[derive(Clone)]
pub struct Sent(pub(crate) EncodedMessage);

impl Sent {
    /// Its target.
    pub fn to(&self) -> &Address {
        &self.0.to
    }

    /// The command, the input or the signal's value in it.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.0.body.payload().ok_or_else(|| Error::decode::<T>("the message has no content"))?.decode()
    }
}

impl<M: Into<Message> + Clone> PartialEq<M> for Sent {
    fn eq(&self, message: &M) -> bool {
        let Ok(mut expected) = message.clone().into().into_encoded(&Limits::widest()) else { return false };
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
        let body = self.0.body.payload().map(|payload| String::from_utf8_lossy(payload.bytes()));
        write!(f, "Sent({}, {})", self.0.to, body.unwrap_or_default())
    }
}
