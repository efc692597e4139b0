//! Ids that look alike, or that cannot be stored.

use redrive::{Error, Limit, Record, SnapshotSelection, to};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::common::{HOUR, Score};
use crate::counter::Command::{Add, Custom, Get};
use crate::counter::Counter;
use crate::counter::Event::Added;
use crate::durable_state::Tally;

#[tokio::test(start_paused = true)]
async fn ids_that_look_alike_keep_their_own_data_in_a_file() {
    let ids = ["Shop", "shop", "shop\0", "shop-1", "shop/1", "shop|1", "店🛒", &"\u{10FFFF}".repeat(128)];
    let counter = Counter::custom(|cx, _, amount| {
        cx.persist(Added(amount)).snapshot().timer(cx.id(), HOUR, Add(amount * 10)).reply(0)
    });
    let folder = tempfile::tempdir().unwrap();
    let mut app = App::open_on(Rig::on_file(folder.path().join("store")), move || counter.builder()).await;
    for (amount, id) in (1..).zip(ids) {
        app.ask(id, Custom(amount)).await;
        app.engine.records().put(id, &Score(amount), 0).await.unwrap();
        let message = to::entity::<Counter>(id).command(Add(amount * 100));
        app.engine.timers().set(id, 2 * HOUR, message).await.unwrap();
    }
    app.counter("shop").erase().await.unwrap();
    app.engine.records::<Score>().delete("shop", 1).await.unwrap();
    assert!(app.engine.timers().cancel("shop").await.unwrap());
    app.reopen().await;

    let left: Vec<_> = ids.into_iter().filter(|id| *id != "shop").collect();
    assert_eq!(app.engine.events::<Counter>().ids("", None, 99).await.unwrap(), left);
    assert_eq!(app.engine.records::<Score>().ids("", None, 99).await.unwrap(), left);
    assert_eq!(app.engine.records::<Score>().ids("shop\0", None, 99).await.unwrap(), ["shop\0"]);
    let timers = app.engine.timers().list("", None, 99).await.unwrap();
    assert_eq!(Vec::from_iter(timers.iter().map(|timer| &timer.name)), left);
    app.advance(2 * HOUR).await;
    for (amount, id) in (1..).zip(ids).filter(|(_, id)| *id != "shop") {
        assert_eq!(app.amounts(id).await, [amount, amount * 10, amount * 100]);
        assert_eq!(app.engine.records().get(id).await.unwrap().value, Some(Score(amount)));
    }
    assert_eq!(app.ask("shop", Get).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_name_and_an_id_never_run_together() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Named<const LONG: bool>(bool);
    impl<const LONG: bool> Record for Named<LONG> {
        const NAME: &str = if LONG { "a/b" } else { "a" };
    }
    let app = Counter::default().open().await;
    let (short, long) = (app.engine.records::<Named<false>>(), app.engine.records::<Named<true>>());
    short.put("b/c", &Named(false), 0).await.unwrap();
    long.put("c", &Named(true), 0).await.unwrap();
    assert_eq!(short.get("b/c").await.unwrap().value, Some(Named(false)));
    assert_eq!(short.ids("", None, 9).await.unwrap(), ["b/c"]);
    assert_eq!(long.ids("", None, 9).await.unwrap(), ["c"]);
}

#[tokio::test(start_paused = true)]
async fn every_call_refuses_an_empty_or_overlong_id_in_the_same_way() {
    let app = Counter::default().open_with(|builder| builder.state(Tally::default())).await;
    let (engine, commits) = (&app.engine, app.commits());
    let (scores, timers) = (engine.records::<Score>(), engine.timers());
    for id in ["", &"x".repeat(10_000)] {
        let errors = [
            app.counter(id).ask(Get).await.err(),
            app.counter(id).tell(Get).await.err(),
            app.counter(id).erase().await.err(),
            app.counter(id).state_at(1, SnapshotSelection::LATEST).await.err(),
            app.counter("a").ask_once(id, Add(1)).await.err(),
            engine.events::<Counter>().by_id(id, ..).current().to_vec().await.err(),
            engine.events::<Counter>().by_tag(id).current().to_vec().await.err(),
            engine.state::<Tally>(id).ask(Get).await.err(),
            scores.get(id).await.err(),
            scores.put(id, &Score(1), 0).await.err(),
            scores.update(id, |score| score.0 = 1).await.err(),
            scores.delete(id, 0).await.err(),
            scores.erase(id).await.err(),
            timers.set(id, HOUR, to::entity::<Counter>("a").command(Get)).await.err(),
            timers.set("t", HOUR, to::entity::<Counter>(id).command(Get)).await.err(),
            timers.get(id).await.err(),
            timers.cancel(id).await.err(),
        ];
        for (call, error) in errors.iter().enumerate() {
            let fits = match error {
                Some(Error::Invalid { .. }) => id.is_empty(),
                Some(Error::Limit { limit: Limit::IdBytes, found, max: 512, .. }) => *found == id.len(),
                _ => false,
            };
            assert!(fits, "call {call} gave {error:?}");
        }
    }
    assert_eq!(app.commits(), commits);
}

#[test]
fn an_address_keeps_its_partition() {
    // The CRC-32 of the address as a key, modulo 1,024.
    assert_eq!(redrive::Address::new(redrive::Family::Entity, "account", "ada").partition(), 250);
}
