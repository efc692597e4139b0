//! Expiry of what release 1 stored.

use std::time::Duration;

use redrive::admin::Admin;
use redrive_testkit::VirtualClock;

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

#[tokio::test(start_paused = true)]
async fn keys_that_have_no_time_age_from_when_expiry_first_meets_them() {
    let start = VirtualClock::default().now() + AGE + DAY;
    let (disk, clock) = (disk(1), VirtualClock::at(start));
    let mut counts = Vec::new();
    for _ in 0..2 {
        let builder = Outside::default().builder().expire_once_keys_after(Duration::from_mins(10));
        let engine = builder.clock(clock.clone()).open_store(open_file(&disk).await).await.unwrap();
        clock.advance(Duration::from_mins(6)).await;
        counts.push(keys_of_accounts(&engine.admin()).await);
        assert_eq!(engine.admin().verify(drop).await.unwrap().damage, [""; 0]);
        engine.shutdown(Duration::ZERO).await.unwrap();
    }
    assert_eq!(counts, [1, 0]);
}
