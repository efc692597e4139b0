//! Following the log, through restarts of the engine.

use std::time::Duration;

use anyhow::Result;
use redrive::admin::{Activity, Admin};
use redrive::{Error, Offset};

use crate::args::TailArgs;
use crate::place::Place;
use crate::select::is_called;
use crate::terminal::{self, Terminal};
use crate::text;
use crate::view::Tabular;

const POLL: Duration = Duration::from_millis(200);

struct Tail<'a> {
    args: &'a TailArgs,
    terminal: Terminal,
    reached: Offset,
}

pub async fn tail(args: TailArgs) -> Result<()> {
    let place = &args.store.place;
    let admin = place.open().await?;
    let reached = u64::from(admin.offset().await?).saturating_sub(args.back).into();
    let mut tail = Tail { args: &args, terminal: Terminal::new(), reached };
    tail.catch_up(&admin).await?;
    drop(admin);
    if args.no_follow {
        return Ok(());
    }
    loop {
        let admin = reach(place).await;
        let lost = loop {
            match tail.catch_up(&admin).await {
                Ok(()) => tokio::time::sleep(POLL).await,
                Err(error) => break error,
            }
        };
        match lost.downcast_ref() {
            Some(Error::Store(redrive::StoreError::Unavailable { .. } | redrive::StoreError::Closed)) => {
                tokio::time::sleep(POLL).await;
            }
            _ => return Err(lost),
        }
    }
}

/// Waits until there is something to follow, and says once why there is not.
async fn reach(place: &Place) -> Admin {
    let mut told = false;
    loop {
        let why = match place.open_unless_closed().await {
            Ok(Some(admin)) => return admin,
            Ok(None) => "no engine is running".to_owned(),
            Err(error) => text::explain(&error),
        };
        if !std::mem::replace(&mut told, true) {
            terminal::note(format_args!("waiting: {why}"));
        }
        tokio::time::sleep(POLL).await;
    }
}

impl Tail<'_> {
    async fn catch_up(&mut self, admin: &Admin) -> Result<()> {
        // A busy engine would otherwise keep the end out of reach.
        let end = admin.offset().await?;
        while self.reached < end {
            let (happened, reached) = admin.activity(self.reached).await?;
            happened.iter().try_for_each(|activity| self.print(activity))?;
            self.terminal.flush()?;
            if std::mem::replace(&mut self.reached, reached) == reached {
                break;
            }
        }
        Ok(())
    }

    fn print(&mut self, activity: &Activity) -> std::io::Result<()> {
        let (args, address) = (self.args, &activity.address);
        let wanted = args.type_name.as_ref().is_none_or(|name| is_called(address.kind(), name))
            && args.prefix.as_ref().is_none_or(|prefix| address.id().starts_with(prefix));
        match (wanted, args.json) {
            (false, _) => Ok(()),
            (true, true) => self.terminal.json(activity.json()),
            (true, false) => self.terminal.line(&activity.cells(), &[0, 10, 12, 14]),
        }
    }
}
