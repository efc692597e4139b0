//! The expiry of `once` keys, of records and of the log of actions.

use std::time::Duration;

use redrive::admin::Filter;
use redrive::store::{Epoch, KeyRange, Read, Reader, RowChange, Store, Write};
use redrive::{Builder, Engine, Error};
use redrive_core::rows::{self, Space};
use redrive_testkit::{Fault, Hold, Operation, Rig};

use crate::app::{App, assert_mentions};
use crate::common::{DAY, HOUR, MINUTE, Score};
use crate::counter::{Command, Counter};

/// An hour, and the tenth by which expiry may be late.
const HOUR_AND_SLACK: Duration = Duration::from_mins(66);

fn expiring(builder: Builder) -> Builder {
    builder.expire_once_keys_after(HOUR).expire_records_after::<Score>(HOUR).expire_actions_after(HOUR)
}

async fn add_once(app: &App, key: &str) -> u64 {
    app.counter("a").ask_once(key, Command::Add(1)).await.unwrap().unwrap()
}

async fn get(app: &App, id: &str) -> (Option<u64>, u64) {
    let found = app.engine.records::<Score>().get(id).await.unwrap();
    (found.value.map(|score| score.0), found.revision)
}

async fn put(app: &App, id: &str, revision: u64) -> Result<u64, Error> {
    app.engine.records().put(id, &Score(7), revision).await
}

async fn streams(app: &App) -> usize {
    (&app.rig.store() as &dyn Reader).heads(KeyRange::all(), None, 10_000).await.unwrap().items.len()
}

async fn actions(app: &App) -> usize {
    app.engine.admin().actions(None, usize::MAX).await.unwrap().len()
}

