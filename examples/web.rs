//! A web shop on axum: a request starts a run, a webhook signals it, and Ctrl-C shuts down cleanly.
//!
//! ```sh
//! cargo run --example web
//! curl -X PUT  localhost:3000/orders/17      -H 'content-type: application/json' -d '{"cents":4200}'
//! curl -X POST localhost:3000/orders/17/paid -H 'content-type: application/json' -d '{"delivery":"evt-1"}'
//! curl localhost:3000/orders/17
//! ```

use std::path::Path;
use std::time::Duration;

use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{post, put};
use axum::{Json, Router};
use redrive::{Engine, Error, Plan, Saga, Signal, Started};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const PAID: Signal<()> = Signal::new("paid");

#[derive(PartialEq, Serialize, Deserialize)]
struct Order {
    cents: u64,
}

struct Checkout;

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("reserve", async |_, cx, _| {
            println!("reserved {}", cx.id());
            Ok(())
        })
        .undo(async |_, cx, _, _| {
            println!("released {}", cx.id());
            Ok(())
        });
        plan.wait("payment", PAID).within(Duration::from_hours(24));
        plan.step("ship", async |_, cx, _| {
            println!("shipped {}", cx.id());
            Ok(())
        });
    }
}

type Id = extract::Path<String>;

/// The client chooses the id, so repeating a request never places a second order.
async fn place(
    State(engine): State<Engine>,
    id: Id,
    Json(order): Json<Order>,
) -> Result<StatusCode, Problem> {
    Ok(match engine.saga::<Checkout>(&*id).start(order).await? {
        Started::Created => StatusCode::CREATED,
        Started::Existing => StatusCode::OK,
    })
}

#[derive(Deserialize)]
struct Webhook {
    delivery: String,
}

/// Providers send a webhook again until it succeeds, so its id is the signal's key.
async fn paid(State(engine): State<Engine>, id: Id, Json(webhook): Json<Webhook>) -> Result<(), Problem> {
    Ok(engine.saga::<Checkout>(&*id).signal_once(webhook.delivery, PAID, ()).await?)
}

async fn status(State(engine): State<Engine>, id: Id) -> Result<Json<Value>, Problem> {
    let view = engine.saga::<Checkout>(&*id).view().await?;
    Ok(Json(json!({"status": view.status, "at": view.position, "cents": view.data.cents})))
}

struct Problem(Error);

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.0 {
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::Conflict { .. } | Error::Finished { .. } | Error::Refused { .. } => StatusCode::CONFLICT,
            Error::Invalid { .. } | Error::Limit { .. } => StatusCode::BAD_REQUEST,
            // Every route is safe to repeat. The cause is for the operator, not the client.
            error => {
                eprintln!("{error}");
                return (StatusCode::SERVICE_UNAVAILABLE, "try again").into_response();
            }
        };
        (status, self.0.to_string()).into_response()
    }
}

/// The server stops first, so that the requests in flight still find the engine.
async fn serve(
    store: &Path,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let engine = Engine::builder().saga(Checkout).open(store).await?;
    let routes =
        Router::new().route("/orders/{id}", put(place).get(status)).route("/orders/{id}/paid", post(paid));
    axum::serve(listener, routes.with_state(engine.clone())).with_graceful_shutdown(stop).await?;
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on {}; Ctrl-C stops it", listener.local_addr()?);
    serve("web.redrive".as_ref(), listener, async { drop(tokio::signal::ctrl_c().await) }).await
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::sync::oneshot;

    use super::*;

    /// Returns the status and the body.
    async fn http(address: SocketAddr, request: &str, body: &str) -> (u16, String) {
        let (mut stream, mut response) =
            (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
        let headers =
            format!("connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).await.unwrap();
        stream.read_to_string(&mut response).await.unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    async fn with_server(store: &Path, client: impl AsyncFnOnce(SocketAddr)) {
        let (listener, (stop, stopped)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), oneshot::channel::<()>());
        let address = listener.local_addr().unwrap();
        let client = async {
            client(address).await;
            drop(stop);
        };
        tokio::join!(serve(store, listener, async { drop(stopped.await) }), client).0.unwrap();
    }

    #[tokio::test]
    async fn an_order_is_placed_once_and_paid_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("web.redrive");
        with_server(&store, async |shop| {
            assert_eq!(http(shop, "GET /orders/17", "").await.0, 404);
            for (order, status) in
                [(r#"{"cents":42}"#, 201), (r#"{"cents":42}"#, 200), (r#"{"cents":1}"#, 409)]
            {
                assert_eq!(http(shop, "PUT /orders/17", order).await.0, status);
            }
        })
        .await;
        with_server(&store, async |shop| {
            let pay = async |delivery| {
                http(shop, "POST /orders/17/paid", &json!({"delivery": delivery}).to_string()).await.0
            };
            assert_eq!(pay("evt-1").await, 200);
            let completed =
                async { while !http(shop, "GET /orders/17", "").await.1.contains("completed") {} };
            tokio::time::timeout(Duration::from_mins(1), completed).await.unwrap();
            assert_eq!([pay("evt-1").await, pay("evt-2").await], [200, 409]);
        })
        .await;
    }
}
