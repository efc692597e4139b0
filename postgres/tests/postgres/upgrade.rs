//! From format 1 to format 2, beside a program of release 1, which its own statements stand for.

use std::sync::Arc;
use std::time::Duration;

use redrive::store::{self, Epoch, FORMAT, Store, StoreError};
use redrive::{Engine, Role};
use tokio_postgres::Client;

use crate::{Server, add_one, connect, has, put, sql};

const CLAIM: &str = "WITH claimed AS (UPDATE redrive.redrive_lease \
    SET holder = 'old', expires = clock_timestamp() + make_interval(secs => 3600) \
    WHERE holder = 'old' OR expires <= clock_timestamp() RETURNING 1) \
    UPDATE redrive.redrive_store SET epoch = epoch + 1 FROM claimed RETURNING epoch";

const RENEW: &str = "UPDATE redrive.redrive_lease SET expires = clock_timestamp() + make_interval(secs => 3600) \
    FROM redrive.redrive_store WHERE holder = 'old' AND epoch = 1 RETURNING visits";

const RELEASE: &str = "UPDATE redrive.redrive_lease SET holder = NULL, expires = '-infinity' \
    WHERE holder = 'old' RETURNING 0::bigint";

/// The last statement of every commit, a visitor's too.
const COMMIT: &str = "UPDATE redrive.redrive_store \
    SET epoch = epoch, last_offset = last_offset, last_stream = last_stream, visits = visits + 1";

async fn format(admin: &Client) -> u64 {
    admin.query_one("SELECT format FROM redrive.redrive_store", &[]).await.unwrap().get::<_, i64>(0) as u64
}

async fn has_new_keys(admin: &Client) -> bool {
    admin.batch_execute("SELECT single FROM redrive.redrive_store").await.is_err()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn release_1_works_beside_a_standby_and_is_shut_out_once_that_takes_over() {
    let server = Server::start();
    let (visitor, old) = (connect(&server.url()).await.unwrap(), sql(&server, CLAIM).await);
    let mut statements = Vec::new();
    for text in [CLAIM, RENEW, RELEASE, COMMIT] {
        statements.push(old.prepare(text).await.unwrap());
    }
    let engine = Engine::builder().open_postgres(server.url()).await.unwrap();
    assert_eq!(engine.health().role, Role::Standby);
    visitor.commit(Epoch::VISITOR, put("before")).await.unwrap();
    assert_eq!(old.query_one(RENEW, &[]).await.unwrap().get::<_, i64>("visits"), 1);
    assert_eq!((old.execute(COMMIT, &[]).await.unwrap(), format(&old).await), (1, 1));

    old.batch_execute(RELEASE).await.unwrap();
    engine.wait_for_role(Role::Active).await.unwrap();
    assert_eq!((format(&old).await, has_new_keys(&old).await), (FORMAT, true));
    visitor.commit(Epoch::VISITOR, put("after")).await.unwrap();
    assert_eq!((has(&visitor, "before").await, has(&visitor, "after").await), (Ok(true), Ok(true)));
    add_one(&engine).await.unwrap();

    engine.shutdown(Duration::ZERO).await.unwrap();
    for statement in &statements {
        let refusal = old.execute(statement, &[]).await.unwrap_err();
        assert!(refusal.as_db_error().unwrap().message().contains("upgrade redrive"), "{refusal:?}");
    }
    assert_eq!(visitor.acquire().await, Ok(Some(Epoch(3))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_in_progress_neither_delays_the_upgrade_nor_sees_it() {
    let server = Server::start();
    let (looker, admin) = (connect(&server.url()).await.unwrap(), sql(&server, "").await);
    let view = looker.freeze().await.unwrap();
    assert_eq!(view.position().await.unwrap().epoch, Epoch(0));
    let engine = Engine::builder().open_postgres(server.url()).await.unwrap();
    add_one(&engine).await.unwrap();
    assert_eq!((format(&admin).await, has_new_keys(&admin).await), (FORMAT, false));
    assert_eq!(view.position().await.unwrap().epoch, Epoch(0));

    drop(view);
    engine.shutdown(Duration::ZERO).await.unwrap();
    looker.acquire().await.unwrap().unwrap();
    assert!(has_new_keys(&admin).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_of_a_store_in_format_2_is_closed_to_release_1() {
    let server = Server::start();
    let source = format!("{}?schema=it's%20%22$$%22", server.url());
    Engine::builder().open_postgres(&source).await.unwrap().shutdown(Duration::ZERO).await.unwrap();
    let (source, target) = (connect(&source).await.unwrap(), connect(&server.url()).await.unwrap());
    store::copy(Arc::new(source), &target, |_| {}).await.unwrap();
    let old = sql(&server, "").await;
    assert_eq!(format(&old).await, FORMAT);
    assert!(old.batch_execute(CLAIM).await.is_err());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_handle_that_is_connected_neither_takes_nor_writes_a_store_that_became_newer() {
    let server = Server::start();
    let store = connect(&server.url()).await.unwrap();
    let admin = sql(&server, &format!("UPDATE redrive.redrive_store SET format = {FORMAT} + 1")).await;
    assert!(matches!(store.acquire().await, Err(StoreError::NewerFormat { .. })));
    assert!(matches!(store.commit(Epoch::VISITOR, put("key")).await, Err(StoreError::NewerFormat { .. })));
    assert_eq!(admin.execute(CLAIM, &[]).await.unwrap(), 1, "the lease was taken");
}
