//! Putting a command in an entity's inbox from outside the engine.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::Entity;
use super::behavior::Instance;
use crate::Error;
use crate::host::{Call, Turn, Wire};
use crate::message::EncodedMessage;

/// The entity sends the message to itself, so its commit needs no other owner.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Post<E>(pub(super) EncodedMessage, pub(super) PhantomData<fn() -> E>);

impl<E: Entity> Call for Post<E> {
    type To = Instance<E>;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::named("post");

    fn decide(self, _: &mut Instance<E>, turn: &mut Turn<'_>) -> Result<(), Error> {
        turn.send_checked(self.0)
    }
}
