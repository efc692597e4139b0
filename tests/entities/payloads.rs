//! Values that are too large, or that would not read back as they were written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::marker::PhantomData;

use redrive::{Context, Effect, Engine, Entity, EntityOptions, Error, Format, Limit, Storable};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

use crate::app::{App, assert_mentions};
use crate::counter::Command::Add;
use crate::counter::Counter;

/// Persists the values that it is given.
struct Keeper<T, const POSTCARD: bool = false>(PhantomData<T>);

impl<T: Storable + Clone, const POSTCARD: bool> Entity for Keeper<T, POSTCARD> {
    const NAME: &str = "keeper";
    type Command = Vec<T>;
    type Event = T;
    type State = Vec<T>;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &Vec<T>, values: Vec<T>) -> Effect<Self> {
        cx.persist_all(values).reply(())
    }

    fn apply(kept: &mut Vec<T>, value: &T) {
        kept.push(value.clone());
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default().event_format(if POSTCARD { Format::postcard() } else { Format::json() })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Open,
    #[serde(skip)]
    Draft,
    Paid,
    Refunded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Shape {
    Number(u64),
    Point { x: u8, y: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Status(Status),
    Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        second: Option<u8>,
    },
    Shape(Shape),
    Float(f64),
    Nested(Option<Option<u8>>),
    Grid(BTreeMap<(u8, u8), u8>),
    Hashed(HashMap<u32, HashSet<String>>),
    Wide(u128, i64),
}

/// Returns whether `value` was stored. If so it has read back equal after a restart, and if not
/// the error has named its type.
async fn survives<const POSTCARD: bool>(value: Value) -> bool {
    let mut app = App::open(|| Engine::builder().entity(Keeper::<Value, POSTCARD>(PhantomData))).await;
    let values = vec![Value::Status(Status::Open), value];
    let written = app.engine.entity::<Keeper<Value, POSTCARD>>("a").ask(values.clone()).await;
    app.reopen().await;
    let kept =
        app.engine.entity::<Keeper<Value, POSTCARD>>("a").inspect(|kept, _| kept.clone()).await.unwrap();
    match &written {
        Ok(_) => assert_eq!(kept, values),
        Err(error) => {
            assert!(matches!(error, Error::Encode { .. }) && kept.is_empty(), "{error}");
            assert_mentions(error, &["payloads::Value"]);
        }
    }
    written.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_value_reads_back_equal_or_is_refused_when_written() {
    let words = || (0..20).map(|number| number.to_string()).collect();
    for (value, as_json, as_postcard) in [
        (Value::Status(Status::Paid), true, false),
        (Value::Status(Status::Refunded), true, false),
        (Value::Status(Status::Draft), false, false),
        (Value::Sparse { first: None, second: Some(1) }, true, false),
        (Value::Shape(Shape::Number(3)), true, false),
        (Value::Shape(Shape::Point { x: 1, y: 2 }), true, false),
        (Value::Float(0.1 + 0.2), true, true),
        (Value::Float(f64::INFINITY), false, true),
        (Value::Nested(Some(None)), false, true),
        (Value::Grid(BTreeMap::from([((1, 2), 3)])), false, true),
        (Value::Hashed((0..20).map(|key| (key, words())).collect()), true, true),
        (Value::Wide(u128::MAX, i64::MIN), true, true),
    ] {
        assert_eq!(survives::<false>(value.clone()).await, as_json, "{value:?} as JSON");
        assert_eq!(survives::<true>(value.clone()).await, as_postcard, "{value:?} as postcard");
    }
    assert!(!survives::<false>(Value::Float(f64::NAN)).await);
}

#[tokio::test(start_paused = true)]
async fn an_event_at_the_limit_survives_and_one_byte_more_stores_nothing() {
    const MIB: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let build =
        || Counter::default().builder().entity(Keeper::<String>(PhantomData)).limit(Limit::PayloadBytes, MIB);
    let mut app = App::open_on(Rig::on_file(folder.path().join("store")), build).await;
    let encoding_to = |bytes: usize| "x".repeat(bytes - 2);
    let keeper = app.engine.entity::<Keeper<String>>("a");
    let (over, at, small) = tokio::join!(
        keeper.ask(vec!["part".to_owned(), encoding_to(MIB + 1)]),
        keeper.ask(vec![encoding_to(MIB)]),
        app.ask("small", Add(1)),
    );
    assert_mentions(over.unwrap_err(), &["1048577", "1048576", "Limit::PayloadBytes"]);
    assert_eq!((at.unwrap(), small), (Ok(()), 1));
    app.reopen().await;
    let kept = app.engine.entity::<Keeper<String>>("a").inspect(|kept, _| kept.clone()).await.unwrap();
    assert!(kept == [encoding_to(MIB)]);
}

#[tokio::test(start_paused = true)]
async fn of_three_commands_in_one_commit_only_the_one_that_cannot_be_encoded_is_rejected() {
    let app = App::open(|| Engine::builder().entity(Keeper::<f64>(PhantomData))).await;
    let (keeper, commits) = (app.engine.entity::<Keeper<f64>>("a"), app.commits());
    let (first, second, third) =
        tokio::join!(keeper.ask(vec![1.0]), keeper.ask(vec![2.0, f64::NAN]), keeper.ask(vec![3.0]));
    assert!(first.is_ok() && matches!(second, Err(Error::Encode { .. })) && third.is_ok());
    let stored = app.engine.events::<Keeper<f64>>().by_id("a", ..).current().to_vec().await.unwrap();
    assert_eq!(
        Vec::from_iter(stored.iter().map(|event| (event.sequence, event.event))),
        [(1, 1.0), (2, 3.0)]
    );
    assert_eq!(keeper.inspect(|kept, _| kept.clone()).await.unwrap(), [1.0, 3.0]);
    assert_eq!(app.commits(), commits + 1);
}
