//! The [`Store`] itself, and its frozen views.

use std::fmt;
use std::sync::Arc;

use redrive_core::store::{
    Census, Cluster, Epoch, Found, Item, Page, Read, Reader, Roster, Store, StoreError, StoreFuture,
    Verdicts, Write,
};

use crate::changes::stream_key;
use crate::commit::Writer;
use crate::database::{Database, begin_reading};
use crate::fault::Fault;
use crate::lease::Lease;
use crate::libpq::Environment;
use crate::lookups::Lookups;
use crate::outbox::Outbox;
use crate::packets::Packets;
use crate::session::Session;
use crate::{PostgresOptions, cluster, compact, format, read, record, schema, url};

/// How many timeouts a frozen view may go unread.
const VIEW_PATIENCE: u32 = 10;

/// A store in one schema of a PostgreSQL database, which any number of processes can open.
///
/// Of the engines that open it, the one that holds the lease is active and the rest are standbys. Those that
/// join it are all active.
/// `Display` names the store, and neither it nor any error shows the password.
pub struct PostgresStore {
    database: Arc<Database>,
    writer: Arc<Writer>,
    outbox: Outbox,
    packets: Packets,
    heads: Lookups,
    rows: Lookups,
    lease: Lease,
}

impl PostgresStore {
    /// Connects to `url`, which is written as for `psql`, and finds or makes the store's tables.
    /// It takes no lease: an engine does that when it is given the store.
    ///
    /// # Errors
    ///
    /// [`StoreError::Missing`] if there is no store and none may be made, [`StoreError::Foreign`]
    /// or [`StoreError::NewerFormat`] if the tables are not for this build, and
    /// [`StoreError::Unavailable`] if the URL or an option is wrong or the server cannot be used.
    pub async fn connect(url: &str, options: PostgresOptions) -> Result<Self, StoreError> {
        let destination = url::parse(url, &Environment::of_process())
            .map_err(|detail| Fault::Unavailable(detail).at("the PostgreSQL URL"))?;
        let database = Arc::new(Database::new(destination, options)?);
        database.timed(Box::pin(schema::open(&database))).await?;
        let writer = Arc::new(Writer::new(database.clone()));
        let outbox = Outbox { database: database.clone(), writer: writer.clone() };
        Ok(Self {
            writer,
            packets: Packets::new(database.clone()),
            heads: Lookups::spawn(database.clone(), read::heads),
            rows: Lookups::spawn(database.clone(), read::rows),
            lease: Lease::new(outbox.clone()),
            outbox,
            database,
        })
    }
}

impl fmt::Display for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.database.place)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresStore({self})")
    }
}

impl Reader for PostgresStore {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async move {
            self.writer.settle().await?;
            match read {
                Read::Head(address) => {
                    let found = self.heads.get(stream_key(&address)).await?;
                    Ok(Found::Head(found.as_ref().map(record::head).transpose()?.map(|(_, head)| head)))
                }
                // The range holds one key.
                Read::Rows { range, limit, .. } if range.end.strip_suffix(&[0]) == Some(&range.start) => {
                    let found = self.rows.get(range.start).await?;
                    Page::fill(found.iter().map(record::row), limit, |row| row.value.len()).map(Found::Rows)
                }
                _ => {
                    let (database, queries) = (&self.database, read::queries(&read));
                    let answer =
                        async { read::found(&read, &database.read(&database.readers, &queries).await?) };
                    database.timed(answer).await
                }
            }
        })
    }
}

impl Store for PostgresStore {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        Box::pin(self.lease.acquire())
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(self.writer.commit(vec![epoch; writes.len() + 1], writes))
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        Box::pin(async {
            self.writer.settle().await?;
            // The outbox is in no dump. A user who may only read leaves it as it is.
            if let Err(error) = self.outbox.empty().await {
                tracing::warn!(%error, "messages in redrive_outbox are not in this view");
            }
            let view = self.database.timed(View::open(self.database.clone())).await?;
            Ok(Arc::new(view) as Arc<dyn Reader>)
        })
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        Box::pin(self.writer.restore(items))
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        Box::pin(async {
            let released = self.lease.release().await;
            self.database.close();
            self.packets.close();
            released
        })
    }

    fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
        self.lease.attend(epoch)
    }

    fn compact(&self) -> StoreFuture<'_, ()> {
        Box::pin(compact::run(&self.database))
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

#[doc(hidden)]
impl Cluster for PostgresStore {
    fn census(&self) -> StoreFuture<'_, Census> {
        Box::pin(async {
            self.writer.settle().await?;
            self.database.timed(cluster::census(&self.database)).await
        })
    }

    fn amend(&self, seen: Epoch, roster: Roster) -> StoreFuture<'_, bool> {
        Box::pin(async move {
            let is_joining = roster.members.contains_key(&roster.version);
            // A signal that was sent in time must be there before a new member fires its wait's timer.
            if is_joining {
                self.outbox.empty().await?;
            }
            let is_amended = cluster::amend(&self.database, &self.writer, seen, roster).await?;
            if is_joining && is_amended {
                format::rekey(&self.database).await;
            }
            Ok(is_amended)
        })
    }

    fn keep_lease(&self, member: Epoch) -> StoreFuture<'_, ()> {
        Box::pin(self.lease.keep_for(member))
    }

    fn commit_for(&self, writers: Vec<Epoch>, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(self.writer.commit(writers, writes))
    }

    fn post(&self, packets: Vec<(Epoch, Vec<u8>)>) -> StoreFuture<'_, ()> {
        Box::pin(self.packets.post(packets))
    }

    fn collect(&self, member: Epoch) -> StoreFuture<'_, Vec<Vec<u8>>> {
        Box::pin(self.packets.collect(member))
    }
}

/// A transaction that stays open until this is dropped.
struct View {
    database: Arc<Database>,
    session: Session,
}

impl View {
    async fn open(database: Arc<Database>) -> Result<Self, Fault> {
        let mut session = database.session(&database.views).await?;
        // The snapshot dates from the first query.
        let begin = format!("{}; SELECT", begin_reading(VIEW_PATIENCE * database.options.timeout));
        session.send(&begin, &[]).await?;
        Ok(Self { database, session })
    }
}

impl Reader for View {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(self.database.timed(async move {
            if self.session.connection().client.is_closed() {
                let patience = VIEW_PATIENCE * self.database.options.timeout;
                return Err(Fault::Unavailable(format!(
                    "the frozen view has ended, because its connection broke or it was not read for \
                     {patience:?}; begin again"
                )));
            }
            read::found(&read, &self.session.round_trip("", &read::queries(&read), "").await?)
        }))
    }
}
