//! An order saga that survives `kill -9`.
//!
//! ```sh
//! cargo run --release --example orders                           # the demonstration
//! cargo run --release --example orders -- --dir D --count 5000   # the worker; run it again to resume
//! cargo run --release --example orders --features postgres -- --postgres URL --dir D --count 5000
//! cargo run --release --example orders --features postgres -- --postgres URL --join --dir D --count 5000
//! ```

mod checkout;
mod demo;
mod worker;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, bail};

const USAGE: &str = "usage: orders [--dir FOLDER --count NUMBER [--postgres URL [--join]]]";

fn settings() -> anyhow::Result<Option<worker::Settings>> {
    let (mut dir, mut count, mut postgres, mut args) = (None, None, None, env::args_os().skip(1));
    let mut joins = false;
    while let Some(flag) = args.next() {
        if flag == "--join" {
            joins = true;
            continue;
        }
        match (flag.to_str(), args.next()) {
            (Some("--dir"), Some(value)) => dir = Some(value.into()),
            (Some("--count"), Some(value)) => {
                let number = value.to_string_lossy().trim().parse();
                count = Some(number.with_context(|| format!("--count takes a whole number, not {value:?}"))?);
            }
            (Some("--postgres"), Some(value)) => postgres = Some(value.to_string_lossy().into_owned()),
            // A URL in the wrong place is not repeated, since it may hold a password.
            (Some(url), _) if url.contains("://") => {
                bail!("a URL goes after --postgres and a space\n{USAGE}")
            }
            _ => bail!("{flag:?} is not an option with a value\n{USAGE}"),
        }
    }
    if joins && postgres.is_none() {
        bail!("--join needs --postgres\n{USAGE}");
    }
    match (dir, count) {
        (Some(dir), Some(count)) => Ok(Some(worker::Settings { dir, count, postgres, joins })),
        (None, None) if postgres.is_none() => Ok(None),
        _ => bail!("--dir and --count go together\n{USAGE}"),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match settings() {
        Ok(Some(settings)) => worker::run(settings).await,
        Ok(None) => demo::run(),
        Err(error) => Err(error),
    };
    result.map_or_else(
        |error| {
            eprintln!("orders: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
