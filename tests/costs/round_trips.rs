//! Work on many rows, which must not wait for the store once for each.

use futures::future::join_all;
use redrive::{Context, Effect, Engine, Entity, MemoryStore, to};

use crate::common::{HOUR, SECOND};
use crate::distant::{self, round_trips};
use crate::tally::{Counts, Rare};

#[tokio::test(start_paused = true)]
async fn a_view_reads_the_rows_of_a_page_together() {
    for ids in [1000, 10_000] {
        let (memory, builder) = (MemoryStore::new(), || Engine::builder().entity(Rare {}));
        let (engine, _) = distant::open(builder(), &memory).await;
        join_all((0..ids).map(|id| Rare::add(&engine, id, 1))).await;
        engine.shutdown(SECOND).await.unwrap();

        let (engine, _) = distant::open(builder().view(Counts), &memory).await;
        let counts = engine.view::<Counts>();
        let trips = round_trips(counts.projection().caught_up()).await;
        let rows = counts.list("", None, usize::MAX).await.unwrap();
        assert!(rows.len() == ids && rows.iter().all(|(_, count)| *count == 1));
        println!("{ids} events: {trips} round trips");
        assert!(trips <= 10 + ids / 100, "{trips} round trips for {ids} events");
    }
}

#[tokio::test(start_paused = true)]
async fn ask_once_waits_for_at_most_twice_the_round_trips_of_ask() {
    for calls in [500, 5000] {
        let (engine, _) = distant::open(Engine::builder().entity(Rare {}), &MemoryStore::new()).await;
        let tally = engine.entity::<Rare>("one");
        let ask_once = async |key: usize| tally.ask_once(key.to_string(), (1, 0)).await.unwrap().unwrap();
        ask_once(calls).await;
        let plain = round_trips(join_all((0..calls).map(|_| tally.ask((1, 0))))).await;
        let mut replies = Vec::new();
        let keyed = round_trips(async { replies = join_all((0..calls).map(ask_once)).await }).await;
        assert_eq!(join_all((0..calls).map(ask_once)).await, replies);
        assert_eq!(tally.inspect(|count, _| *count).await.unwrap(), 2 * calls + 1);
        println!("{calls} calls: {plain} round trips without keys, {keyed} with");
        assert!(keyed <= 2 * plain, "{plain} round trips without keys, {keyed} with");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_of_timers_loads_several_at_once() {
    for count in [50, 500] {
        let (engine, _) = distant::open(Engine::builder().entity(Rare {}), &MemoryStore::new()).await;
        let (timers, message) = (engine.timers(), || to::entity::<Rare>("one").command((1, 0)));
        join_all(
            (0..count).map(async |name| timers.set(&format!("{name:03}"), HOUR, message()).await.unwrap()),
        )
        .await;
        let list = async { assert_eq!(timers.list("", None, count - 1).await.unwrap().len(), count - 1) };
        let trips = round_trips(list).await;
        assert!(trips <= count / 8, "{trips} round trips for {count} timers");
    }
}

/// Its side effect gives each command a commit of its own.
struct Eager;

impl Entity for Eager {
    const NAME: &str = "eager";
    type Command = ();
    type Event = ();
    type State = usize;
    type Reply = usize;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, count: &usize, (): ()) -> Effect<Self> {
        cx.persist(()).then_run(|_| {}).reply(*count)
    }

    fn apply(count: &mut usize, (): &()) {
        *count += 1;
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_read_ahead_cost_in_proportion_and_are_never_stale() {
    for calls in [50, 500] {
        let (engine, store) = distant::open(Engine::builder().entity(Eager), &MemoryStore::new()).await;
        let eager = engine.entity::<Eager>("one");
        let replies = join_all((0..calls).map(|call| eager.ask_once((call / 2).to_string(), ()))).await;
        assert!(replies.into_iter().map(|reply| reply.unwrap().unwrap()).eq((0..calls).map(|call| call / 2)));
        let reads = store.traffic().reads;
        assert!(reads <= 3 * calls, "{reads} reads for {calls} calls");
    }
}
