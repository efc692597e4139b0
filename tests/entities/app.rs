//! An application on a rig, which a test can restart and crash.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redrive::store::{KeyRange, Reader};
use redrive::{Builder, Engine};
use redrive_core::rows::{self, Space};
use redrive_testkit::Rig;

pub use crate::common::assert_mentions;

pub struct App {
    pub rig: Rig,
    pub engine: Engine,
    build: Box<dyn Fn() -> Builder>,
}

impl App {
    pub async fn open(build: impl Fn() -> Builder + 'static) -> Self {
        Self::open_on(Rig::default(), build).await
    }

    pub async fn open_on(rig: Rig, build: impl Fn() -> Builder + 'static) -> Self {
        Self { engine: rig.open(build()).await.unwrap(), rig, build: Box::new(build) }
    }

    pub async fn stop(&self) {
        self.engine.shutdown(Duration::from_secs(1)).await.unwrap();
    }

    pub async fn start(&mut self) {
        self.engine = self.rig.open((self.build)()).await.unwrap();
    }

    pub async fn reopen(&mut self) {
        self.stop().await;
        self.start().await;
    }

    pub async fn crash(&mut self) {
        self.rig.kill(&self.engine).await;
        self.rig.store().heal();
        self.start().await;
    }

    pub async fn settle(&self) {
        self.rig.clock().settle().await;
    }

    pub async fn advance(&self, duration: Duration) {
        self.rig.clock().advance(duration).await;
    }

    pub fn commits(&self) -> usize {
        self.rig.store().traffic().commits
    }

    /// The stored rows of one sort.
    pub async fn rows(&self, space: Space) -> Vec<redrive::store::Row> {
        let (store, mut found) = (self.rig.store(), Vec::new());
        let mut range = KeyRange::prefix(&rows::key(space));
        while !range.is_empty() {
            found.extend((&store as &dyn Reader).next_rows(&mut range, 1024).await.unwrap());
        }
        found
    }
}

/// What the application's code has seen, in order. Clones share it.
pub struct Log<T = String>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub fn push(&self, entry: T) {
        self.0.lock().push(entry);
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// The entries since the last call.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
