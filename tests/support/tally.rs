//! An entity that counts its events, and a view with a row for each of its ids.
#![allow(dead_code, reason = "no suite uses all of it")]

use redrive::{BoxError, Context, Effect, Engine, Entity, EntityOptions, Envelope, Snapshots, View};

/// A command is a number of events to store, and the size of each. They are tagged with `all`.
pub struct Tally<const IS_RARE: bool>;

pub type Common = Tally<false>;
pub type Rare = Tally<true>;

impl<const IS_RARE: bool> Tally<IS_RARE> {
    pub async fn add(engine: &Engine, id: impl ToString, events: usize) {
        engine.entity::<Self>(&id.to_string()).ask((events, 0)).await.unwrap().unwrap();
    }
}

impl<const IS_RARE: bool> Entity for Tally<IS_RARE> {
    const NAME: &str = if IS_RARE { "rare" } else { "common" };
    type Command = (usize, usize);
    type Event = String;
    type State = usize;
    type Reply = usize;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &usize, (events, bytes): (usize, usize)) -> Effect<Self> {
        cx.persist_all(vec!["x".repeat(bytes); events]).reply_with(|count| *count)
    }

    fn apply(count: &mut usize, _: &String) {
        *count += 1;
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default().snapshots(Snapshots::never()).tags(|_, _| vec!["all".to_owned()])
    }
}

/// How many events each id of [`Rare`] has.
pub struct Counts;

impl View for Counts {
    const NAME: &str = "counts";
    type Source = Rare;
    type Row = usize;

    fn keys(&self, event: &Envelope<String>) -> Vec<String> {
        vec![event.id.clone()]
    }

    fn fold(&self, _: &str, count: &mut Option<usize>, _: &Envelope<String>) -> Result<(), BoxError> {
        *count.get_or_insert(0) += 1;
        Ok(())
    }
}
