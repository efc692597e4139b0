//! What a commit promises when the server's settings, the connection or other writers are against it.

use std::pin::pin;
use std::time::Duration;

use futures::future::join_all;
use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Epoch, EventData, LogFilter, Offset, Reader, Store, StoreError, StreamWrite, Write};
use redrive::{Address, Codec, Family, Payload, Timestamp};

use crate::{Server, connect, eventually, has, put, sql};

/// Has the server run `body` inside the `COMMIT` of each transaction that adds a row.
fn at_commit(body: &str) -> String {
    format!(
        "CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 \
         AS $$ BEGIN {body}; RETURN NULL; END $$; \
         CREATE CONSTRAINT TRIGGER hook AFTER INSERT ON redrive.redrive_rows \
         INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hook()"
    )
}

fn events(family: Family, id: &str, count: usize) -> Vec<Write> {
    let event = EventData::new("Happened", Payload::new(Codec::Json, 1, b"1".into()));
    let (address, time) = (Address::new(family, "thing", id), Timestamp::from_unix_micros(1));
    vec![Write { stream: Some(StreamWrite::append(address, 0, time, vec![event; count])), rows: Vec::new() }]
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_weak_synchronous_commit_is_overridden_and_fsync_off_is_refused() {
    let server = Server::start();
    connect(&server.url()).await.unwrap();
    sql(&server, &at_commit("ASSERT current_setting('synchronous_commit') = current_setting('test.wanted')"))
        .await;
    for (given, wanted) in
        [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")]
    {
        let options = format!("-c%20synchronous_commit%3D{given}%20-c%20test.wanted%3D{wanted}");
        let store = connect(&format!("{}?options={options}", server.url())).await.unwrap();
        assert_eq!(store.commit(Epoch::VISITOR, put(given)).await, Ok(vec![Ok(())]));
    }

    server.restart_with("fsync = off");
    let store = connect(&server.url()).await.unwrap();
    assert!(store.acquire().await.unwrap_err().to_string().contains("fsync = on"));
    assert!(
        store.commit(Epoch::VISITOR, put("doubtful")).await.unwrap_err().to_string().contains("fsync = on")
    );
    assert_eq!((has(&store, "off").await, has(&store, "doubtful").await), (Ok(true), Ok(false)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_read_is_answered_while_a_commit_that_timed_out_may_yet_land() {
    let server = Server::start();
    let options = PostgresOptions::default().timeout(Duration::from_secs(3));
    let store = PostgresStore::connect(&server.url(), options).await.unwrap();
    let stall = at_commit("PERFORM pg_advisory_xact_lock(1)");
    let gate = sql(&server, &format!("{stall}; SELECT pg_advisory_lock(1)")).await;
    let failure = store.commit(Epoch::VISITOR, put("late")).await.unwrap_err();
    assert!(matches!(failure, StoreError::Unavailable { .. }), "{failure}");

    let mut read = pin!(has(&store, "late"));
    let waits = "SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted";
    tokio::select! {
        early = &mut read => panic!("the read gave {early:?} with the commit in doubt"),
        _ = eventually(async || gate.query(waits, &[]).await.unwrap().pop()) => drop(gate),
    }
    assert_eq!(read.await, Ok(true));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_follower_of_the_log_misses_nothing_while_visitors_write_beside_the_engine() {
    let server = Server::start();
    let stores = join_all((0..3).map(async |_| connect(&server.url()).await.unwrap())).await;
    let epochs = [stores[0].acquire().await.unwrap().unwrap(), Epoch::VISITOR, Epoch::VISITOR];
    let writers = join_all(stores.iter().zip(epochs).enumerate().map(async |(writer, (store, epoch))| {
        for turn in 0..50 {
            let verdicts = store.commit(epoch, events(Family::Entity, &format!("{writer}-{turn}"), 2)).await;
            assert_eq!(verdicts, Ok(vec![Ok(())]));
        }
    }));
    let follower = async {
        let (reader, mut after, mut seen): (&dyn Reader, _, _) = (&stores[0], Offset::START, Vec::new());
        while after < 300.into() {
            let page = reader.log(&LogFilter::default(), after, 1000).await.unwrap();
            seen.extend(page.events.iter().map(|event| u64::from(event.offset)));
            after = page.reached;
        }
        seen
    };
    assert_eq!(tokio::join!(writers, follower).1, Vec::from_iter(1..=300));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_by_type_finds_its_events_beyond_a_long_stretch_of_others() {
    let server = Server::start();
    let store = connect(&server.url()).await.unwrap();
    let writes = [events(Family::Saga, "many", 70_000), events(Family::Entity, "one", 1)].concat();
    store.commit(Epoch::VISITOR, writes).await.unwrap();
    let (reader, kind): (&dyn Reader, _) = (&store, Some(redrive::Kind::new(Family::Entity, "thing")));
    let filter = LogFilter { kind, tag: None };
    let first = reader.log(&filter, Offset::START, 10).await.unwrap();
    assert!(first.events.is_empty() && first.reached < first.end, "{first:?}");
    let second = reader.log(&filter, first.reached, 10).await.unwrap();
    assert_eq!((second.events[0].offset, second.reached), (70_001.into(), second.end));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_too_long_for_an_index_is_rejected_without_its_group() {
    let server = Server::start();
    let store = connect(&server.url()).await.unwrap();
    // Random, so that the server cannot compress it.
    let key = |length| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(length));
    let (longest, too_long) = (key(2600), key(4000));
    let verdicts = store.commit(Epoch::VISITOR, [put(&too_long), put(&longest)].concat()).await.unwrap();
    assert!(matches!(verdicts[..], [Err(StoreError::Rejected { .. }), Ok(())]), "{verdicts:?}");
    assert_eq!(has(&store, &longest).await, Ok(true));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn bytes_that_were_changed_in_a_table_are_reported_as_damage() {
    let server = Server::start();
    let store = connect(&server.url()).await.unwrap();
    store.commit(Epoch::VISITOR, [put("key"), events(Family::Entity, "one", 1)].concat()).await.unwrap();
    let flip =
        |table| format!("UPDATE redrive.redrive_{table} SET body = set_bit(body, 9, 1 - get_bit(body, 9));");
    sql(&server, &["rows", "events", "streams"].map(flip).concat()).await;
    let (reader, address): (&dyn Reader, _) = (&store, Address::new(Family::Entity, "thing", "one"));
    for failure in [
        has(reader, "key").await.unwrap_err(),
        reader.head(&address).await.unwrap_err(),
        reader.events(&address, 1..=1, 1).await.unwrap_err(),
    ] {
        assert!(failure.to_string().contains("fails its checksum"), "{failure}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_roles_short_time_limits_fail_no_commit_read_or_compaction() {
    let server = Server::start();
    connect(&server.url()).await.unwrap();
    // Analysing a table runs the functions of its indexes. A commit's limit is off during `COMMIT`.
    let slow = "CREATE FUNCTION slow(bytea) RETURNS bytea IMMUTABLE LANGUAGE plpgsql \
        AS $$ BEGIN PERFORM pg_sleep(1.5); RETURN $1; END $$; \
        CREATE INDEX ON redrive.redrive_rows (slow(key)); \
        ALTER ROLE ada SET statement_timeout = '1s'; ALTER ROLE ada SET lock_timeout = '1s'";
    let admin = sql(&server, slow).await;
    let store = connect(&server.url()).await.unwrap();
    assert_eq!(store.commit(Epoch::VISITOR, put("slow")).await, Ok(vec![Ok(())]));
    assert_eq!(store.compact().await, Ok(()));

    assert_eq!(has(&store, "slow").await, Ok(true));
    admin.batch_execute("BEGIN; LOCK redrive.redrive_rows").await.unwrap();
    let unlock = admin.batch_execute("SELECT pg_sleep(1.5); COMMIT");
    assert_eq!(tokio::join!(has(&store, "slow"), unlock).0, Ok(true));
}
