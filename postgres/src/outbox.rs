//! Messages that the application sends in its own transactions. They take no lock there, and get their places
//! among the offsets only once they have committed.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::message::{EncodedMessage, Message};
use redrive_core::store::{Epoch, StoreError, Write};
use redrive_core::{Error, Headers, Limits, Timestamp, rows, wire};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;

use crate::commit::{Plan, Writer};
use crate::database::Database;
use crate::fault::Fault;
use crate::session::{Answers, Query};
use crate::stage::Stage;

const POLL: Duration = Duration::from_millis(200);

const LAST: &str =
    "SELECT number FROM $schema.redrive_outbox WHERE problem IS NULL ORDER BY number DESC LIMIT 1";

const OLDEST: &str = "SELECT number, (extract(epoch FROM sent) * 1e6)::bigint, body FROM (\
    SELECT *, sum(length(body)) OVER (ORDER BY number) - length(body) AS before FROM (\
    SELECT * FROM $schema.redrive_outbox WHERE problem IS NULL ORDER BY number LIMIT 1024) AS limited\
    ) AS sized WHERE before < 4000000 ORDER BY number";

const REMOVE: &str = "DELETE FROM $schema.redrive_outbox WHERE number = ANY($1)";

const SET_ASIDE: &str = "UPDATE $schema.redrive_outbox SET problem = $2 WHERE number = $1";

/// The bytes to give the SQL function `redrive_send`, which is in the store's schema. The message then takes
/// effect exactly once if the transaction that calls it commits, and not at all otherwise.
///
/// # Errors
///
/// If the message's content cannot be encoded, or an id or a key in it is empty or longer than any engine takes.
pub fn encode(message: impl Into<Message>) -> Result<Vec<u8>, Error> {
    encode_changed(message.into(), |message, headers| Ok((message, headers)))
}

/// Like [`encode`], with what `change` makes of the message and its headers.
pub fn encode_changed(
    message: Message,
    change: impl FnOnce(EncodedMessage, Headers) -> Result<(EncodedMessage, Headers), Error>,
) -> Result<Vec<u8>, Error> {
    let message = message.into_encoded(&Limits::widest())?;
    message.check(&Limits::widest(), &|_| true)?;
    let body = wire::encode(&change(message, Headers::of_this_call()?)?);
    Ok([&Sha256::digest(&body)[..], &body].concat())
}

/// Gives a message that starts a job the id of its run.
pub fn complete_address(message: &mut EncodedMessage) {
    if message.to.id().is_empty() {
        message.to = message.to.kind().address(&uuid::Uuid::new_v4().to_string());
    }
}

#[derive(Clone)]
pub(crate) struct Outbox {
    pub(crate) database: Arc<Database>,
    pub(crate) writer: Arc<Writer>,
}

impl Outbox {
    /// Moves all that has committed by now to its inboxes, however much follows. Returns whether there was any.
    pub(crate) async fn empty(&self) -> Result<bool, StoreError> {
        let Some(last) = self.last_number().await? else { return Ok(false) };
        let move_some = || self.writer.transact(Plan::visit(vec![Query::new(OLDEST)]), move_to_inboxes);
        while move_some().await?.is_some_and(|reached| reached < last) {}
        Ok(true)
    }

    async fn last_number(&self) -> Result<Option<i64>, StoreError> {
        let look = async {
            match self.database.read(&self.database.readers, &[Query::new(LAST)]).await {
                // The first format has no outbox.
                Err(fault) if fault.is(&SqlState::UNDEFINED_TABLE) => Ok(None),
                answers => Ok(answers?[0].first().map(|row| row.try_get(0)).transpose()?),
            }
        };
        self.database.timed(look).await
    }

    /// Keeps it empty, and rings `visited` whenever it has moved anything. It runs until it is dropped.
    pub(crate) async fn tend(&self, visited: &Notify) {
        loop {
            tokio::time::sleep(POLL).await;
            match self.empty().await {
                Ok(true) => visited.notify_one(),
                Ok(false) => {}
                Err(error) => tracing::debug!(%error, "the outbox could not be emptied this time"),
            }
        }
    }
}

/// Returns the number of the last that it has dealt with.
fn move_to_inboxes(stage: &mut Stage, answers: Answers) -> Result<Option<i64>, Fault> {
    let mut moved = Vec::<i64>::new();
    for row in &answers[0] {
        let (number, sent) = (row.try_get(0)?, Timestamp::from_unix_micros(row.try_get(1)?));
        let posted = wire::decode(row.try_get(2)?, "the message").and_then(|(mut message, headers)| {
            complete_address(&mut message);
            stage.write(Epoch::VISITOR, Write::rows(vec![rows::post(None, sent, message, headers)]))
        });
        match posted {
            Ok(()) => moved.push(number),
            Err(error) => {
                tracing::error!(number, %error, "a message stays in redrive_outbox; clear its `problem` to have it tried again");
                stage.others.push(Query::new(SET_ASIDE).bind(number).bind(error.to_string()));
            }
        }
    }
    stage.others.push(Query::new(REMOVE).bind(moved));
    Ok(answers[0].last().map(|row| row.try_get(0)).transpose()?)
}