async fn assert_sound(app: &App) {
    assert_eq!(app.engine.admin().verify(drop).await.unwrap().damage, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nothing_expires_until_that_is_set_and_then_all_that_is_stored_does() {
    let mut app = Counter::default().open().await;
    for number in 0..600 {
        add_once(&app, &number.to_string()).await;
        put(&app, &number.to_string(), 0).await.unwrap();
        app.counter("b").erase().await.unwrap();
    }
    app.advance(400 * DAY).await;
    assert_eq!(
        (app.rows(Space::Once).await.len(), streams(&app).await, actions(&app).await),
        (600, 601, 600)
    );

    app.stop().await;
    app.engine = app.rig.open(expiring(Counter::default().builder())).await.unwrap();
    assert_eq!((app.rows(Space::Once).await.len(), actions(&app).await), (0, 0));
    assert_eq!(get(&app, "0").await, (None, 2));
    app.advance(HOUR_AND_SLACK).await;
    assert_eq!(streams(&app).await, 1);
    let commits = app.commits();
    app.advance(DAY).await;
    assert_eq!(app.commits(), commits, "an idle engine makes no commits");
    assert_sound(&app).await;
}

#[tokio::test(start_paused = true)]
async fn a_key_counts_for_its_lifetime_and_no_longer() {
    let mut app = Counter::default().open_with(expiring).await;
    add_once(&app, "old").await;
    app.counter("b").erase().await.unwrap();
    app.advance(59 * MINUTE).await;
    app.crash().await;
    assert_eq!((add_once(&app, "old").await, add_once(&app, "new").await, actions(&app).await), (1, 2, 1));
    app.advance(7 * MINUTE).await;
    assert_eq!((add_once(&app, "new").await, add_once(&app, "old").await, actions(&app).await), (2, 3, 0));
}

/// Opens an engine with expiry, whose first pass has read one page, and waits for the second before it acts.
async fn caught_in_a_pass(app: &mut App, is_of_pass: fn(&Read) -> bool) -> Hold {
    app.stop().await;
    let (hold, mut pages) = (Hold::default(), 0);
    let held = hold.clone();
    app.rig.store().set_policy(move |operation| {
        let is_page = matches!(operation, Operation::Read(read) if is_of_pass(read));
        pages += usize::from(is_page);
        (is_page && pages == 2).then(|| Fault::Hold(held.clone()))
    });
    app.engine = app.rig.open(expiring(Counter::default().builder())).await.unwrap();
    assert_eq!(hold.count(), 1);
    hold
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_used_anew_during_a_pass_stays() {
    let mut app = Counter::default().open().await;
    for number in 0..100 {
        add_once(&app, &number.to_string()).await;
    }
    app.advance(DAY).await;
    let is_page =
        |read: &Read| matches!(read, Read::Rows { range, .. } if range.end == [Space::Once as u8 + 1]);
    let hold = caught_in_a_pass(&mut app, is_page).await;
    app.counter("a").erase().await.unwrap();
    add_once(&app, "0").await;
    hold.release();
    app.settle().await;
    assert_eq!(add_once(&app, "0").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_written_during_a_pass_stays() {
    let mut app = Counter::default().open().await;
    for number in 0..100 {
        put(&app, &number.to_string(), 0).await.unwrap();
    }
    app.advance(DAY).await;
    let hold = caught_in_a_pass(&mut app, |read| matches!(read, Read::Heads { mark: None, .. })).await;
    put(&app, "0", 1).await.unwrap();
    hold.release();
    app.settle().await;
    assert_eq!((get(&app, "0").await, get(&app, "1").await), ((Some(7), 2), (None, 2)));
}

#[tokio::test(start_paused = true)]
async fn a_revision_never_goes_back_even_when_the_record_has_left_no_trace() {
    let mut app = Counter::default().open_with(expiring).await;
    for revision in 0..5 {
        put(&app, "a", revision).await.unwrap();
    }
    app.advance(HOUR_AND_SLACK).await;
    let changes = app.engine.records::<Score>().changes().current().to_vec().await.unwrap();
    assert_eq!((changes[0].sequence, &changes[0].event), (6, &None), "followers see it go");
    app.advance(HOUR_AND_SLACK).await;
    assert_eq!((streams(&app).await, get(&app, "a").await), (0, (None, 6)));

    // This build has no expiry.
    app.rig.kill(&app.engine).await;
    app.engine = app.rig.open(Engine::builder()).await.unwrap();
    assert!(matches!(put(&app, "a", 5).await, Err(Error::Conflict { revision: 6, .. })));
    assert_eq!((put(&app, "a", 6).await.unwrap(), put(&app, "new", 0).await.unwrap()), (7, 7));
    assert!(matches!(put(&app, "new", 0).await, Err(Error::Conflict { revision: 7, .. })));
    let changes = app.engine.records::<Score>().changes().current().to_vec().await.unwrap();
    let listed = app.engine.admin().entities(&Filter::default(), None, 10).await.unwrap();
    assert_eq!((get(&app, "a").await.1, changes[0].sequence, listed[0].sequence), (7, 7, 7));
    assert_sound(&app).await;
}

#[tokio::test(start_paused = true)]
async fn revisions_rise_through_any_mix_of_writes_waits_failures_and_crashes() {
    for seed in 0..20 {
        let (mut random, mut app) =
            (fastrand::Rng::with_seed(seed), Counter::default().open_with(expiring).await);
        let mut highest = [0; 3];
        for _ in 0..60 {
            let index = random.usize(..3);
            let id = index.to_string();
            match random.u8(..6) {
                0 | 1 => {
                    let revision =
                        app.engine.records::<Score>().update(&id, |score| score.0 += 1).await.unwrap();
                    assert!(revision > highest[index], "seed {seed}");
                }
                2 => app.crash().await,
                3 => {
                    let fault = if random.bool() { Fault::io() } else { Fault::io_after_landing() };
                    app.rig.store().next_commits(random.usize(1..3), fault);
                    app.advance(HOUR_AND_SLACK).await;
                    app.crash().await;
                }
                _ => app.advance(MINUTE * random.u32(..150)).await,
            }
            let (_, revision) = get(&app, &id).await;
            assert!(revision >= highest[index], "seed {seed}");
            highest[index] = revision;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_floor_stops_new_records_and_nothing_else() {
    let mut app = Counter::default().open().await;
    put(&app, "old", 0).await.unwrap();
    let floor = RowChange::Put(rows::key(Space::Floor).text("score").into(), vec![9]);
    app.rig.store().commit(Epoch::VISITOR, vec![Write::rows(vec![floor])]).await.unwrap();
    app.reopen().await;
    assert_eq!(put(&app, "old", 1).await.unwrap(), 2);
    assert_mentions(put(&app, "new", 0).await.unwrap_err(), &["floor of revisions"]);
    assert_mentions(app.engine.admin().verify(drop).await.unwrap().damage.concat(), &["floor of revisions"]);
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_of_zero_is_refused() {
    let builder = Engine::builder().expire_records_after::<Score>(Duration::ZERO);
    assert_mentions(
        Rig::default().open(builder).await.unwrap_err(),
        &["expire_records_after", "score", "zero"],
    );
}
