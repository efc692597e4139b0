//! Events as streams, and ids in pages.

use std::time::Duration;

use futures::FutureExt;
use redrive::{Envelope, Error, EventStream, Snapshots};
use redrive_testkit::{Fault, Hold};

use crate::counter::Command::{Add, AddAll, Custom, Get};
use crate::counter::Event::{self, Added};
use crate::counter::{Counter, configure};

fn names(events: &[Envelope<Event>]) -> Vec<String> {
    events.iter().map(|event| format!("{}{}", event.id, event.sequence)).collect()
}

/// What a live stream has to give now. It must not have ended.
async fn ready(stream: &mut EventStream<Event>) -> Vec<String> {
    let mut events = Vec::new();
    while let Ok(next) = tokio::time::timeout(Duration::from_secs(1), stream.next()).await {
        events.push(next.expect("the stream ended").unwrap());
    }
    names(&events)
}

fn tag_twos_green() {
    configure(|options| {
        options.tags(|_, event| Vec::from_iter((*event == Added(2)).then(|| "green".to_owned())))
    });
}

#[tokio::test(start_paused = true)]
async fn a_query_by_id_keeps_to_its_bounds_and_says_when_each_event_happened() {
    let counter = Counter::custom(|cx, _, amount| cx.persist(Added(amount)).metadata("by", "ada").reply(0));
    let app = counter.open().await;
    let mut times = Vec::new();
    for amount in [10, 20, 30] {
        app.advance(Duration::from_mins(1)).await;
        times.push(app.rig.clock().now());
        app.ask("a", Custom(amount)).await;
        app.ask("b", Add(1)).await;
    }
    let events = app.engine.events::<Counter>();
    let all = events.by_id("a", ..).current().to_vec().await.unwrap();
    assert_eq!(names(&all), ["a1", "a2", "a3"]);
    assert_eq!(Vec::from_iter(all.iter().map(|event| event.time)), times);
    assert_eq!((&all[1].event, &all[1].metadata), (&Added(20), &vec![("by".to_owned(), "ada".to_owned())]));
    for (query, expected) in [
        (events.by_id("a", ..=2), &all[..2]),
        (events.by_id("a", 2..3), &all[1..2]),
        (events.by_id("a", 2..=u64::MAX), &all[1..]),
        (events.by_id("a", ..).after(all[0].offset), &all[1..]),
        (events.by_id("a", 0..=0), &[]),
        (events.by_id("a", 4..), &[]),
        (events.by_id("nobody", ..), &[]),
    ] {
        assert_eq!(query.current().to_vec().await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn deleted_events_are_left_out_with_no_error() {
    configure(|options| options.snapshots(Snapshots::every(1).keep(1).delete_events()));
    let app = Counter::default().open().await;
    app.count_up("a", 3).await;
    assert_eq!(app.sequences("a").await, [3]);
    app.counter("a").erase().await.unwrap();
    assert_eq!(app.sequences("a").await, [0; 0]);
    assert_eq!(app.engine.events::<Counter>().by_id("a", ..=3).live().to_vec().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_live_query_ends_only_at_its_bound_or_at_shutdown() {
    let app = Counter::default().open().await;
    app.count_up("a", 3).await;
    let events = app.engine.events::<Counter>();
    let (mut open, bounded) =
        (events.by_id("a", ..).live(), tokio::spawn(events.by_id("a", ..=4).live().to_vec()));
    assert_eq!(ready(&mut open).await, ["a1", "a2", "a3"]);
    assert!(!bounded.is_finished());
    app.count_up("a", 1).await;
    assert_eq!(ready(&mut open).await, ["a4"]);
    assert_eq!(names(&bounded.await.unwrap().unwrap()), ["a1", "a2", "a3", "a4"]);
    for query in [events.by_id("nobody", ..), events.by_tag("nothing")] {
        assert_eq!(ready(&mut query.live()).await, [""; 0]);
    }
    app.stop().await;
    assert!(matches!(open.next().await, Some(Err(Error::ShuttingDown))));
    assert!(open.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_tag_yields_its_events_in_commit_order_after_an_offset() {
    tag_twos_green();
    let app = Counter::default().open().await;
    for (id, amount) in [("a", 1), ("b", 1), ("a", 2), ("a", 2), ("b", 2)] {
        app.ask(id, Add(amount)).await;
    }
    let events = app.engine.events::<Counter>();
    let green = events.by_tag("green").current().to_vec().await.unwrap();
    assert_eq!(names(&green), ["a2", "a3", "b2"]);
    assert!(green.is_sorted_by(|earlier, later| earlier.offset < later.offset));
    assert_eq!(events.by_tag("green").after(green[1].offset).current().to_vec().await.unwrap(), green[2..]);
    assert_eq!(names(&events.all().current().to_vec().await.unwrap()), ["a1", "b1", "a2", "a3", "b2"]);
}

#[tokio::test(start_paused = true)]
async fn a_live_reader_that_pauses_misses_nothing_and_sees_nothing_before_its_commit() {
    tag_twos_green();
    let app = Counter::default().open().await;
    let mut green = app.engine.events::<Counter>().by_tag("green").live();
    assert!(green.next().now_or_never().is_none());
    app.ask("a", Add(2)).await;
    app.ask("b", Add(2)).await;
    let hold = Hold::default();
    app.rig.store().next_commits(1, Fault::Hold(hold.clone()));
    app.counter("c").tell(Add(2)).await.unwrap();
    assert_eq!(ready(&mut green).await, ["a1", "b1"]);
    hold.release();
    assert_eq!(ready(&mut green).await, ["c1"]);
}

#[tokio::test(start_paused = true)]
async fn a_current_query_of_many_pages_ends_at_what_was_stored_when_it_began() {
    let app = Counter::default().open().await;
    app.ask("a", AddAll(vec![1; 1500])).await;
    let events = app.engine.events::<Counter>();
    let mut streams = [events.all().current(), events.by_id("a", ..).current()];
    for stream in &mut streams {
        stream.next().await.unwrap().unwrap();
    }
    app.count_up("a", 1).await;
    for stream in streams {
        assert!(stream.to_vec().await.unwrap().iter().map(|event| event.sequence).eq(2..=1500));
    }
}

#[tokio::test(start_paused = true)]
async fn the_tagger_sees_the_state_after_the_event() {
    configure(|options| {
        options.tags(|count, _| if count.total > 1 { vec!["y".to_owned(), "x".to_owned()] } else { vec![] })
    });
    let app = Counter::default().open().await;
    app.ask("a", AddAll(vec![1, 1])).await;
    for tag in ["x", "y"] {
        let tagged = app.engine.events::<Counter>().by_tag(tag).current().to_vec().await.unwrap();
        assert_eq!(names(&tagged), ["a2"]);
        assert_eq!(tagged[0].tags, ["x", "y"]);
    }
}

#[tokio::test(start_paused = true)]
async fn ids_come_in_pages_each_once() {
    let app = Counter::default().open().await;
    let mut written: Vec<_> = (0..20).map(|number| format!("id-{number}")).collect();
    for id in &written {
        app.count_up(id, 1).await;
    }
    app.ask("id-only-read", Get).await;
    let (events, mut listed) = (app.engine.events::<Counter>(), Vec::<String>::new());
    for size in [9, 9, 2, 0] {
        let page = events.ids("", listed.last().map(String::as_str), 9).await.unwrap();
        assert_eq!(page.len(), size);
        listed.extend(page);
    }
    written.sort();
    assert_eq!(listed, written);
    assert_eq!(events.ids("id-1", Some("id-17"), usize::MAX).await.unwrap(), ["id-18", "id-19"]);
}
