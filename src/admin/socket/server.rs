//! The engine's end. It has a thread of its own, so that long reads take no time from the
//! application's runtime, and so that it answers even when that runtime is what is stuck.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use redrive_core::host::Link;
use redrive_core::store::{Reader, Store};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::place::{self, Bound};
use super::protocol::{RemoteError, Request, VERSION, frame, receive, send};
use crate::Health;
use crate::admin::{actions, repairs};

/// With more, the oldest is cut off, so that stalled clients never lock an operator out.
const MOST_CLIENTS: usize = 64;
/// A frozen view keeps the file from reusing space, so a client that stalls with one is cut off.
const FROZEN_PATIENCE: Duration = Duration::from_mins(2);
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until it is dropped. By then the socket is gone, and no client holds the store.
pub(crate) struct Server {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
    _bound: Bound,
}

impl Server {
    /// An engine is of use without its socket, so a failure is only logged.
    pub(crate) fn start(file: &Path, link: Link, store: Arc<dyn Store>) -> Option<Self> {
        Self::try_start(file, link, store)
            .inspect_err(|error| {
                tracing::warn!(?file, %error, "no socket is served, so the `redrive` command cannot reach this engine");
            })
            .ok()
    }

    fn try_start(file: &Path, link: Link, store: Arc<dyn Store>) -> io::Result<Self> {
        let (listener, bound) = place::bind(file)?;
        listener.set_nonblocking(true)?;
        let stop = CancellationToken::new();
        let serve = stop.clone().run_until_cancelled_owned(accept(listener, link, store));
        let thread = thread::Builder::new().name("redrive-socket".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve).transpose()) {
                tracing::warn!(%error, "the socket is no longer served");
            }
        })?;
        Ok(Self { stop, thread: Some(thread), _bound: bound })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn accept(
    listener: std::os::unix::net::UnixListener,
    link: Link,
    store: Arc<dyn Store>,
) -> io::Result<()> {
    let (listener, mut clients) = (UnixListener::from_std(listener)?, VecDeque::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        clients.retain(|client: &AbortOnDropHandle<_>| !client.is_finished());
        if clients.len() == MOST_CLIENTS {
            clients.pop_front();
        }
        let session = Session { stream, link: link.clone(), store: store.clone(), frozen: None };
        clients.push_back(AbortOnDropHandle::new(tokio::spawn(session.run())));
    }
}

struct Session {
    stream: UnixStream,
    link: Link,
    store: Arc<dyn Store>,
    frozen: Option<Arc<dyn Reader>>,
}

impl Session {
    async fn run(mut self) -> io::Result<()> {
        let mut reply = frame(&VERSION);
        loop {
            let patience = if self.frozen.is_some() { FROZEN_PATIENCE } else { Duration::MAX };
            let exchange = async {
                send(&mut self.stream, &reply).await?;
                receive(&mut self.stream).await
            };
            let request = timeout(patience, exchange).await??;
            reply = self.answer(request).await;
        }
    }

    async fn answer(&mut self, request: Request) -> Vec<u8> {
        match request {
            Request::Read(read) => {
                let reader = self.frozen.as_deref().unwrap_or(&*self.store);
                frame(&reader.read(read).await.map_err(RemoteError::Store))
            }
            Request::Freeze => {
                let frozen = self.store.freeze_as_stored().await.map_err(RemoteError::Store);
                frame(&frozen.map(|frozen| self.frozen = Some(frozen)))
            }
            Request::Instruction(address, instruction) => {
                let given = actions::give(&self.link, &address, instruction).await;
                frame(&given.map_err(|error| RemoteError::of_instruction(address, error)))
            }
            Request::Repair { run, instruction, once, is_dry_run } => {
                let repaired = repairs::give(&self.link, &run, instruction, once, is_dry_run).await;
                frame(&repaired.map_err(|error| RemoteError::of_instruction(run, error)))
            }
            Request::State(entity) => {
                let state = async { self.link.node().await?.replay_state(&entity).await }.await;
                frame(&state.map_err(|error| RemoteError::of_instruction(entity, error)))
            }
            Request::Health => {
                let Health { role, problem, damaged, .. } = Health::of(&self.link);
                frame(&Ok::<_, RemoteError>((role, problem, damaged)))
            }
            Request::Compact => frame(&self.store.compact().await.map_err(RemoteError::Store)),
        }
    }
}
