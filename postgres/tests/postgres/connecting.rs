//! Finding a server and a store in it, and what is said when that fails.

use std::time::Duration;

use futures::future::try_join_all;
use redrive::Engine;
use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Epoch, FORMAT, Store, StoreError};

use crate::server::PASSWORD;
use crate::{Server, add_one, connect, has, put, sql};

async fn in_schema(server: &Server, schema: &str) -> Result<PostgresStore, StoreError> {
    PostgresStore::connect(&server.url(), PostgresOptions::default().schema(schema)).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_is_made_only_when_allowed_and_once_however_many_ask() {
    let server = Server::start();
    let (url, existing) = (server.url(), || PostgresOptions::default().create(false));
    for url in [url.clone(), format!("{url}?schema=public"), format!("{url}_misspelt")] {
        let refusal = PostgresStore::connect(&url, existing()).await.unwrap_err();
        assert!(matches!(refusal, StoreError::Missing { .. }), "{refusal}");
    }
    let stores = try_join_all((0..4).map(|_| connect(&url))).await.unwrap();
    stores[0].commit(Epoch::VISITOR, put("key")).await.unwrap();
    assert_eq!(has(&PostgresStore::connect(&url, existing()).await.unwrap(), "key").await, Ok(true));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_schemas_name_is_taken_letter_for_letter() {
    let server = Server::start();
    for name in ["shop", "Shop", "it's \"a\".b; -- $schema $1 \\ é", "public"] {
        let store = in_schema(&server, name).await.unwrap();
        assert_eq!(has(&store, "key").await, Ok(false), "{name}");
        store.commit(store.acquire().await.unwrap().unwrap(), put("key")).await.unwrap();
        assert_eq!(has(&store, "key").await, Ok(true), "{name}");
        store.compact().await.unwrap();
    }
    for name in ["", "a\0b", &"x".repeat(64)] {
        let refusal = in_schema(&server, name).await.unwrap_err().to_string();
        assert!(refusal.contains("1 to 63 bytes"), "{refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_who_owns_only_a_schema_can_keep_a_store_there() {
    let server = Server::start();
    sql(&server, &format!("CREATE USER bob PASSWORD '{PASSWORD}'; CREATE SCHEMA own AUTHORIZATION bob"))
        .await;
    let url = format!("{}?user=bob", server.url());
    let refusal = connect(&url).await.unwrap_err().to_string();
    assert!(refusal.contains("permission denied") && refusal.contains("grant"), "{refusal}");
    assert_eq!(connect(&format!("{url}&schema=own")).await.unwrap().acquire().await, Ok(Some(Epoch(1))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_that_this_build_cannot_use_are_refused_each_for_its_reason() {
    let server = Server::start();
    try_join_all(["newer", "damaged"].map(|name| in_schema(&server, name))).await.unwrap();
    let changes = "UPDATE newer.redrive_store SET format = 99; DROP TABLE damaged.redrive_tags; \
        CREATE TABLE public.redrive_events (theirs text)";
    sql(&server, changes).await;
    let refusal = async |name| in_schema(&server, name).await.unwrap_err();
    assert!(matches!(refusal("newer").await, StoreError::NewerFormat { found: 99, supported: FORMAT, .. }));
    assert!(refusal("damaged").await.to_string().contains("lost its table redrive_tags"));
    assert!(matches!(refusal("public").await, StoreError::Foreign { .. }));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_message_shows_the_password() {
    let server = Server::start();
    let store = connect(&server.url()).await.unwrap();
    let wrong = connect(&server.url().replace(PASSWORD, &format!("{PASSWORD}!"))).await.unwrap_err();
    assert!(wrong.to_string().contains("password authentication failed"), "{wrong}");
    let told = format!("{store} {store:?} {wrong} {wrong:?}");
    assert!(told.contains(&format!("ada@127.0.0.1:{}/postgres", server.port)), "{told}");
    assert!(!told.contains(PASSWORD), "{told}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_sslmode_checks_what_it_checks_in_psql() {
    let server = Server::start();
    let folder = server.folder().display();
    let attempt = async |options: &str| {
        let url = format!("{}?{}", server.url(), options.replace("./", &format!("{folder}/")));
        connect(&url).await.map(drop).map_err(|error| error.to_string())
    };
    assert!(attempt("sslmode=require").await.unwrap_err().contains("does not support TLS"));
    assert_eq!(attempt("host=./&sslmode=require").await, Ok(()), "a socket needs no TLS");

    let signed = "-CA ours.crt -CAkey ours.key -addext basicConstraints=CA:FALSE";
    for (name, more) in [
        ("ours", "-days 2".to_owned()),
        ("theirs", "-days 2".to_owned()),
        ("server", format!("{signed} -addext subjectAltName=DNS:localhost")),
        ("ada", signed.to_owned()),
    ] {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        server.run("openssl", &format!("req -x509 {key} -subj /CN={name} -out {name}.crt {more}"));
    }
    let rules = "hostssl postgres all 127.0.0.1/32 scram-sha-256\nhostssl template1 all 127.0.0.1/32 cert";
    std::fs::write(server.folder().join("data/pg_hba.conf"), rules).unwrap();
    server.restart_with(
        "ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'\nssl_ca_file = '../ours.crt'",
    );

    for accepted in [
        "",
        "sslmode=require&channel_binding=require",
        "sslmode=verify-ca&sslrootcert=./ours.crt",
        "sslmode=verify-full&sslrootcert=./ours.crt&host=localhost&hostaddr=127.0.0.1",
        "dbname=template1&sslcert=./ada.crt&sslkey=./ada.key",
    ] {
        assert_eq!(attempt(accepted).await, Ok(()), "{accepted}");
    }
    for (refused, why) in [
        ("sslmode=disable", "no encryption"),
        ("sslmode=require&sslrootcert=./theirs.crt", "UnknownIssuer"),
        ("sslmode=verify-ca&sslrootcert=./theirs.crt", "UnknownIssuer"),
        ("sslmode=verify-full&sslrootcert=./ours.crt", "not valid for name"),
        ("sslmode=verify-full&sslrootcert=./absent.crt", "cannot read sslrootcert"),
        ("dbname=template1", "client certificate"),
    ] {
        let refusal = attempt(refused).await.unwrap_err();
        assert!(refusal.contains(why), "{refused}: {refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_who_may_only_write_rows_can_neither_compact_nor_upgrade() {
    let server = Server::start();
    let owner = connect(&server.url()).await.unwrap();
    let grants = "GRANT USAGE ON SCHEMA redrive TO bob; \
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA redrive TO bob";
    sql(&server, &format!("CREATE USER bob PASSWORD '{PASSWORD}'; {grants}")).await;
    let url = format!("{}?user=bob", server.url());
    let refusal = connect(&url).await.unwrap().compact().await.unwrap_err().to_string();
    assert!(refusal.contains("only the owner") && refusal.contains("\"ada\""), "{refusal}");

    let refusal = Engine::builder().open_postgres(&url).await.unwrap_err().to_string();
    assert!(refusal.contains("once as the owner"), "{refusal}");
    Engine::builder().open_store(owner).await.unwrap().shutdown(Duration::ZERO).await.unwrap();
    add_one(&Engine::builder().open_postgres(&url).await.unwrap()).await.unwrap();
}
