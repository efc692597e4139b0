//! The command line, and its help.

mod repair;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

pub use self::repair::{PatchArgs, RepairArgs, Repairing, RetryArgs, SkipArgs};
use crate::place::Place;
use crate::select::{Selection, rate};

const EXAMPLES: &str = "\
FILE is a store's file, whether an engine has it open or not, or a postgres:// URL.

Examples:
  redrive list shop.redrive --status stuck
  redrive show shop.redrive checkout order-17
  redrive retry shop.redrive checkout order-17 --reason \"the carrier is back\"";

/// Look into a redrive store, mend its runs and back it up
#[derive(Parser)]
#[command(name = "redrive", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the engine's health, counts by status, what needs attention, and what takes the space
    #[command(after_help = "Examples:\n  redrive status shop.redrive\n  redrive status shop.redrive --space")]
    Status {
        #[command(flatten)]
        store: StoreArg,
        /// Say what takes the space even in a large store, which reads all of it
        #[arg(long)]
        space: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List runs of sagas and jobs
    #[command(after_help = "Examples:\n  redrive list shop.redrive --status stuck\n  \
        redrive list shop.redrive --where customer=42 --newest-first\n  \
        redrive list shop.redrive --type checkout --idle-for 2h --json")]
    List(ListArgs),
    /// Show a run with its plan and history, or an entity, a record, a named timer, a projection, a throttle
    /// or a signal's key
    #[command(after_help = "Examples:\n  redrive show shop.redrive checkout order-17\n  \
        redrive show shop.redrive timer nightly-report")]
    Show(ShowArgs),
    /// Print all that has happened to a run, oldest first
    #[command(after_help = "Example:\n  redrive history shop.redrive checkout order-17")]
    History {
        #[command(flatten)]
        store: StoreArg,
        /// The saga's NAME
        #[arg(value_name = "TYPE")]
        type_name: String,
        /// The run's id
        id: String,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// List entities, durable states and records
    #[command(after_help = "Example:\n  redrive entities shop.redrive --type account --prefix ada")]
    Entities(ListArgs),
    /// List the timers of runs, entities and schedules, the earliest first
    #[command(after_help = "Example:\n  redrive timers shop.redrive --type account")]
    Timers(ListArgs),
    /// List named timers with their schedules, paused ones too
    #[command(after_help = "Example:\n  redrive schedules shop.redrive --prefix remind-")]
    Schedules(ListArgs),
    /// List messages that have not been handled
    #[command(after_help = "Example, for those that fail or are parked:\n  \
        redrive messages shop.redrive --attention")]
    Messages(ListArgs),
    /// List the keys at which signals wait to be claimed, or runs wait for a signal
    #[command(after_help = "Examples:\n  redrive keys shop.redrive --attention\n  \
        redrive show shop.redrive paid pay-81")]
    Keys(ListArgs),
    /// List projections and views
    #[command(after_help = "Example:\n  redrive projections shop.redrive")]
    Projections(ListArgs),
    /// List throttles with their limits, holders and waiters
    #[command(after_help = "Examples:\n  redrive throttles shop.redrive\n  \
        redrive show shop.redrive throttle bank")]
    Throttles(ListArgs),
    /// List the nodes that have joined a database, with their builds, shards and leases
    #[command(after_help = "Example:\n  redrive nodes postgres://shop@db.example/shop")]
    Nodes {
        #[command(flatten)]
        store: StoreArg,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// List what operators have done, the latest first
    #[command(after_help = "Example:\n  redrive actions shop.redrive --limit 10")]
    Actions {
        #[command(flatten)]
        store: StoreArg,
        /// How many
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: usize,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print what happens, as it happens
    #[command(after_help = "Example:\n  redrive tail shop.redrive --type checkout")]
    Tail(TailArgs),
    /// Serve a web console on this machine, and print its address
    #[command(after_help = "Example, for a tunnel made with `ssh -L 7433:127.0.0.1:7433`:\n  \
        redrive console shop.redrive --port 7433 --read-only")]
    Console {
        #[command(flatten)]
        store: StoreArg,
        /// The port on 127.0.0.1 [default: any that is free]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
        /// Offer no action, and refuse any
        #[arg(long)]
        read_only: bool,
    },
    #[command(flatten)]
    Act(Verb),
    #[command(flatten)]
    Repair(Repairing),
    /// Copy one moment of a store to a new one, while the engine goes on
    #[command(after_help = "Example:\n  redrive backup shop.redrive backups/monday.redrive")]
    Backup {
        #[command(flatten)]
        store: StoreArg,
        /// The new store, which must not exist
        #[arg(value_hint = ValueHint::FilePath)]
        out: Place,
    },
    /// Check every record and index, and name what is damaged
    #[command(after_help = "Example:\n  redrive verify backups/monday.redrive")]
    Verify {
        #[command(flatten)]
        store: StoreArg,
    },
    /// Give unused space back; an engine on a file commits nothing meanwhile
    #[command(after_help = "Example:\n  redrive compact shop.redrive")]
    Compact {
        #[command(flatten)]
        store: StoreArg,
    },
    /// Write a whole store as JSON lines
    #[command(after_help = "Example:\n  redrive export shop.redrive | gzip > shop.jsonl.gz")]
    Export {
        #[command(flatten)]
        store: StoreArg,
        /// A new file to write [default: standard output]
        out: Option<PathBuf>,
    },
    /// Make a new store from an export
    #[command(after_help = "Example:\n  gunzip < shop.jsonl.gz | redrive import - restored.redrive")]
    Import {
        /// The export, or - for standard input
        #[arg(value_name = "IN")]
        input: PathBuf,
        #[command(flatten)]
        store: StoreArg,
        /// The export was changed on purpose: ignore its checksum, and verify the new store instead
        #[arg(long)]
        edited: bool,
    },
    /// Move a whole store between a file and PostgreSQL, and compare the two
    #[command(after_help = "Stop the application first.\n\nExample:\n  \
        redrive copy shop.redrive 'postgres://shop@db.example.com/shop?schema=redrive'")]
    Copy {
        /// A file or a postgres:// URL
        #[arg(value_hint = ValueHint::FilePath)]
        from: Place,
        /// A file that does not exist, or a URL whose store is missing or empty
        #[arg(value_hint = ValueHint::FilePath)]
        to: Place,
    },
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(redrive completions bash)")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Subcommand)]
pub enum Verb {
    /// Try again now what a run or a projection is stuck on, or waits to retry, or a key's handler
    #[command(after_help = "Examples:\n  redrive retry shop.redrive checkout order-17\n  \
        redrive retry shop.redrive --status stuck --dry-run")]
    Retry(RetryArgs),
    /// Go on as if the step or undo that a run is stuck on had succeeded
    #[command(after_help = "Without --at, it skips all that the run is stuck on.\n\nExamples:\n  \
        redrive skip shop.redrive checkout order-17 --reason 'shipped by hand'\n  \
        redrive skip shop.redrive checkout order-17 --at label --item 2 --expect stuck --output '\"LB-81\"'")]
    Skip(SkipArgs),
    /// Undo a run, or remove a named timer
    #[command(after_help = "Example:\n  redrive cancel shop.redrive --status waiting --older-than 30d")]
    Cancel(ActArgs),
    /// End a run's overdue attempts, or if none is, all that it has in flight
    #[command(
        after_help = "Each is told to stop, and is dropped 5 s later. Its outcome is unknown, so it is \
        retried or undone.\n\nExample:\n  redrive interrupt shop.redrive checkout order-17"
    )]
    Interrupt(ActArgs),
    /// Start nothing new in a run, a named timer, a projection or a throttle
    #[command(after_help = "Example:\n  redrive pause shop.redrive timer nightly-report")]
    Pause(ActArgs),
    /// End a pause
    #[command(after_help = "Example:\n  redrive resume shop.redrive --status paused")]
    Resume(ActArgs),
    /// Give a signal to a run, or to a signal's key
    #[command(after_help = "Examples:\n  \
        redrive signal shop.redrive checkout order-17 --name approval --value '{\"by\":\"ada\"}'\n  \
        redrive signal shop.redrive agent chat-1 --name approval --key call-3 --value true\n  \
        redrive signal shop.redrive signal:paid pay-81 --value 4200")]
    Signal(SignalArgs),
    /// Remove a finished run and its children, or the oldest value at a signal's key
    #[command(after_help = "Example:\n  redrive forget shop.redrive --status completed --idle-for 30d")]
    Forget(ActArgs),
    /// Fire a timer now: an entity's, a named one, or a run's sleep or deadline
    #[command(after_help = "Example:\n  redrive fire-timer shop.redrive account ada --name interest")]
    FireTimer(TimerArgs),
    /// Remove an entity's timer, or a named one
    #[command(after_help = "Example:\n  redrive cancel-timer shop.redrive account ada --name interest")]
    CancelTimer(TimerArgs),
    /// Deliver a failing or parked message again now
    #[command(after_help = "Example:\n  redrive retry-message shop.redrive --type account")]
    RetryMessage(MessageArgs),
    /// Remove a failing or parked message, or with --number, withdraw an action that waits for an engine
    #[command(after_help = "Example:\n  redrive discard-message shop.redrive account eve --number 42")]
    DiscardMessage(MessageArgs),
    /// Start a projection again from the first event
    #[command(after_help = "Example:\n  redrive rebuild shop.redrive totals")]
    Rebuild(ActArgs),
    /// Give a throttle other limits, which last until they are cleared
    #[command(after_help = "Examples:\n  redrive override shop.redrive throttle bank --rate 5/s\n  \
        redrive override shop.redrive max_concurrent checkout/charge --at-once 16")]
    Override(OverrideArgs),
    /// Give a throttle the application's limits again
    #[command(after_help = "Example:\n  redrive clear-override shop.redrive throttle bank")]
    ClearOverride(ActArgs),
    /// Remove the data of an entity, a durable state or a record
    #[command(after_help = "Example:\n  redrive erase shop.redrive account ada --reason 'she asked'")]
    Erase(ActArgs),
}

#[derive(Args)]
pub struct StoreArg {
    /// The store's file, or a postgres:// URL
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub place: Place,
}

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    pub store: StoreArg,
    /// The most to list [default: 100, and all with --json]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// List runs or entities by when they began, the latest first
    #[arg(long)]
    pub newest_first: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct ShowArgs {
    #[command(flatten)]
    pub store: StoreArg,
    /// The type's NAME, `timer` for a named timer, `throttle`, or a signal's name
    #[arg(value_name = "TYPE")]
    pub type_name: String,
    /// The id, which a projection does not need
    pub id: Option<String>,
    /// How many of an entity's latest events to show
    #[arg(long, default_value_t = crate::view::EVENTS, value_name = "N")]
    pub events: usize,
    /// Show an entity's events from before the one with this number
    #[arg(long, value_name = "N")]
    pub before: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct TailArgs {
    #[command(flatten)]
    pub store: StoreArg,
    /// Only this type
    #[arg(long = "type", value_name = "TYPE")]
    pub type_name: Option<String>,
    /// Only ids that begin so
    #[arg(long, value_name = "TEXT")]
    pub prefix: Option<String>,
    /// Begin this many records before the end
    #[arg(long, default_value_t = 20, value_name = "N")]
    pub back: u64,
    /// Stop at the end, instead of waiting for more
    #[arg(long)]
    pub no_follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ActArgs {
    #[command(flatten)]
    pub store: StoreArg,
    /// The type of one target; for many, use filters instead
    #[arg(value_name = "TYPE", conflicts_with = "Selection", required_unless_present = "Selection")]
    pub target_type: Option<String>,
    /// Its id, which a projection does not need
    pub id: Option<String>,
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct SignalArgs {
    /// The signal's name, which a run needs and a signal's key does not
    #[arg(long)]
    pub name: Option<String>,
    /// The key of the run's wait that it is for
    #[arg(long, requires = "name", value_parser = NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// Its value [default: null]
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub value: Option<String>,
    /// A file that holds the value, or - for standard input
    #[arg(long, value_name = "PATH", conflicts_with = "value")]
    pub value_file: Option<PathBuf>,
    /// The version of the signal's `Format` that the value is written for
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub value_version: u32,
    #[command(flatten)]
    pub act: ActArgs,
}

#[derive(Args)]
pub struct OverrideArgs {
    #[command(flatten)]
    pub limits: NewLimits,
    #[command(flatten)]
    pub act: ActArgs,
}

#[derive(Args)]
#[group(required = true)]
pub struct NewLimits {
    /// How many may hold a permit at once
    #[arg(long, value_name = "N")]
    pub at_once: Option<usize>,
    /// How many of one key may
    #[arg(long, value_name = "N")]
    pub at_once_per_key: Option<usize>,
    /// How many may start in a stretch of time, such as 10/s, 600/min or '1 per 250ms'
    #[arg(long, value_parser = rate)]
    pub rate: Option<(usize, Duration)>,
}

#[derive(Args)]
pub struct TimerArgs {
    /// The timer's name, where its owner has several
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub act: ActArgs,
}

#[derive(Args)]
pub struct MessageArgs {
    /// The message's number, where its target has several that fail
    #[arg(long, value_name = "N")]
    pub number: Option<u64>,
    #[command(flatten)]
    pub act: ActArgs,
}
