//! Plain data under a revision check.

use futures::future::try_join_all;
use redrive::{Engine, Error, Format, Record};
use serde::{Deserialize, Serialize};

use crate::app::{App, assert_mentions};
use crate::common::Score;

async fn get(app: &App, id: &str) -> (Option<u64>, u64) {
    let found = app.engine.records::<Score>().get(id).await.unwrap();
    (found.value.map(|score| score.0), found.revision)
}

#[track_caller]
fn conflict(result: Result<u64, Error>) -> u64 {
    let Err(Error::Conflict { revision, .. }) = result else { panic!("no conflict: {result:?}") };
    revision
}

#[tokio::test(start_paused = true)]
async fn each_id_has_its_own_value_and_revision() {
    let app = App::open(Engine::builder).await;
    let scores = app.engine.records::<Score>();
    assert_eq!(get(&app, "a").await, (None, 0));
    assert_eq!(scores.put("a", &Score(10), 0).await.unwrap(), 1);
    assert_eq!(scores.put("a", &Score(20), 1).await.unwrap(), 2);
    assert_eq!(scores.put("b", &Score(30), 0).await.unwrap(), 1);
    assert_eq!((get(&app, "a").await, get(&app, "b").await), ((Some(20), 2), (Some(30), 1)));
}

#[tokio::test(start_paused = true)]
async fn any_revision_but_the_stored_one_is_a_conflict() {
    let app = App::open(Engine::builder).await;
    let scores = app.engine.records::<Score>();
    scores.put("a", &Score(10), 0).await.unwrap();
    for seen in [0, 2, 98, u64::MAX] {
        assert_eq!(conflict(scores.put("a", &Score(20), seen).await), 1);
        assert_eq!(conflict(scores.delete("a", seen).await), 1);
    }
    assert_eq!(get(&app, "a").await, (Some(10), 1));
}

#[tokio::test(start_paused = true)]
async fn no_revision_is_used_twice_around_a_deletion() {
    for reopen in [false, true] {
        let mut app = App::open(Engine::builder).await;
        for seen in 0..3 {
            app.engine.records().put("cart-5", &Score(seen), seen).await.unwrap();
        }
        assert_eq!(app.engine.records::<Score>().delete("cart-5", 3).await.unwrap(), 4);
        if reopen {
            app.reopen().await;
        }
        let scores = app.engine.records::<Score>();
        assert_eq!(get(&app, "cart-5").await, (None, 4));
        assert_eq!(conflict(scores.put("cart-5", &Score(0), 0).await), 4);
        for seen in 4..7 {
            assert_eq!(scores.put("cart-5", &Score(seen), seen).await.unwrap(), seen + 1);
        }
        assert_eq!(conflict(scores.put("cart-5", &Score(0), 3).await), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn updates_never_lose_a_race_and_of_racing_puts_one_wins() {
    let app = App::open(Engine::builder).await;
    let scores = app.engine.records::<Score>();
    try_join_all((0..2000).map(|_| scores.update("a", |score| score.0 += 1))).await.unwrap();
    assert_eq!(get(&app, "a").await, (Some(2000), 2000));
    let (first, second) = tokio::join!(scores.put("a", &Score(1), 2000), scores.put("a", &Score(2), 2000));
    assert_eq!((first.unwrap(), conflict(second)), (2001, 2001));
}

#[tokio::test(start_paused = true)]
async fn an_update_that_panics_changes_nothing() {
    let app = App::open(Engine::builder).await;
    let scores = app.engine.records::<Score>();
    scores.put("a", &Score(1), 0).await.unwrap();
    assert_mentions(
        scores.update("a", |_| panic!("the update broke")).await.unwrap_err(),
        &["the update broke"],
    );
    assert_eq!(get(&app, "a").await, (Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn ids_are_listed_by_prefix_past_any_number_of_deleted_ones() {
    let app = App::open(Engine::builder).await;
    let scores = app.engine.records::<Score>();
    for number in 100..300 {
        scores.put(&format!("eu/{number}"), &Score(0), 0).await.unwrap();
    }
    scores.put("us/1", &Score(0), 0).await.unwrap();
    for number in 101..298 {
        scores.delete(&format!("eu/{number}"), 1).await.unwrap();
    }
    assert_eq!(scores.ids("eu/", None, 2).await.unwrap(), ["eu/100", "eu/298"]);
    assert_eq!(scores.ids("eu/", Some("eu/298"), 2).await.unwrap(), ["eu/299"]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_hears_of_writes_deletions_and_erasures() {
    let app = App::open(Engine::builder).await;
    let scores = app.engine.records::<Score>();
    let mut changes = scores.changes().live();
    let mut next =
        async || changes.next().await.unwrap().map(|change| (change.sequence, change.event)).unwrap();
    scores.put("a", &Score(1), 0).await.unwrap();
    scores.put("a", &Score(2), 1).await.unwrap();
    assert_eq!(next().await, (2, Some(Score(2))));
    scores.delete("a", 2).await.unwrap();
    assert_eq!(next().await, (3, None));
    scores.update("a", |score| score.0 += 7).await.unwrap();
    assert_eq!(next().await, (4, Some(Score(7))));
    scores.erase("a").await.unwrap();
    assert_eq!(next().await, (5, None));
    assert_eq!(get(&app, "a").await, (None, 5));
}

#[tokio::test(start_paused = true)]
async fn a_newer_type_reads_the_older_through_its_upcaster() {
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Points {
        tenths: u64,
    }
    impl Record for Points {
        const NAME: &str = Score::NAME;

        fn format() -> Format<Self> {
            Format::json().version(2).upcast(1, |Score(whole)| Self { tenths: whole * 10 })
        }
    }
    let app = App::open(Engine::builder).await;
    app.engine.records().put("a", &Score(4), 0).await.unwrap();
    app.engine.records::<Points>().update("a", |points| points.tenths += 1).await.unwrap();
    assert_eq!(app.engine.records().get("a").await.unwrap().value, Some(Points { tenths: 41 }));
    let older = app.engine.records::<Score>().update("a", |score| score.0 = 0).await;
    assert_mentions(older.unwrap_err(), &["version 2"]);
}
