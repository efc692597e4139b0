//! The store in one redb file: a log by offset, under an index that is flushed lazily.
//!
//! A transaction of redb's costs the b-tree pages that it dirties. So most commits are none: they
//! are one write to the *ring*, and then live in memory, in an *overlay* that reads go through. The
//! commit that does not fit is a *checkpoint*, a transaction that stores all that the ring holds.
//!
//! Even that only appends: events to the *log*, and changes to the index as one entry of the *tail*.
//! Those move to a second overlay, which a *sweep* writes to the *index* table in key order, a slice
//! with each checkpoint. Opening the file rebuilds both overlays, from the tail and from the ring.

mod backend;
mod checkpoint;
mod disk;
mod doubt;
mod gaps;
mod index;
mod layer;
mod layout;
mod log;
mod moment;
mod open;
mod open_file;
mod outage;
mod overlay;
mod read;
mod record;
mod ring;
mod stage;
mod sweep;
mod writer;

use std::future::ready;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use self::disk::Disk;
use self::moment::Published;
use self::open::{Medium, Source};
use self::writer::Writer;
use super::{Epoch, Found, Item, Read, Reader, Store, StoreError, StoreFuture, Verdicts, Write};

/// How a [`FileStore`] is opened.
#[derive(Clone, Debug)]
pub struct FileOptions {
    cache_bytes: usize,
    check_integrity: bool,
    create: bool,
    inline: bool,
}

impl Default for FileOptions {
    fn default() -> Self {
        Self { cache_bytes: 64 << 20, check_integrity: true, create: true, inline: false }
    }
}

impl FileOptions {
    /// The memory for cached pages and for index changes that wait to be flushed, half each.
    /// Default 64 MiB.
    #[must_use]
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.cache_bytes = bytes;
        self
    }

    /// Whether opening reads the whole file to check every page. Default true. Without it, each
    /// record is still checked when read, but damage to the b-tree can hide rows.
    #[must_use]
    pub fn check_integrity(mut self, check: bool) -> Self {
        self.check_integrity = check;
        self
    }

    /// Whether a missing file is made. Default true.
    #[must_use]
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Whether commits block the calling task instead of running on a thread of their own.
    /// Default false. Tests on a paused tokio clock need it, and it lets a seed repeat a run.
    #[must_use]
    pub fn inline(mut self, inline: bool) -> Self {
        self.inline = inline;
        self
    }
}

const LINGER: Duration = Duration::from_micros(150);

type Job = Box<dyn FnOnce(&mut Writer) + Send>;

/// The store in one file. After an I/O error it reopens the file by itself.
pub struct FileStore {
    place: String,
    published: Arc<Published>,
    runner: Runner,
}

enum Runner {
    Inline(Box<Mutex<Writer>>),
    Thread(Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>),
}

impl FileStore {
    /// Opens the file at `path`, making it if it is missing.
    ///
    /// A file that is empty, truncated, foreign, newer, damaged or locked is refused with a
    /// [`StoreError`] of its own, and is not changed.
    pub async fn open(path: impl AsRef<Path>, options: FileOptions) -> Result<Self, StoreError> {
        Self::start(Source::new(Medium::Path(path.as_ref().to_owned()), options)).await
    }

    /// Opens a store on `disk`, making one if the disk is empty. Tests inject faults this way.
    pub async fn open_on(disk: impl Disk, options: FileOptions) -> Result<Self, StoreError> {
        Self::start(Source::new(Medium::Disk(Arc::new(disk)), options)).await
    }

    async fn start(source: Source) -> Result<Self, StoreError> {
        let (place, inline) = (source.place.clone(), source.options.inline);
        let published = Arc::<Published>::default();
        let mut writer = Writer::new(source, published.clone());
        let runner = if inline {
            Runner::Inline(Box::new(Mutex::new(writer)))
        } else {
            let (jobs, queue) = mpsc::channel::<Job>();
            // On the only core, it would hold up the very task that it waits for.
            let alone = thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
            let linger = if alone { Duration::ZERO } else { LINGER };
            let thread = thread::Builder::new()
                .name("redrive-writer".to_owned())
                .spawn(move || {
                    while let Some(job) =
                        next_job(&queue, if writer.serves_one_caller() { linger } else { Duration::ZERO })
                    {
                        job(&mut writer);
                    }
                })
                .map_err(|cause| StoreError::Unavailable {
                    place: place.clone(),
                    detail: cause.to_string(),
                })?;
            Runner::Thread(Some((jobs, thread)))
        };
        let store = Self { place, published, runner };
        store.run(Writer::ensure_open).await?;
        Ok(store)
    }

    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Writer) -> Result<T, StoreError> + Send + 'static,
    ) -> StoreFuture<'static, T> {
        match &self.runner {
            Runner::Inline(writer) => Box::pin(ready(job(&mut writer.lock()))),
            Runner::Thread(thread) => {
                let (answer, answered) = oneshot::channel();
                if let Some((jobs, _)) = thread {
                    let _ = jobs.send(Box::new(move |writer| drop(answer.send(job(writer)))));
                }
                Box::pin(async { answered.await.unwrap_or(Err(StoreError::Closed)) })
            }
        }
    }
}

/// A lone saga's next commit follows its last within microseconds, which is less than it takes to wake a
/// thread that has gone to sleep. So the writer lingers a moment first. Under load, others need the core.
fn next_job(queue: &mpsc::Receiver<Job>, linger: Duration) -> Option<Job> {
    let began = Instant::now();
    while began.elapsed() < linger {
        if let Ok(job) = queue.try_recv() {
            return Some(job);
        }
        // Not a yield, which under load gives the core away for a whole time slice.
        std::hint::spin_loop();
    }
    queue.recv().ok()
}

impl Reader for FileStore {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        // Reads are short and mostly cached, so a hop to another thread would cost more than they do.
        let answer = self.published.with_latest(|moment| moment.answer(&read));
        match answer {
            Some(answer @ (Ok(_) | Err(StoreError::Damaged { .. }))) => Box::pin(ready(answer)),
            // Only the writer can reopen the file.
            _ => self.run(move |writer| writer.read(&read)),
        }
    }
}

impl Store for FileStore {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.run(|writer| writer.acquire().map(Some))
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        // The writes come back to be freed here, which spares the one thread that all commits wait for.
        let done = self.run(move |writer| Ok((writer.commit(epoch, &writes)?, writes)));
        Box::pin(async { Ok(done.await?.0) })
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.run(Writer::freeze)
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.run(move |writer| writer.restore(items))
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.run(Writer::close)
    }

    fn compact(&self) -> StoreFuture<'_, ()> {
        self.run(Writer::compact)
    }
}

impl Drop for Runner {
    /// Waits for the thread, so that the file is unlocked once the store is gone.
    fn drop(&mut self) {
        if let Self::Thread(thread) = self
            && let Some((jobs, thread)) = thread.take()
        {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileStore").field("place", &self.place).finish_non_exhaustive()
    }
}
