//! The command line of the verbs that repair a run.

use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, value_parser};
use redrive::admin::{NodeState, Place};

use super::ActArgs;
use crate::view::STATES;

#[derive(Subcommand)]
pub enum Repairing {
    /// Change a run's data
    #[command(
        after_help = "In a patch, an object changes the fields that it names, null removes a field, and \
        any other value replaces the old.\n\nExamples:\n  \
        redrive amend shop.redrive checkout order-17 --patch '{\"cents\": 1200}' --reason 'wrong price'\n  \
        redrive amend shop.redrive --unfinished --where depot=leds --patch-file depot.json --dry-run"
    )]
    Amend {
        #[command(flatten)]
        patch: PatchArgs,
        /// Give a step that has been tried a new key and the new data, though it may have taken effect
        #[arg(long)]
        new_key: bool,
        #[command(flatten)]
        repair: RepairArgs,
    },
    /// Undo a run as far back as a node, or its start, and have it go forward again with new keys
    #[command(after_help = "Examples:\n  redrive rewind shop.redrive checkout order-17 --reason again\n  \
        redrive rewind shop.redrive checkout order-17 --to charge --patch '{\"cents\": 1200}' --dry-run")]
    Rewind {
        /// Go back to just before this node [default: the start]
        #[arg(long, value_name = "NODE", value_parser = NonEmptyStringValueParser::new())]
        to: Option<String>,
        /// The turn of the loop around that node, from 1, or 2.1 in nested loops [default: the latest]
        #[arg(long, value_name = "N", requires = "to", value_delimiter = '.')]
        #[arg(value_parser = value_parser!(u64).range(1..))]
        to_turn: Vec<u64>,
        #[command(flatten)]
        patch: PatchArgs,
        /// Run again steps that are `at_most_once`, or that may have taken effect and have no undo
        #[arg(long)]
        allow_repeats: bool,
        #[command(flatten)]
        repair: RepairArgs,
    },
    /// Move a run to the plan that the application has now
    #[command(
        after_help = "With filters, a dry run groups the runs that have the same answer.\n\nExamples:\n  \
        redrive migrate shop.redrive --type checkout --unfinished --dry-run\n  \
        redrive migrate shop.redrive checkout order-17"
    )]
    Migrate(RepairArgs),
}

#[derive(Args)]
pub struct RepairArgs {
    /// Print one JSON object a run
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub act: ActArgs,
    #[command(flatten)]
    pub at: AtArgs,
}

#[derive(Args)]
pub struct RetryArgs {
    #[command(flatten)]
    pub act: ActArgs,
    #[command(flatten)]
    pub at: AtArgs,
}

#[derive(Args)]
pub struct SkipArgs {
    /// The skipped step's result, for its `keep` and its undo
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub output: Option<String>,
    /// A file that holds the result, or - for standard input
    #[arg(long, value_name = "PATH", conflicts_with = "output")]
    pub output_file: Option<PathBuf>,
    #[command(flatten)]
    pub act: ActArgs,
    #[command(flatten)]
    pub at: AtArgs,
}

#[derive(Args)]
pub struct PatchArgs {
    /// A JSON merge patch for the run's data
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub patch: Option<String>,
    /// A file that holds the patch, or - for standard input
    #[arg(long, value_name = "PATH", conflicts_with = "patch")]
    pub patch_file: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "The place, as `redrive show` lists it")]
pub struct AtArgs {
    /// Act only at this node, and refuse if the run is not there
    #[arg(long, value_name = "NODE", value_parser = NonEmptyStringValueParser::new())]
    at: Option<String>,
    /// The item of the `for_each` around it, from 1, or 2.1 in nested ones
    #[arg(long, value_name = "N", requires = "at", value_delimiter = '.')]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    item: Vec<u32>,
    /// The turn of the loop around it, from 1, or 2.1 in nested loops
    #[arg(long, value_name = "N", requires = "at", value_delimiter = '.')]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    turn: Vec<u64>,
    /// Refuse unless it is in this state
    #[arg(long, value_name = "STATE", requires = "at", ignore_case = true, value_parser = states())]
    expect: Option<(NodeState, bool)>,
}

impl AtArgs {
    pub fn place(&self) -> Option<Place> {
        let mut place = Place::new(self.at.as_ref()?);
        place.item.clone_from(&self.item);
        place.turn.clone_from(&self.turn);
        Some(match self.expect {
            None => place,
            Some((state, false)) => place.state(state),
            Some((state, true)) => place.undo_state(state),
        })
    }
}

fn states() -> impl TypedValueParser<Value = (NodeState, bool)> {
    PossibleValuesParser::new(STATES.map(|(name, ..)| name)).try_map(|typed| {
        let known = STATES.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(&typed));
        known.map(|(_, state, of_undo)| (state, of_undo)).ok_or("there is no such state")
    })
}
