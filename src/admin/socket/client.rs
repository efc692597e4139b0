//! The operator's end: a [`Reader`] whose reads the engine answers.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use redrive_core::message::Instruction;
use redrive_core::store::{Found, Read, Reader, StoreFuture};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::place;
use super::protocol::{FIRST_VERSION, RemoteError, Request, VERSION, frame, receive, send};
use crate::{Address, Error, Health, Payload, StoreError};

/// The system accepts connections even for a process that is suspended.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
/// A connection carries one exchange at a time. With several, the actions of a bulk share commits.
const CONNECTIONS: usize = 8;

pub(in crate::admin) struct Client {
    socket: PathBuf,
    /// An exchange that fails or is dropped halfway does not put its connection back.
    idle: Mutex<Vec<UnixStream>>,
    /// A permit for each connection that may be in use.
    turns: Semaphore,
    /// A frozen view lives and dies with its one connection.
    frozen: bool,
    /// The version of the protocol that the engine speaks.
    version: u32,
}

async fn greet(socket: &Path) -> io::Result<(UnixStream, u32)> {
    let mut stream = place::connect(socket).await?;
    match timeout(GREETING_PATIENCE, receive::<u32>(&mut stream)).await?? {
        version @ FIRST_VERSION..=VERSION => Ok((stream, version)),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

fn is_hung_up(cause: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(cause.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

fn unreachable(socket: &Path, cause: &io::Error) -> StoreError {
    let detail = match cause.kind() {
        ErrorKind::PermissionDenied => "only the file's owner may; run this as that user".to_owned(),
        ErrorKind::TimedOut => "the engine does not answer; see whether its process is suspended".to_owned(),
        ErrorKind::InvalidData => "the engine is of another release; use that release's command".to_owned(),
        _ if is_hung_up(cause) => "the engine has stopped, or cut this client off; try again".to_owned(),
        _ => cause.to_string(),
    };
    StoreError::Unavailable { place: format!("the socket {socket:?}"), detail }
}

impl Client {
    /// `None` if no engine listens beside `file`.
    pub(in crate::admin) async fn connect(file: &Path) -> Result<Option<Self>, Error> {
        // Opening the file says best what is wrong with its path.
        let Some(socket) = place::beside(file).ok().filter(|socket| socket.exists()) else { return Ok(None) };
        match greet(&socket).await {
            Ok((stream, version)) => {
                let (idle, turns) = (Mutex::new(vec![stream]), Semaphore::new(CONNECTIONS));
                Ok(Some(Self { socket, idle, turns, frozen: false, version }))
            }
            Err(cause) if is_hung_up(&cause) => Ok(None),
            Err(cause) => Err(unreachable(&socket, &cause).into()),
        }
    }

    /// The outer error says that no answer came.
    async fn exchange<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<Result<T, RemoteError>, StoreError> {
        let exchange = async {
            let _turn = self.turns.acquire().await;
            let idle = self.idle.lock().pop();
            let mut stream = match idle {
                Some(stream) => stream,
                None if self.frozen => return Err(ErrorKind::BrokenPipe.into()),
                None => greet(&self.socket).await?.0,
            };
            send(&mut stream, &frame(&request)).await?;
            let answer = receive(&mut stream).await?;
            self.idle.lock().push(stream);
            Ok(answer)
        };
        exchange.await.map_err(|cause| {
            // If the engine has stopped, each of the others would fail one more call.
            self.idle.lock().clear();
            unreachable(&self.socket, &cause)
        })
    }

    pub(in crate::admin) async fn health(&self) -> Result<Health, Error> {
        if self.version == FIRST_VERSION {
            let (role, problem) = self.exchange(Request::Health).await??;
            return Ok(Health { role, problem, damaged: Vec::new(), nodes: Vec::new() });
        }
        let (role, problem, damaged) = self.exchange(Request::Health).await??;
        Ok(Health { role, problem, damaged, nodes: Vec::new() })
    }

    pub(in crate::admin) async fn freeze(&self) -> Result<Self, Error> {
        let (idle, turns) = (Mutex::default(), Semaphore::new(1));
        let client = Self { socket: self.socket.clone(), idle, turns, frozen: false, ..*self };
        client.exchange::<()>(Request::Freeze).await??;
        Ok(Self { frozen: true, ..client })
    }

    pub(in crate::admin) async fn state(&self, entity: &Address) -> Result<Option<(u64, Payload)>, Error> {
        if self.version == FIRST_VERSION {
            return Ok(None);
        }
        Ok(Some(self.exchange(Request::State(entity.clone())).await??))
    }

    pub(in crate::admin) async fn compact(&self) -> Result<(), Error> {
        Ok(self.exchange(Request::Compact).await??)
    }

    pub(in crate::admin) async fn repair(
        &self,
        run: &Address,
        instruction: Instruction,
        once: Option<String>,
        is_dry_run: bool,
    ) -> Result<crate::admin::Repaired, Error> {
        let request = Request::Repair { run: run.clone(), instruction, once, is_dry_run };
        Ok(self.exchange(request).await.map_err(Error::OutcomeUnknown)??)
    }

    pub(in crate::admin) async fn instruction(
        &self,
        address: &Address,
        instruction: Instruction,
    ) -> Result<(), Error> {
        Ok(self
            .exchange(Request::Instruction(address.clone(), instruction))
            .await
            .map_err(Error::OutcomeUnknown)??)
    }
}

impl Reader for Client {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async {
            self.exchange(Request::Read(read)).await?.map_err(|fault| match fault {
                RemoteError::Store(cause) => cause,
                _ => unreachable(&self.socket, &ErrorKind::InvalidData.into()),
            })
        })
    }
}
