//! The `redrive` command: look into a store, mend its runs and back it up.
//!
//! `view` turns what `Admin` finds into tables and sheets, which `terminal` prints and `console`
//! serves as pages.

mod args;
mod commands;
mod console;
mod export;
mod json;
mod place;
mod select;
mod terminal;
mod text;
mod view;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use redrive::admin::{
    EntitySummary, PendingMessage, PendingTimer, ProjectionSummary, RunSummary, ThrottleInfo,
};

use crate::args::{Cli, Command};
use crate::commands::{act, look, repair, tail, upkeep};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse().command).await {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            terminal::note(format_args!("error: {}", text::explain(&error)));
            if error.is::<act::WrongUsage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Status { store, space, json } => look::status(&store.place, space, json).await,
        Command::List(args) => look::list::<RunSummary>(args).await,
        Command::Entities(args) => look::list::<EntitySummary>(args).await,
        Command::Timers(args) => look::list::<PendingTimer>(args).await,
        Command::Schedules(args) => look::list::<redrive::TimerInfo>(args).await,
        Command::Messages(args) => look::list::<PendingMessage>(args).await,
        Command::Keys(args) => look::keys(args).await,
        Command::Projections(args) => look::list::<ProjectionSummary>(args).await,
        Command::Throttles(args) => look::list::<ThrottleInfo>(args).await,
        Command::Actions { store, limit, json } => look::actions(&store.place, limit, json).await,
        Command::Nodes { store, json } => look::nodes(&store.place, json).await,
        Command::Show(args) => look::show(args).await,
        Command::History { store, type_name, id, json } => {
            look::history(&store.place, &type_name, &id, json).await
        }
        Command::Tail(args) => tail::tail(args).await,
        Command::Console { store, port, read_only } => console::serve(store.place, port, read_only).await,
        Command::Act(verb) => act::act(verb).await,
        Command::Repair(verb) => repair::repair(verb).await,
        Command::Backup { store, out } => upkeep::backup(&store.place, &out).await,
        Command::Verify { store } => upkeep::verify(&store.place).await,
        Command::Compact { store } => upkeep::compact(&store.place).await,
        Command::Export { store, out } => upkeep::export(&store.place, out.as_deref()).await,
        Command::Import { input, store, edited } => upkeep::import(&input, &store.place, edited).await,
        Command::Copy { from, to } => upkeep::copy(&from, &to).await,
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redrive", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
