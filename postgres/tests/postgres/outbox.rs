//! Messages that are sent in the application's own transactions.

use std::time::Duration;

use redrive::admin::Admin;
use redrive::postgres::encode;
use redrive::{Builder, Engine, NodeOptions, Role, to};
use tokio_postgres::Client;

use crate::tally::Rare;
use crate::{Server, connect, eventually, sql};

pub fn application() -> Builder {
    Engine::builder().entity(Rare {}).node_options(NodeOptions::default().build("one"))
}

pub async fn send(client: &Client, events: usize) {
    let message = encode(to::entity::<Rare>("a").command((events, 0))).unwrap();
    client.execute("SELECT redrive.redrive_send($1)", &[&message]).await.unwrap();
}

pub async fn reaches(engine: &Engine, events: usize) {
    let count = async || engine.entity::<Rare>("a").inspect(|count, _| *count).await.unwrap();
    assert_eq!(eventually(async || Some(count().await).filter(|count| *count >= events)).await, events);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_message_takes_effect_once_if_its_transaction_commits_and_an_open_one_holds_up_nobody() {
    for joins in [false, true] {
        let server = Server::start();
        let start = async || {
            if joins {
                application().join_postgres(server.url()).await
            } else {
                application().open_postgres(server.url()).await
            }
        };
        let (first, second) = (start().await.unwrap(), start().await.unwrap());
        let (slow, undone, quick) =
            (sql(&server, "BEGIN").await, sql(&server, "BEGIN").await, sql(&server, "").await);
        send(&slow, 100).await;
        send(&undone, 1000).await;
        undone.batch_execute("ROLLBACK").await.unwrap();
        for _ in 0..5 {
            send(&quick, 1).await;
        }
        reaches(&first, 5).await;

        first.shutdown(Duration::ZERO).await.unwrap();
        second.wait_for_role(Role::Active).await.unwrap();
        slow.batch_execute("COMMIT").await.unwrap();
        reaches(&second, 105).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn other_bytes_are_refused_and_what_is_sent_while_no_engine_runs_is_kept() {
    let server = Server::start();
    application().open_postgres(server.url()).await.unwrap().shutdown(Duration::ZERO).await.unwrap();
    let client = sql(&server, "").await;
    let whole = encode(to::entity::<Rare>("a").command((1, 0))).unwrap();
    for bytes in [None, Some(&[][..]), Some(&whole[..whole.len() - 1]), Some(b"{}")] {
        let refusal = client.execute("SELECT redrive.redrive_send($1)", &[&bytes]).await.unwrap_err();
        assert!(
            refusal.as_db_error().unwrap().message().contains("redrive::postgres::encode"),
            "{refusal:?}"
        );
    }
    assert!(encode(to::entity::<Rare>("").command((1, 0))).is_err());

    client.batch_execute("INSERT INTO redrive.redrive_outbox (body) VALUES ('junk')").await.unwrap();
    for _ in 0..1100 {
        send(&client, 1).await;
    }
    let folder = tempfile::tempdir().unwrap();
    Admin::of_store(connect(&server.url()).await.unwrap())
        .backup(folder.path().join("copy"), |_| {})
        .await
        .unwrap();
    reaches(&application().open(folder.path().join("copy")).await.unwrap(), 1100).await;
    reaches(&application().join_postgres(server.url()).await.unwrap(), 1100).await;
    let left = client.query_one("SELECT problem FROM redrive.redrive_outbox", &[]).await.unwrap();
    assert!(left.get::<_, &str>(0).contains("the message"));
}
