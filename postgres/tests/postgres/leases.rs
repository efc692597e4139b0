//! Who holds the store, and how it passes from one engine to the next.

use std::time::{Duration, Instant};

use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Epoch, Store, StoreError};
use redrive::{Engine, Error, Role};

use crate::{Count, SHORT_LEASE, Server, add_one, connect, eventually, has, put, sql, with_short_lease};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_refuses_calls_and_takes_over_at_once_after_a_shutdown() {
    let server = Server::start();
    let active = Engine::builder().open_postgres(server.url()).await.unwrap();
    let standby = Engine::builder().open_postgres(server.url()).await.unwrap();
    assert_eq!((active.health().role, standby.health().role), (Role::Active, Role::Standby));
    assert!(matches!(add_one(&standby).await, Err(Error::Standby)));
    add_one(&active).await.unwrap();

    active.shutdown(Duration::ZERO).await.unwrap();
    let stopped = Instant::now();
    standby.wait_for_role(Role::Active).await.unwrap();
    println!("the standby took over in {:?}", stopped.elapsed());
    assert!(stopped.elapsed() < Duration::from_secs(5), "it waited for the lease to run out");
    assert_eq!(add_one(&standby).await.unwrap(), Some(Count(2)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_engine_that_is_cut_off_stands_down_and_comes_back_with_the_server() {
    let server = Server::start();
    let engine = Engine::builder().open_store(with_short_lease(&server).await).await.unwrap();
    add_one(&engine).await.unwrap();
    server.stop("immediate");
    engine.wait_for_role(Role::Standby).await.unwrap();
    server.resume();
    engine.wait_for_role(Role::Active).await.unwrap();
    assert_eq!(add_one(&engine).await.unwrap(), Some(Count(2)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_lease_is_kept_from_the_moment_it_is_acquired_and_only_its_holder_frees_it() {
    let server = Server::start();
    let (holder, rival) = (with_short_lease(&server).await, with_short_lease(&server).await);
    holder.acquire().await.unwrap().unwrap();
    let acquired = Instant::now();
    with_short_lease(&server).await.close().await.unwrap();
    eventually(async || {
        assert_eq!(rival.acquire().await, Ok(None));
        (acquired.elapsed() > 2 * SHORT_LEASE).then_some(())
    })
    .await;
    holder.close().await.unwrap();
    assert_eq!(rival.acquire().await, Ok(Some(Epoch(2))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replaced_holder_is_told_and_can_neither_write_nor_free_the_lease() {
    let server = Server::start();
    let (old, new) = (connect(&server.url()).await.unwrap(), connect(&server.url()).await.unwrap());
    let epoch = old.acquire().await.unwrap().unwrap();
    let clock = sql(&server, "").await;
    eventually(async || {
        clock.batch_execute("UPDATE redrive.redrive_lease SET expires = now()").await.unwrap();
        new.acquire().await.unwrap()
    })
    .await;
    assert_eq!(old.commit(epoch, put("stale")).await, Err(StoreError::Fenced));
    assert_eq!(old.attend(epoch).await, Err(StoreError::Fenced));
    old.close().await.unwrap();
    assert_eq!(has(&new, "stale").await, Ok(false));
    assert_eq!(connect(&server.url()).await.unwrap().acquire().await, Ok(None));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_holder_hears_of_a_visit_even_if_it_was_not_yet_listening() {
    let server = Server::start();
    let (holder, visitor) = (connect(&server.url()).await.unwrap(), connect(&server.url()).await.unwrap());
    let epoch = holder.acquire().await.unwrap().unwrap();
    for key in ["first", "second"] {
        visitor.commit(Epoch::VISITOR, put(key)).await.unwrap();
        assert_eq!(tokio::time::timeout(Duration::from_secs(30), holder.attend(epoch)).await, Ok(Ok(())));
        assert_eq!(has(&holder, key).await, Ok(true));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_client_that_froze_with_the_stores_locks_does_not_block_a_takeover() {
    let server = Server::start();
    for table in ["redrive_store", "redrive_lease"] {
        let store = with_short_lease(&server).await;
        let frozen = sql(&server, &format!("BEGIN; SELECT FROM redrive.{table} FOR UPDATE")).await;
        assert!(store.acquire().await.unwrap().is_some());
        assert!(frozen.batch_execute("COMMIT").await.is_err(), "its transaction is still open");
        store.close().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lease_is_freed_when_attend_is_dropped_and_not_called_again() {
    let server = Server::start();
    let options = PostgresOptions::default().lease(Duration::from_hours(1));
    let holder = PostgresStore::connect(&server.url(), options).await.unwrap();
    let rival = connect(&server.url()).await.unwrap();
    let epoch = holder.acquire().await.unwrap().unwrap();
    drop(holder.attend(epoch));
    assert!(tokio::time::timeout(SHORT_LEASE, holder.attend(epoch)).await.is_err(), "the lease was lost");

    assert_eq!(eventually(async || rival.acquire().await.unwrap()).await, Epoch(2));
    rival.close().await.unwrap();
    assert_eq!(holder.acquire().await, Ok(Some(Epoch(3))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_engine_that_fails_each_time_it_starts_does_not_keep_a_standby_out() {
    let server = Server::start();
    let (failing, healthy) = (connect(&server.url()).await.unwrap(), connect(&server.url()).await.unwrap());
    drop(failing.attend(failing.acquire().await.unwrap().unwrap()));
    let fail_again_and_again = async {
        while let Some(epoch) = failing.acquire().await.unwrap() {
            drop(failing.attend(epoch));
        }
    };
    let stand_by = async {
        let engine = Engine::builder().open_store(healthy).await.unwrap();
        engine.wait_for_role(Role::Active).await.unwrap();
        engine
    };
    let both = async { tokio::join!(fail_again_and_again, stand_by) };
    let ((), engine) = tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
    add_one(&engine).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lease_is_given_up_when_the_runtime_has_stalled_for_too_long() {
    let server = Server::start();
    let options = PostgresOptions::default().lease(Duration::from_hours(1)).stall_limit(SHORT_LEASE);
    let holder = PostgresStore::connect(&server.url(), options).await.unwrap();
    let epoch = holder.acquire().await.unwrap().unwrap();

    #[tokio::main(flavor = "current_thread")]
    async fn take_over(url: String) -> Epoch {
        let rival = connect(&url).await.unwrap();
        eventually(async || rival.acquire().await.unwrap()).await
    }
    // Joining blocks this runtime's only thread.
    let url = server.url();
    assert_eq!(std::thread::spawn(|| take_over(url)).join().unwrap(), Epoch(2));
    let reason = holder.attend(epoch).await.unwrap_err().to_string();
    assert!(reason.contains("stall_limit"), "{reason}");
}
