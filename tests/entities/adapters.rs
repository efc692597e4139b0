//! Reading events that an older build wrote, or that are stored in another shape.

use redrive::{Codec, Format, Query};
use serde::{Deserialize, Serialize};

use crate::app::{App, assert_mentions};
use crate::counter::Command::{Add, AddAll, Get, Pause};
use crate::counter::Event::{self, Added};
use crate::counter::{Counter, configure};

async fn read<T: Send + 'static>(query: Query<T>) -> Vec<(u64, T)> {
    query.current().to_vec().await.unwrap().into_iter().map(|found| (found.sequence, found.event)).collect()
}

async fn stored_text(app: &App) -> Vec<String> {
    let stored = read(app.engine.events::<Counter>().by_id("a", ..).raw()).await;
    stored.iter().map(|(_, data)| String::from_utf8_lossy(data.payload.bytes()).into_owned()).collect()
}

#[derive(Serialize, Deserialize)]
struct Wrapped {
    inner: Event,
}

#[tokio::test(start_paused = true)]
async fn an_adapter_wraps_what_is_stored_and_both_folds_get_it_unwrapped() {
    configure(|options| {
        let wrap = |event: &Event| Wrapped { inner: event.clone() };
        options.event_format(Format::json().adapt(wrap, |wrapped| wrapped.inner))
    });
    let mut app = Counter::default().open().await;
    assert_eq!(app.ask("a", AddAll(vec![1, 2])).await, 3);
    assert_eq!(stored_text(&app).await, [r#"{"inner":{"Added":1}}"#, r#"{"inner":{"Added":2}}"#]);
    app.reopen().await;
    assert_eq!(app.amounts("a").await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn upcasters_drop_and_split_events_for_recovery_and_queries_alike() {
    configure(|options| options.tags(|_, _| vec!["all".to_owned()]));
    let mut app = Counter::default().open().await;
    app.ask("a", AddAll(vec![1, 0, 23])).await;
    configure(|options| {
        options.upcast_events(|stored| {
            Ok(match stored.payload.decode()? {
                Added(0) => Some(vec![]),
                Added(amount @ 10..) => Some(vec![Added(amount / 10), Added(amount % 10)]),
                _ => None,
            })
        })
    });
    app.reopen().await;
    assert_eq!(app.amounts("a").await, [1, 2, 3]);
    let events = app.engine.events::<Counter>();
    for query in [events.by_id("a", ..), events.by_tag("all"), events.all()] {
        assert_eq!(read(query).await, [(1, Added(1)), (3, Added(2)), (3, Added(3))]);
    }
    assert_eq!(stored_text(&app).await, [r#"{"Added":1}"#, r#"{"Added":0}"#, r#"{"Added":23}"#]);

    app.ask("a", Add(45)).await;
    assert_eq!(app.amounts("a").await, [1, 2, 3, 4, 5], "the live fold sees what recovery will");
}

#[tokio::test(start_paused = true)]
async fn each_event_is_upcast_from_its_own_version_under_any_rust_name() {
    #[derive(Deserialize)]
    enum Renamed {
        #[serde(rename = "Added")]
        Raised(u64),
    }
    let mut app = Counter::default().open().await;
    app.ask("a", Add(1)).await;
    configure(|options| options.event_format(Format::json().version(3)));
    app.reopen().await;
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["version 1", ".upcast(1, ..)"]);
    configure(|options| options.event_format(Format::json().version(3).upcast(1, |event| event)));
    app.reopen().await;
    app.ask("a", Add(1)).await;
    configure(|options| {
        let format = Format::json()
            .version(4)
            .upcast(1, |Renamed::Raised(amount)| Added(amount * 100))
            .upcast(3, |Renamed::Raised(amount)| Added(amount * 10));
        options.event_format(format)
    });
    app.reopen().await;
    app.ask("a", Add(1)).await;
    assert_eq!(app.amounts("a").await, [100, 10, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_retired_event_is_dropped_without_being_decoded() {
    #[derive(Serialize, Deserialize)]
    enum Old {
        Reminded { by: String },
    }
    configure(|options| {
        let wrap = |_: &Event| Old::Reminded { by: "mail".to_owned() };
        options.event_format(Format::json().adapt(wrap, |_| Event::Resumed))
    });
    let mut app = Counter::default().open().await;
    app.ask("a", Pause).await;
    configure(|options| options);
    let mut stream = app.engine.events::<Counter>().all().current();
    assert_mentions(stream.next().await.unwrap().unwrap_err(), &["event 1", "\"a\"", "Reminded"]);
    assert!(stream.next().await.is_none());

    configure(|options| options.retire_event("Reminded"));
    app.reopen().await;
    assert_eq!(app.ask("a", Add(2)).await, 2);
    assert_eq!(read(app.engine.events::<Counter>().all()).await, [(2, Added(2))]);
}

#[tokio::test(start_paused = true)]
async fn a_type_can_move_to_postcard_and_still_read_its_json() {
    let mut app = Counter::default().open().await;
    app.ask("a", Add(1)).await;
    configure(|options| options.event_format(Format::postcard()));
    app.reopen().await;
    app.ask("a", Add(2)).await;
    app.reopen().await;
    assert_eq!(app.amounts("a").await, [1, 2]);
    let stored = read(app.engine.events::<Counter>().all().raw()).await;
    let forms: Vec<_> = stored.iter().map(|(_, data)| (&*data.name, data.payload.codec())).collect();
    assert_eq!(forms, [("Added", Codec::Json), ("Added", Codec::Postcard)]);
}
