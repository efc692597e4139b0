//! The application's code on the way into the store and out of it may fail or panic.

use std::time::Duration;

use redrive::{Codec, Engine, Error, Format, Payload, Plan, Record, Saga, SagaOptions};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::app::{App, assert_mentions};
use crate::common::Score;

/// Scores, under a build whose code for them goes wrong at 13, in the way that `HOW` names.
#[derive(Debug, Default, PartialEq)]
struct Touchy<const HOW: u8>(u64);

const IN_SERDE: u8 = 0;
const IN_ADAPTER: u8 = 1;
const IN_UPCASTER: u8 = 2;

fn lucky(number: u64) -> u64 {
    assert!(number != 13, "unlucky");
    number
}

impl<const HOW: u8> Serialize for Touchy<HOW> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        lucky(self.0).serialize(serializer)
    }
}

impl<'de, const HOW: u8> Deserialize<'de> for Touchy<HOW> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::deserialize(deserializer).map(lucky).map(Self)
    }
}

impl<const HOW: u8> Record for Touchy<HOW> {
    const NAME: &str = Score::NAME;

    fn format() -> Format<Self> {
        match HOW {
            IN_ADAPTER => Format::json().adapt(|score: &Self| lucky(score.0), |stored| Self(lucky(stored))),
            IN_UPCASTER => Format::json().version(2).upcast(1, |old| Self(lucky(old))),
            _ => Format::json(),
        }
    }
}

async fn thirteen_is_an_error_both_ways<const HOW: u8>() {
    let app = App::open(Engine::builder).await;
    app.engine.records::<Score>().put("old", &Score(13), 0).await.unwrap();
    let scores = app.engine.records::<Touchy<HOW>>();

    let reads = [
        scores.get("old").await.unwrap_err(),
        scores.update("old", |_| ()).await.unwrap_err(),
        scores.changes().current().to_vec().await.unwrap_err(),
    ];
    for error in reads {
        assert!(matches!(error, Error::Decode { .. }), "{error}");
        assert_mentions(error, &["Touchy", "unlucky"]);
    }
    let writes = [scores.put("new", &Touchy(13), 0).await, scores.update("new", |score| score.0 = 13).await];
    for error in writes.map(Result::unwrap_err) {
        assert!(matches!(error, Error::Encode { .. }), "{error}");
        assert_mentions(error, &["Touchy", "unlucky"]);
    }
    assert_eq!(scores.put("new", &Touchy(7), 0).await.unwrap(), 1);
    assert_eq!(scores.get("new").await.unwrap().value, Some(Touchy(7)));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_serde_an_adapter_or_an_upcaster_is_an_error_of_the_call() {
    thirteen_is_an_error_both_ways::<IN_SERDE>().await;
    thirteen_is_an_error_both_ways::<IN_ADAPTER>().await;
    thirteen_is_an_error_both_ways::<IN_UPCASTER>().await;
}

#[test]
fn a_panic_while_a_payload_is_decoded_is_an_error() {
    let payload = Payload::new(Codec::Json, 1, b"13".to_vec());
    assert_mentions(payload.decode::<Touchy<IN_SERDE>>().unwrap_err(), &["Touchy", "panicked", "unlucky"]);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_can_refuse_a_value_either_way() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Small(i8);

    impl Record for Small {
        const NAME: &str = Score::NAME;

        fn format() -> Format<Self> {
            let wrap = |small: &Self| Ok(u64::try_from(small.0)?);
            Format::json().try_adapt(wrap, |stored| Ok(Self(stored.try_into()?)))
        }
    }

    let app = App::open(Engine::builder).await;
    app.engine.records::<Score>().put("large", &Score(300), 0).await.unwrap();
    let scores = app.engine.records::<Small>();
    let unread = scores.get("large").await.unwrap_err();
    let unwritten = scores.put("a", &Small(-1), 0).await.unwrap_err();
    assert!(matches!((&unread, &unwritten), (Error::Decode { .. }, Error::Encode { .. })));
    for error in [unread, unwritten] {
        assert_mentions(error, &["Small", "adapter"]);
    }
    scores.put("a", &Small(5), 0).await.unwrap();
    assert_eq!(scores.get("a").await.unwrap().value, Some(Small(5)));
}

/// A saga that only sleeps, under a build whose adapter may be the one that panics.
struct Idle<const TOUCHY: bool>;

impl<const TOUCHY: bool> Saga for Idle<TOUCHY> {
    const NAME: &str = "idle";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.sleep("rest", Duration::from_hours(1));
    }

    fn options() -> SagaOptions<Self> {
        let format = if TOUCHY { Format::json().adapt(|data| *data, lucky) } else { Format::json() };
        SagaOptions::default().data_format(format)
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_data_makes_its_adapter_panic_cannot_be_viewed_and_says_why() {
    let app = App::open(|| Engine::builder().saga(Idle::<false>)).await;
    app.engine.saga::<Idle<false>>("a").start(13).await.unwrap();
    app.stop().await;
    let engine = app.rig.open(Engine::builder().saga(Idle::<true>)).await.unwrap();
    let run = engine.saga::<Idle<true>>("a");
    assert_mentions(run.view().await.unwrap_err(), &["u64", "unlucky"]);
    assert_mentions(run.watch().await.unwrap().next().await.unwrap().unwrap_err(), &["unlucky"]);
}
