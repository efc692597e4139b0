//! Expiry of what release 1 stored.

use std::time::Duration;

use redrive::admin::Admin;
use redrive_testkit::{FakeDisk, VirtualClock};

use crate::app::{DAY, Outside};
use crate::fill::{AGE, open_file};
use crate::golden::disk;

async fn keys_of_accounts(admin: &Admin) -> u64 {
    let space = admin.space(u64::MAX).await.unwrap().unwrap().into_iter();
    let keys = space.filter(|used| used.records == "once keys");
    keys.filter(|used| used.kind.as_ref().is_some_and(|kind| kind.name() == "account"))
        .map(|used| used.count)
        .sum()
}

const LIFETIME: Duration = Duration::from_mins(10);
/// Less than the lifetime, of which it is more than half.
const SITTING: Duration = Duration::from_mins(6);

/// Runs an engine on `disk` for one sitting, which begins `after` the first one's start. Returns how many keys are left.
async fn sit(disk: &FakeDisk, after: Duration) -> u64 {
    let clock = VirtualClock::at(VirtualClock::default().now() + AGE + DAY + after);
    let builder = Outside::default().builder().expire_once_keys_after(LIFETIME);
    let engine = builder.clock(clock.clone()).open_store(open_file(disk).await).await.unwrap();
    clock.advance(SITTING).await;
    let keys = keys_of_accounts(&engine.admin()).await;
    assert_eq!(engine.admin().verify(drop).await.unwrap().damage, [""; 0]);
    engine.shutdown(Duration::ZERO).await.unwrap();
    keys
}

/// Release 1's golden file, upgraded. Its keys have no time, and age from when expiry first met them.
pub async fn fill() -> Vec<u8> {
    let disk = disk(1);
    assert_eq!(sit(&disk, Duration::ZERO).await, 1);
    disk.bytes()
}

pub async fn finish(bytes: Vec<u8>) {
    assert_eq!(sit(&FakeDisk::holding(0, bytes), SITTING).await, 0);
}

#[tokio::test(start_paused = true)]
async fn keys_that_have_no_time_age_from_when_expiry_first_meets_them() {
    finish(fill().await).await;
}
