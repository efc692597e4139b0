//! What travels on the socket. The engine sends [`VERSION`], and then answers each [`Request`]
//! with a `Result<T, RemoteError>`. A frame is a length and one of the engine's own records.

use std::io::{self, ErrorKind};

use redrive_core::message::Instruction;
use redrive_core::store::Read;
use redrive_core::wire;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::{Address, Error, StoreError};

/// Rises with any change to a type that travels.
pub(super) const VERSION: u32 = 2;
/// A client also speaks to release 1, whose answer about its health has no list of damage.
pub(super) const FIRST_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Read(Read),
    /// Answer this connection's later reads as of this moment.
    Freeze,
    Instruction(Address, Instruction),
    Health,
    Compact,
    Repair {
        run: Address,
        instruction: Instruction,
        once: Option<String>,
        is_dry_run: bool,
    },
    State(Address),
}

/// An [`Error`] in transit.
#[derive(Serialize, Deserialize)]
pub(super) enum RemoteError {
    NotFound(Address),
    Finished(Address),
    Refused(Address, String),
    OutcomeUnknown(StoreError),
    Store(StoreError),
    ShuttingDown,
    Standby,
    Conflict(Address, String),
}

impl RemoteError {
    pub(super) fn of_instruction(address: Address, error: Error) -> Self {
        match error {
            Error::NotFound { address, .. } => Self::NotFound(address),
            Error::Finished { address, .. } => Self::Finished(address),
            Error::Refused { address, reason, .. } => Self::Refused(address, reason),
            Error::OutcomeUnknown(cause) => Self::OutcomeUnknown(cause),
            Error::Store(cause) => Self::Store(cause),
            Error::Sealed { subject, key_id, .. } => Self::Store(StoreError::Sealed { subject, key_id }),
            Error::ShuttingDown => Self::ShuttingDown,
            Error::Standby => Self::Standby,
            Error::Conflict { address, reason, .. } => Self::Conflict(address, reason),
            other => Self::Refused(address, other.to_string()),
        }
    }
}

impl From<RemoteError> for Error {
    fn from(fault: RemoteError) -> Self {
        match fault {
            RemoteError::NotFound(address) => Self::not_found(&address),
            RemoteError::Finished(address) => Self::finished(&address),
            RemoteError::Refused(address, reason) => Self::refused(&address, reason),
            RemoteError::OutcomeUnknown(cause) => Self::OutcomeUnknown(cause),
            RemoteError::Store(cause) => cause.into(),
            RemoteError::ShuttingDown => Self::ShuttingDown,
            RemoteError::Standby => Self::Standby,
            RemoteError::Conflict(address, reason) => Self::conflict(&address, 0, reason),
        }
    }
}

pub(super) fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut frame = vec![0; 8];
    wire::append(value, &mut frame);
    let length = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&length.to_be_bytes());
    frame
}

pub(super) async fn send(stream: &mut UnixStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(frame).await
}

pub(super) async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let (length, mut bytes) = (stream.read_u64().await?, Vec::new());
    // Memory is taken as bytes arrive, not on the length's word.
    if stream.take(length).read_to_end(&mut bytes).await? as u64 != length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    wire::decode(&bytes, "a frame").map_err(|_| ErrorKind::InvalidData.into())
}
