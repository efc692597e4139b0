//! One suite on both stores, and the file store against the memory store.

use redrive::store::{FileOptions, FileStore, MemoryStore};
use redrive_testkit::conformance;

use crate::{either_disk, raise_format};

#[tokio::test]
async fn the_memory_store_conforms() {
    conformance::run(async || MemoryStore::new()).await;
}

#[tokio::test]
async fn the_file_store_conforms() {
    let dir = tempfile::tempdir().unwrap();
    let path = || dir.path().join(dir.path().read_dir().unwrap().count().to_string());
    conformance::run(async || FileStore::open(path(), FileOptions::default()).await.unwrap()).await;
    conformance::run(async || {
        let store = FileStore::open(path(), FileOptions::default()).await.unwrap();
        raise_format(&store).await;
        store
    })
    .await;
}

#[tokio::test]
async fn the_file_store_answers_as_the_memory_store_does_across_reopens() {
    for (seed, cache_bytes) in (0..).zip([4 << 10, 16 << 10, 64 << 10, 256 << 10, 64 << 20].repeat(2)) {
        let (disk, options) =
            (either_disk(seed).await, FileOptions::default().cache_bytes(cache_bytes).inline(true));
        conformance::compare(seed, 400, true, async || {
            FileStore::open_on(disk.clone(), options.clone()).await.unwrap()
        })
        .await;
    }
}
