#![doc = include_str!("../README.md")]

pub mod admin;
mod application;
mod builder;
mod engine;
mod expiry;
#[cfg(doctest)]
mod guides;
mod node;
mod sealing;
pub mod to;

pub use redrive_core::host::{Lifecycle, ReplayFilter, Role};
pub use redrive_core::message::Message;
pub use redrive_core::query::{Envelope, EventStream, Events, Query};
pub use redrive_core::snapshot::SnapshotSelection;
pub use redrive_core::store::{EventData, FileOptions, MemoryStore, NodeInfo, NodePhase, Offset, StoreError};
pub use redrive_core::{
    Address, BoxError, Clock, Codec, Context, Effect, Entity, EntityHandle, EntityOptions, Entropy, Error,
    Family, Format, Headers, Kind, Limit, NeedsReply, Payload, Progress, Projection, ProjectionHandle,
    Snapshots, Storable, Timestamp, View, ViewHandle, When,
};
pub use redrive_durable_state::{
    DurableState, Latest, Record, Records, Revised, StateContext, StateEffect, StateHandle, StateOptions,
    States,
};
pub use redrive_saga::{
    Cause, Failure, FailureKind, Heartbeat, Job, JobOptions, JobSaga, Keyed, NotCompleted, Outcome, Plan,
    Request, Retry, Run, RunView, Saga, SagaOptions, Signal, Started, Status, StepContext, StepError, Stop,
    Throttle, Trigger, Watch,
};
pub use redrive_timers::{Missed, Overlap, Schedule, TimerInfo, Timers};

pub use crate::builder::Builder;
pub use crate::engine::{Engine, Health};
pub use crate::node::NodeOptions;
#[cfg(feature = "encryption")]
pub use crate::sealing::Keyring;
pub use crate::sealing::Sealer;

/// For the test kit and the command alone, which are released in step with this crate.
#[doc(hidden)]
pub mod internal {
    pub use {redrive_core as core, redrive_saga as saga};
}

/// What the methods of a [`Plan`] take and return. Programs rarely need to name these.
pub mod plan {
    pub use redrive_saga::{
        AskBuilder, ChildBuilder, ChoiceBuilder, ForEachBuilder, ParallelBuilder, RaceBuilder, StepBuilder,
        StepFn, UndoFn, WaitBuilder,
    };
}

/// The store on PostgreSQL, for one active engine with standbys, or for a cluster of nodes.
#[cfg(feature = "postgres")]
pub mod postgres {
    pub use redrive_postgres::{PostgresOptions, PostgresStore, encode};

    use crate::{Error, Headers, Message, Sealer};

    /// Like [`encode`], for an application that has a [sealer](crate::Builder::sealer), which this must be given. A job
    /// gets its run's id here, so encode it once for each time that it is to run.
    pub fn encode_sealed(message: impl Into<Message>, sealer: &impl Sealer) -> Result<Vec<u8>, Error> {
        redrive_postgres::encode_changed(message.into(), |mut message, headers| {
            redrive_postgres::complete_address(&mut message);
            crate::sealing::seal_message(sealer, &mut message, headers, None)?;
            Ok((message, Headers::new()))
        })
    }
}

/// The storage interface, for those who wrap a store or write one, and the file store.
///
/// A store has to honour every read and every field of a write, so these types are exhaustive and
/// will not grow. Anything new will be a provided method of [`Store`](store::Store).
pub mod store {
    #[doc(hidden)]
    pub use redrive_core::store::format_of;
    pub use redrive_core::store::{
        Disk, Epoch, Event, EventData, FORMAT, FileOptions, FileStore, Found, Head, Item, Key, KeyRange,
        LogFilter, LogPage, Marks, MemoryStore, Offset, Order, PAGE_BYTES, Page, Position, Read, Reader, Row,
        RowChange, Store, StoreError, StoreFuture, StreamWrite, Verdicts, Write, copy, dump, load,
    };
}
