//! The file store on a disk that fails.

use redrive::store::{FileStore, Reader, Store, StoreError};
use redrive_testkit::FakeDisk;

use crate::{acquire, address, open_on, three_events};

pub async fn highest(store: &FileStore, id: u64) -> u64 {
    let reader: &dyn Reader = store;
    let head = reader.head(&address(id)).await.unwrap().map_or(0, |head| head.sequence);
    let events = reader.events(&address(id), 1..=u64::MAX, usize::MAX).await.unwrap().items;
    assert!(events.iter().map(|event| event.sequence).eq(1..=head));
    head
}

#[tokio::test]
async fn a_power_cut_keeps_every_acknowledged_group_and_no_part_of_another() {
    let (mut landed, mut lost) = (0, 0);
    for seed in 0..150 {
        let disk = FakeDisk::new(seed);
        let store = open_on(&disk).await;
        let (epoch, mut acknowledged) = (acquire(&store).await, 0);
        disk.cut_power_after(seed as usize * 2);
        while store.commit(epoch, (0..20).map(|id| three_events(id, acknowledged)).collect()).await.is_ok() {
            acknowledged += 3;
        }
        drop(store);
        disk.restore_power();

        let store = open_on(&disk).await;
        let found = highest(&store, 0).await;
        assert!(found == acknowledged || found == acknowledged + 3, "seed {seed}: {found} of {acknowledged}");
        for id in 1..20 {
            assert_eq!(highest(&store, id).await, found, "seed {seed}");
        }
        *(if found == acknowledged { &mut lost } else { &mut landed }) += 1;
    }
    assert!(landed > 0 && lost > 0, "a failed commit should go both ways: {landed} landed, {lost} lost");
}

#[tokio::test]
async fn the_store_reopens_itself_after_an_io_error() {
    for operation in 0..12 {
        let disk = FakeDisk::new(0);
        let store = open_on(&disk).await;
        let (epoch, mut sequence, mut errors) = (acquire(&store).await, 0, 0);
        disk.fail_after(operation);
        while sequence < 30 {
            if let Err(error) = store.commit(epoch, vec![three_events(0, sequence)]).await {
                assert!(matches!(error, StoreError::Unavailable { .. }), "{error}");
                errors += 1;
            }
            sequence = highest(&store, 0).await;
        }
        assert_eq!(errors, 1);
    }
}
