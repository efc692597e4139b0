//! Live queries that have nothing to read.

use redrive::{Engine, MemoryStore};
use tokio::time::sleep;

use crate::common::SECOND;
use crate::distant;
use crate::tally::{Common, Rare};

#[tokio::test(start_paused = true)]
async fn a_commit_wakes_only_the_queries_that_it_concerns() {
    let mut costs = Vec::new();
    for queries in [200, 2000] {
        let builder = Engine::builder().entity(Common {}).entity(Rare {});
        let (engine, store) = distant::open(builder, &MemoryStore::new()).await;
        let (common, rare) = (engine.events::<Common>(), engine.events::<Rare>());
        let readers = Vec::from_iter((0..queries).map(|number| {
            let query = match number % 5 {
                0 => rare.all(),
                1 => rare.by_tag("all"),
                2 => rare.by_id("busy", ..),
                3 => common.by_id("quiet", ..),
                _ => common.by_tag("unused"),
            };
            tokio::spawn(async { query.live().next().await.unwrap().unwrap() })
        }));
        sleep(SECOND).await;
        let before = store.traffic().reads;
        for _ in 0..50 {
            Common::add(&engine, "busy", 1).await;
        }
        sleep(SECOND).await;
        costs.push(store.traffic().reads - before);

        Rare::add(&engine, "busy", 1).await;
        Common::add(&engine, "quiet", 1).await;
        sleep(SECOND).await;
        assert!(readers.iter().enumerate().all(|(number, reader)| reader.is_finished() == (number % 5 < 4)));
    }
    println!("reads: {costs:?}");
    assert_eq!(costs[0], costs[1], "reads");
}
