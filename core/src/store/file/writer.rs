//! The one owner of the file: commits, and closing and reopening it.

use std::sync::Arc;

use redb::StorageError;

use super::layout::{FileError, guarded};
use super::moment::Published;
use super::open::Source;
use super::open_file::OpenFile;
use super::outage::Outage;
use crate::panic;
use crate::store::{Epoch, Found, Item, Read, Reader, StoreError, Verdicts, Write};

pub(super) struct Writer {
    source: Source,
    published: Arc<Published>,
    file: Option<OpenFile>,
    /// An epoch reaches the file only with its first commit, so it must outlive a reopening here.
    acquired: Epoch,
    outage: Option<Outage>,
    /// Commits that could have gone to a ring, since the file last got one.
    ringless_commits: u64,
    /// The writes in the last commit.
    last_group: usize,
    closed: bool,
}

impl Writer {
    pub(super) fn new(source: Source, published: Arc<Published>) -> Self {
        Self {
            source,
            published,
            file: None,
            acquired: Epoch::VISITOR,
            outage: None,
            ringless_commits: 0,
            last_group: 0,
            closed: false,
        }
    }

    pub(super) fn ensure_open(&mut self) -> Result<(), StoreError> {
        if self.closed {
            return Err(StoreError::Closed);
        }
        if self.file.is_none() {
            let place = self.source.place.clone();
            self.file =
                Some(guarded(&place, || OpenFile::load(&mut self.source, &self.published, self.acquired))?);
        }
        Ok(())
    }

    /// After any error redb refuses all further work, and what it holds in memory is in doubt.
    /// So the file is opened anew: at once, to keep its lock, or else on the next use.
    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&mut OpenFile) -> Result<T, FileError>,
    ) -> Result<T, StoreError> {
        self.ensure_open()?;
        let file = self.file.as_mut().ok_or(StoreError::Closed)?;
        let result = guarded(&self.source.place, || work(file));
        if result.is_err() {
            self.drop_file();
            let _ = self.ensure_open();
        }
        result
    }

    fn drop_file(&mut self) {
        self.published.withdraw();
        let file = self.file.take();
        let _ = panic::catch(|| drop(file));
    }

    pub(super) fn read(&mut self, read: &Read) -> Result<Found, StoreError> {
        self.with_file(|file| Ok(file.latest()?.answer(read)?))
    }

    pub(super) fn freeze(&mut self) -> Result<Arc<dyn Reader>, StoreError> {
        self.with_file(|file| Ok(Arc::new(file.latest()?.frozen()) as Arc<dyn Reader>))
    }

    pub(super) fn acquire(&mut self) -> Result<Epoch, StoreError> {
        self.acquired = self.with_file(OpenFile::raise_epoch)?;
        Ok(self.acquired)
    }

    pub(super) fn commit(&mut self, epoch: Epoch, writes: &[Write]) -> Result<Verdicts, StoreError> {
        self.last_group = writes.len();
        if let Some(outage) = self.outage.as_ref().filter(|outage| !outage.lets_through(writes)) {
            let operations = outage.operations.clone();
            let backend = self.with_file(|file| Ok(file.backend.clone()))?;
            guarded(&self.source.place, || Ok(backend.rehearse(&operations).map_err(StorageError::from)?))?;
            self.outage = None;
        }
        self.add_ring_if_due();
        let (current, backend) =
            self.with_file(|file| Ok((file.latest()?.position.epoch, file.backend.clone())))?;
        if epoch != Epoch::VISITOR && epoch != current {
            return Err(StoreError::Fenced);
        }
        let verdicts = self.with_file(|file| {
            file.commit(|stage| writes.iter().map(|write| stage.write(epoch, write)).collect())
        });
        if verdicts.is_err() {
            self.outage = Some(Outage::new(writes, backend.take_unsynced()));
        }
        verdicts
    }

    pub(super) fn serves_one_caller(&self) -> bool {
        self.last_group == 1
    }

    /// A tool that makes one commit needs no ring. A failure costs a reopening, so the tries grow rarer.
    fn add_ring_if_due(&mut self) {
        if self.file.as_ref().is_some_and(OpenFile::lacks_ring) {
            self.ringless_commits += 1;
            if self.ringless_commits > 1 && self.ringless_commits.is_power_of_two() {
                match self.with_file(OpenFile::add_ring) {
                    Ok(()) => self.ringless_commits = 0,
                    Err(error) => {
                        tracing::warn!(%error, "commits are slower until the file can be given its ring")
                    }
                }
            }
        }
    }

    pub(super) fn restore(&mut self, items: Vec<Item>) -> Result<(), StoreError> {
        self.with_file(|file| file.commit(|stage| items.into_iter().try_for_each(|item| stage.restore(item))))
    }

    pub(super) fn compact(&mut self) -> Result<(), StoreError> {
        self.with_file(OpenFile::compact)?.then_some(()).ok_or_else(|| StoreError::Unavailable {
            place: self.source.place.clone(),
            detail: "a backup or an export is reading it; compact it when that has ended".to_owned(),
        })
    }

    pub(super) fn close(&mut self) -> Result<(), StoreError> {
        self.closed = true;
        if let Some(file) = &mut self.file
            && let Err(error) = guarded(&self.source.place, || file.settle())
        {
            tracing::warn!(%error, "the index was not flushed; nothing is lost, and the next open rebuilds it");
        }
        self.drop_file();
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(file) = &mut self.file {
            // If this fails, the next open recovers the ring.
            let _ = guarded(&self.source.place, || file.remove_ring());
        }
        self.drop_file();
    }
}
