//! An entity's commands and their outcomes on their way between nodes, in the formats that messages use.

use super::Entity;
use super::behavior::{Outcome, Piped, Request};
use crate::host::Portable;
use crate::message::Answer;
use crate::{Error, Limits, Payload};

fn pack_command<E: Entity>(command: &E::Command) -> Result<Payload, Error> {
    Ok(E::options().commands.write(command, &Limits::widest())?.payload)
}

/// Only a caller's request travels, which has no `reply_to` and no instant.
impl<E: Entity> Portable for Request<E> {
    fn pack(&self) -> Result<Vec<u8>, Error> {
        (pack_command::<E>(&self.command)?, self.awaited).pack()
    }

    fn unpack(bytes: &[u8]) -> Result<Self, Error> {
        let (command, awaited) = Portable::unpack(bytes)?;
        Ok(Self::new(E::options().commands.read(&command)?, awaited))
    }
}

impl<E: Entity> Portable for Piped<E> {
    fn pack(&self) -> Result<Vec<u8>, Error> {
        match &self.0 {
            Ok(command) => Ok(pack_command::<E>(command)?),
            Err(panic) => Err(panic.clone()),
        }
        .pack()
    }

    fn unpack(bytes: &[u8]) -> Result<Self, Error> {
        Ok(Self(match Portable::unpack(bytes)? {
            Ok(command) => Ok(E::options().commands.read(&command)?),
            Err(panic) => Err(panic),
        }))
    }
}

impl<E: Entity> Portable for Outcome<E> {
    fn pack(&self) -> Result<Vec<u8>, Error> {
        self.to_answer(&E::options(), &Limits::widest(), String::new)?.pack()
    }

    fn unpack(bytes: &[u8]) -> Result<Self, Error> {
        Self::of_answer(&Answer::unpack(bytes)?, &E::options())
    }
}
