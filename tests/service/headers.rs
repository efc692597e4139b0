//! Where headers go.

use std::time::Duration;

use redrive::{Headers, MemoryStore, NodeOptions};
use redrive_testkit::{Rig, VirtualClock};

use crate::common::{SECOND, assert_mentions};
use crate::trip::{BOARD, Command, Desk, Seen, Trip};

fn by(who: &str) -> Headers {
    Headers::new().with(" By", who)
}

#[tokio::test(start_paused = true)]
async fn those_of_a_start_reach_children_steps_and_their_calls_through_a_crash_and_a_restart() {
    let (rig, seen) = (Rig::on(MemoryStore::new()), Seen::default());
    let engine = rig.open(seen.builder()).await.unwrap();
    by("ada").scope(engine.saga::<Trip>("one").start(2)).await.unwrap();
    rig.clock().advance(SECOND).await;
    engine.shutdown(Duration::ZERO).await.unwrap();

    let engine = rig.open(seen.builder()).await.unwrap();
    by("bob").scope(engine.keyed("gate").signal(BOARD, ())).await.unwrap();
    rig.clock().advance(SECOND).await;
    let run = engine.saga::<Trip>("one");
    run.keyed("gate").signal(BOARD, ()).await.unwrap();
    run.outcome().await.unwrap().into_result().unwrap();
    let rounds = ["book ada -", "fly ada bob", "arrivals ada -", "book ada -", "fly ada -", "arrivals ada -"];
    assert_eq!(seen.of("BY"), rounds);
}

#[tokio::test(start_paused = true)]
async fn those_of_a_command_stay_with_it_in_the_stash_and_go_into_its_messages_and_events() {
    let (rig, seen) = (Rig::on(MemoryStore::new()), Seen::default());
    let engine = rig.open(seen.builder()).await.unwrap();
    by("ada").scope(engine.entity::<Desk>("b").tell(Command::Later)).await.unwrap();
    by("bob").scope(engine.entity::<Desk>("a").send(Command::PassTo("b".to_owned()))).await.unwrap();
    rig.clock().advance(SECOND).await;
    engine.entity::<Desk>("b").ask(Command::Note).await.unwrap().unwrap();
    assert_eq!(seen.of("by"), ["b bob -", "b ada -", "b - -"]);
    let first = engine.events::<Desk>().by_id("b", ..).current().next().await.unwrap().unwrap();
    assert_eq!(first.metadata, [("by".to_owned(), "bob".to_owned())]);
}

#[tokio::test(start_paused = true)]
async fn they_travel_with_a_call_to_another_node() {
    let (memory, clock, seen) = (MemoryStore::new(), VirtualClock::default(), Seen::default());
    let join = async |is_client| {
        let builder = seen
            .builder()
            .clock(clock.clone())
            .node_options(NodeOptions::default().build("one").client(is_client));
        builder.join_store(memory.clone()).await.unwrap()
    };
    let (_owner, client) = (join(false).await, join(true).await);
    let run = client.saga::<Trip>("one");
    by("ada").scope(run.start(1)).await.unwrap();
    by("bob").scope(run.keyed("gate").signal(BOARD, ())).await.unwrap();
    run.outcome().await.unwrap().into_result().unwrap();
    assert_eq!(seen.of("by"), ["book ada -", "fly ada bob", "arrivals ada -"]);
}

#[tokio::test(start_paused = true)]
async fn too_many_are_refused_and_none_shows_in_a_log() {
    let engine = Seen::default().builder().open_store(MemoryStore::new()).await.unwrap();
    let (run, headers) = (engine.saga::<Trip>("one"), by(&"x".repeat(5000)));
    assert_eq!(format!("{headers:?}"), r#"{"by"}"#);
    assert_mentions(headers.scope(run.start(1)).await.unwrap_err(), &["headers", "4096"]);
    assert!(run.view().await.is_err());
}
