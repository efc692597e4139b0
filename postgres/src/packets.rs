//! What nodes tell each other: a row for each packet, `NOTIFY` as a hint, and polling behind that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use redrive_core::store::{Epoch, StoreError};
use tokio::time::{Instant, timeout};

use crate::database::{Database, begin_unsynced, only};
use crate::fault::Fault;
use crate::pool::Pool;
use crate::record::bigint;
use crate::session::{Query, Session};

/// `NOTIFY` holds a lock of the whole server's until its transaction has committed, so that must not wait for a disk.
const POST: &str = "WITH posted AS (INSERT INTO $schema.redrive_packets (recipient, body) \
    SELECT * FROM unnest($1::bigint[], $2::bytea[])) \
    SELECT pg_notify($3 || recipient, '') FROM unnest($1::bigint[]) AS recipient";

const NOW: &str = "SELECT extract(epoch FROM clock_timestamp())::float8";

const COLLECT: &str = "WITH taken AS (DELETE FROM $schema.redrive_packets \
    WHERE recipient = $1 AND posted > to_timestamp($2) RETURNING posted, body) SELECT body FROM taken ORDER BY posted";

/// Rows that were taken stay in the index while anyone holds a snapshot. So a collection looks back only this
/// far before the last one, and further now and then, for a packet that took long to commit.
const LOOK_BACK: Duration = Duration::from_millis(100);
const LONG_LOOK_BACK: Duration = Duration::from_secs(30);
const LONG_LOOKS_APART: Duration = Duration::from_secs(1);

const POLL_WHILE_LISTENING: Duration = Duration::from_secs(1);
/// A pooler passes no hints on. Polls then follow each other by a quarter of the time for which it has been quiet.
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(100);

pub(crate) struct Packets {
    database: Arc<Database>,
    posting: Pool,
    collecting: Pool,
    /// The start of each member's channel.
    channel: String,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    /// Whether the last collection's connection gets hints. `None` if that failed, or there has been none.
    is_listening: Option<bool>,
    /// When it began, in seconds by the server's clock.
    collected_at: f64,
    long_look_at: Instant,
    busy_at: Instant,
}

impl Packets {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let (posting, collecting) = (database.opener.pool(1), database.opener.pool(1));
        let channel = format!("redrive_{:08x}_", crc32fast::hash(database.schema.as_bytes()));
        let now = Instant::now();
        let state =
            Mutex::new(State { is_listening: None, collected_at: 0.0, long_look_at: now, busy_at: now });
        Self { database, posting, collecting, channel, state }
    }

    pub(crate) async fn post(&self, packets: Vec<(Epoch, Vec<u8>)>) -> Result<(), StoreError> {
        let (recipients, bodies): (Vec<_>, Vec<_>) =
            packets.into_iter().map(|(to, body)| (bigint(to.0), body)).unzip();
        let query = Query::new(POST).bind(recipients).bind(bodies).bind(self.channel.clone());
        self.run(&self.posting, async |session| session.finish(&begin_unsynced(), &[query]).await.map(drop))
            .await?;
        let mut state = self.state.lock();
        if state.is_listening == Some(false) {
            state.busy_at = Instant::now();
            self.database.opener.hints().notify_one();
        }
        Ok(())
    }

    pub(crate) async fn collect(&self, member: Epoch) -> Result<Vec<Vec<u8>>, StoreError> {
        loop {
            let State { is_listening, busy_at, .. } = *self.state.lock();
            let pause = match is_listening {
                None => Duration::ZERO,
                Some(true) => POLL_WHILE_LISTENING,
                Some(false) => (busy_at.elapsed() / 4).clamp(SHORTEST_POLL, LONGEST_POLL),
            };
            let _ = timeout(pause, self.database.opener.hints().notified()).await;
            self.state.lock().is_listening = None;
            let packets =
                self.run(&self.collecting, async |session| self.take(session, member).await).await?;
            if !packets.is_empty() {
                self.state.lock().busy_at = Instant::now();
                return Ok(packets);
            }
        }
    }

    async fn take(&self, session: &mut Session, member: Epoch) -> Result<Vec<Vec<u8>>, Fault> {
        let is_direct = session.connection().is_direct;
        if is_direct && session.connection().listens_for.swap(member.0, Ordering::Relaxed) != member.0 {
            session.run(&format!("UNLISTEN *; LISTEN {}{}", self.channel, member.0)).await?;
        }
        let State { collected_at, long_look_at, .. } = *self.state.lock();
        let is_long = long_look_at.elapsed() >= LONG_LOOKS_APART;
        let since = collected_at - if is_long { LONG_LOOK_BACK } else { LOOK_BACK }.as_secs_f64();
        let queries = [Query::new(NOW), Query::new(COLLECT).bind(bigint(member.0)).bind(since)];
        let answers = session.finish(&begin_unsynced(), &queries).await?;
        let mut state = self.state.lock();
        (state.is_listening, state.collected_at) = (Some(is_direct), only(&answers[0])?.try_get(0)?);
        if is_long {
            state.long_look_at = Instant::now();
        }
        Ok(answers[1].iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }

    async fn run<T>(
        &self,
        pool: &Pool,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        self.database.timed(async { work(&mut self.database.session(pool).await?).await }).await
    }

    pub(crate) fn close(&self) {
        self.posting.close();
        self.collecting.close();
    }
}
