//! Connections that are kept for the next use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};
use tokio_util::task::AbortOnDropHandle;

use crate::connect::Connector;
use crate::fault::Fault;

/// A pooler logs in to the server for itself, and passes its client's name on later, with `SET`.
const IS_DIRECT: &str = "SELECT FROM pg_catalog.pg_settings \
    WHERE name = 'application_name' AND source = 'client' AND setting = $1";

pub(crate) type Pool = managed::Pool<Opener>;

pub(crate) struct Connection {
    pub(crate) client: Client,
    /// Whether one server process answers for as long as this is open. Behind a pooler, each
    /// transaction may get another.
    pub(crate) is_direct: bool,
    /// The member whose hints it gets, or 0.
    pub(crate) listens_for: AtomicU64,
    statements: Mutex<HashMap<String, Statement>>,
    /// How many timeouts there had been when this was opened.
    timeouts: u64,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    /// The statement that `text` expands to, unless the next transaction might not find it.
    pub(crate) async fn prepared(
        &self,
        text: &str,
        expand: impl FnOnce(&str) -> String,
    ) -> Result<Option<Statement>, Fault> {
        let known = self.statements.lock().get(text).cloned();
        if known.is_some() || !self.is_direct {
            return Ok(known);
        }
        let statement = self.client.prepare(&expand(text)).await?;
        self.statements.lock().insert(text.to_owned(), statement.clone());
        Ok(Some(statement))
    }
}

/// Opens the connections of all the pools of one store.
#[derive(Clone)]
pub(crate) struct Opener {
    connector: Arc<Connector>,
    timeouts: Arc<AtomicU64>,
}

impl Opener {
    pub(crate) fn new(connector: Connector) -> Self {
        Self { connector: Arc::new(connector), timeouts: Arc::default() }
    }

    /// Each connection is served by the runtime that first asked for it.
    pub(crate) fn pool(&self, size: usize) -> Pool {
        Pool::builder(self.clone()).max_size(size).build().expect("only a pool with time limits can fail")
    }

    /// Rung for each notification that any connection gets.
    pub(crate) fn hints(&self) -> &Notify {
        &self.connector.hints
    }

    /// Has every pool replace the connections that are open now, when they are next wanted.
    pub(crate) fn distrust_open_connections(&self) {
        self.timeouts.fetch_add(1, Ordering::Relaxed);
    }
}

impl managed::Manager for Opener {
    type Type = Connection;
    type Error = Fault;

    async fn create(&self) -> Result<Connection, Fault> {
        // Boxed, since it would otherwise make every future of the store large and deeply nested.
        let (client, task) = Box::pin(self.connector.connect()).await?;
        let name = self.connector.application_name();
        let is_direct = !client.query_typed(IS_DIRECT, &[(&name, Type::TEXT)]).await?.is_empty();
        let timeouts = self.timeouts.load(Ordering::Relaxed);
        Ok(Connection {
            client,
            is_direct,
            listens_for: AtomicU64::new(0),
            statements: Mutex::default(),
            timeouts,
            _task: task,
        })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Fault> {
        if connection.client.is_closed() || connection.timeouts != self.timeouts.load(Ordering::Relaxed) {
            return Err(RecycleError::message("it is closed, or may be silent"));
        }
        Ok(())
    }
}
