//! Calls on several threads, racing the moment at which an address leaves memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use redrive::{Context, Effect, Engine, Entity, EntityOptions, Lifecycle, Limit, MemoryStore};

/// Leaves memory at once if `EVICTED` is false, and else whenever another id needs its room.
#[derive(Default)]
struct Tally<const EVICTED: bool> {
    passivations: Arc<AtomicU64>,
}

impl<const EVICTED: bool> Entity for Tally<EVICTED> {
    const NAME: &str = "tally";
    type Command = ();
    type Event = ();
    type State = u64;
    type Reply = u64;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, count: &u64, (): ()) -> Effect<Self> {
        cx.persist(()).reply(*count)
    }

    fn apply(count: &mut u64, (): &()) {
        *count += 1;
    }

    fn options() -> EntityOptions<Self> {
        let options = EntityOptions::default();
        if EVICTED { options.max_active(1) } else { options.passivate_after(Duration::ZERO) }
    }

    fn on_lifecycle(&self, _: &str, event: &Lifecycle) {
        self.passivations.fetch_add(u64::from(matches!(event, Lifecycle::Stopped)), Ordering::Relaxed);
    }
}

async fn race<const EVICTED: bool>() {
    const IDS: u64 = 4;
    const CALLERS: u64 = 6;
    const CALLS_EACH: u64 = 1000;
    let tally = Tally::<EVICTED>::default();
    let passivations = tally.passivations.clone();
    let builder = Engine::builder().entity(tally).limit(Limit::Mailbox, 1);
    let engine = builder.open_store(MemoryStore::new()).await.unwrap();
    let callers = Vec::from_iter((0..CALLERS).map(|caller| {
        let engine = engine.clone();
        tokio::spawn(async move {
            let (mut random, mut replies) = (fastrand::Rng::with_seed(caller), Vec::new());
            for _ in 0..CALLS_EACH {
                let id = random.u64(..IDS);
                replies.push((
                    id,
                    engine.entity::<Tally<EVICTED>>(id.to_string()).ask(()).await.unwrap().unwrap(),
                ));
            }
            replies
        })
    }));
    let mut replies = futures::future::try_join_all(callers).await.unwrap().concat();
    let passivations = passivations.load(Ordering::Relaxed);
    assert!(passivations >= 100, "only {passivations} passivations were raced");

    // Each call saw every one before it, so no two activations overlapped and none was lost.
    replies.sort_unstable();
    for of_one_id in replies.chunk_by(|one, next| one.0 == next.0) {
        assert!(of_one_id.iter().map(|(_, count)| *count).eq(0..of_one_id.len() as u64));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn calls_race_an_entity_that_leaves_memory_at_once() {
    race::<false>().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn calls_race_the_eviction_of_the_longest_idle() {
    race::<true>().await;
}
