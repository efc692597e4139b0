//! One connection, used one round trip at a time.

use std::sync::Arc;

use deadpool::managed::Object;
use futures::future::{try_join_all, try_join3};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::fault::Fault;
use crate::pool::Opener;

/// The row of `redrive_store`. While anyone holds a snapshot, the table keeps every version of it,
/// and this finds the newest without a walk through the others.
const COUNTERS: &str = "(SELECT * FROM $schema.redrive_store ORDER BY last_stream DESC LIMIT 1) AS counters";

/// The row of `redrive_lease`, found in the same way.
const LEASE: &str = "(SELECT * FROM $schema.redrive_lease ORDER BY expires DESC LIMIT 1) AS lease";

/// What a parameter can be.
const TYPES: [Type; 8] = [
    Type::INT8,
    Type::FLOAT8,
    Type::TEXT,
    Type::BYTEA,
    Type::INT4_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
    Type::BYTEA_ARRAY,
];

/// A statement and its parameters. In its text, `$schema` stands for the store's schema, and
/// `$counters` and `$lease` for [`COUNTERS`] and [`LEASE`].
pub(crate) struct Query {
    text: String,
    parameters: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
    is_rare: bool,
}

impl Query {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parameters: Vec::new(), is_rare: false }
    }

    /// One that is not prepared beforehand, and so may name a table that its own round trip makes.
    pub(crate) fn rare(text: impl Into<String>) -> Self {
        Self { is_rare: true, ..Self::new(text) }
    }

    /// Gives the next parameter its value.
    pub(crate) fn bind<T: ToSql + Send + Sync + 'static>(mut self, value: T) -> Self {
        let sql_type = TYPES.into_iter().find(T::accepts).expect("`TYPES` has every type that is bound");
        self.parameters.push((Box::new(value), sql_type));
        self
    }
}

/// The rows that each query of a round trip gave.
pub(crate) type Answers = Vec<Vec<Row>>;

/// A connection that goes back to its pool only if it is known to be outside any transaction.
/// Otherwise dropping this closes it, and the server rolls back what was open.
pub(crate) struct Session {
    connection: Option<Object<Opener>>,
    /// The schema's name, quoted.
    schema: Arc<str>,
    is_idle: bool,
}

impl Session {
    pub(crate) fn new(connection: Object<Opener>, schema: Arc<str>) -> Self {
        Self { connection: Some(connection), schema, is_idle: true }
    }

    pub(crate) fn connection(&self) -> &Object<Opener> {
        self.connection.as_ref().expect("only `drop` takes the connection")
    }

    /// Sends the commands in `first`, if any, and `queries`, leaving a transaction open.
    pub(crate) async fn send(&mut self, first: &str, queries: &[Query]) -> Result<Answers, Fault> {
        self.is_idle = false;
        self.round_trip(first, queries, "").await
    }

    /// Like [`send`](Self::send), and commits in the same round trip.
    pub(crate) async fn finish(&mut self, first: &str, queries: &[Query]) -> Result<Answers, Fault> {
        self.is_idle = false;
        let answers = self.round_trip(first, queries, "COMMIT").await?;
        self.is_idle = true;
        Ok(answers)
    }

    /// Runs commands that leave no transaction open.
    pub(crate) async fn run(&mut self, commands: &str) -> Result<(), Fault> {
        self.send(commands, &[]).await?;
        self.is_idle = true;
        Ok(())
    }

    /// Leaves [`is_idle`](Self::is_idle) alone, so that several tasks can share a transaction.
    pub(crate) async fn round_trip(
        &self,
        first: &str,
        queries: &[Query],
        last: &str,
    ) -> Result<Answers, Fault> {
        let client = &self.connection().client;
        let expand = |text: &str| {
            text.replace("$counters", COUNTERS).replace("$lease", LEASE).replace("$schema", &self.schema)
        };
        let mut statements = Vec::with_capacity(queries.len());
        for query in queries {
            statements.push(if query.is_rare {
                None
            } else {
                self.connection().prepared(&query.text, expand).await?
            });
        }
        let command = async |text: &str| match text {
            "" => Ok(()),
            text => client.batch_execute(&expand(text)).await,
        };
        let answers = queries.iter().zip(&statements).map(|(query, statement)| async move {
            let typed = query.parameters.iter().map(|(value, sql_type)| (&**value as _, sql_type.clone()));
            match statement {
                Some(statement) => {
                    client.query(statement, &Vec::from_iter(typed.map(|(value, _)| value))).await
                }
                None => client.query_typed(&expand(&query.text), &Vec::from_iter(typed)).await,
            }
        });
        // The driver sends each request when it is first polled, and these are polled in order.
        // A request that cannot be sent fails at that poll, so `last` never goes without it.
        let ((), answers, ()) = try_join3(command(first), try_join_all(answers), command(last)).await?;
        Ok(answers)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_idle {
            drop(self.connection.take().map(Object::take));
        }
    }
}
