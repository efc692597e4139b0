//! What is left of an engine on a real file after `shutdown` has returned.

use std::time::Duration;

use futures::FutureExt;
use redrive::{Error, SnapshotSelection};

use crate::common::Score;
use crate::counter::Command::{Add, Get};
use crate::counter::Counter;
use crate::durable_state::Tally;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_file_opens_again_while_old_handles_live_and_those_fail() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Counter::default().builder().state(Tally::default()).open(folder.path().join("store"));
    let old = open().await.unwrap();
    let (counter, tally, scores) =
        (old.entity::<Counter>("a"), old.state::<Tally>("a"), old.records::<Score>());
    let (events, admin) = (old.events::<Counter>(), old.admin());
    counter.ask(Add(5)).await.unwrap().unwrap();
    // Polled once and then left, so that it holds on to the running engine.
    let mut stream = events.all().live();
    stream.next().await.unwrap().unwrap();
    assert!(stream.next().now_or_never().is_none());

    old.shutdown(Duration::from_secs(10)).await.unwrap();
    let new = open().await.unwrap();
    assert_eq!(new.entity::<Counter>("a").ask(Add(1)).await.unwrap(), Ok(6));

    let errors = [
        counter.ask(Add(1)).await.err(),
        counter.tell(Add(1)).await.err(),
        counter.state_at(1, SnapshotSelection::LATEST).await.err(),
        counter.erase().await.err(),
        tally.ask(Get).await.err(),
        scores.put("a", &Score(1), 0).await.err(),
        events.ids("", None, 9).await.err(),
        stream.next().await.unwrap().err(),
        old.timers().cancel("t").await.err(),
        admin.timers_of(counter.address()).await.err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::ShuttingDown))), "{errors:?}");
    old.shutdown(Duration::ZERO).await.unwrap();
    assert_eq!(new.entity::<Counter>("a").ask(Get).await.unwrap(), Ok(6));
    new.shutdown(Duration::ZERO).await.unwrap();
}
