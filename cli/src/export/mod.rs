//! A whole store as JSON lines. `docs/format.md` specifies the format.

mod line;
mod read;
mod spool;

use std::io::Write;
use std::pin::pin;

use anyhow::Result;
use futures::TryStreamExt;
use indicatif::ProgressBar;
use redrive::admin::Admin;
use redrive::store::{dump, format_of};

use self::line::Line;
pub use self::read::{Checksum, read};
pub use self::spool::Spool;
use crate::json;

/// The version of the export format that this build writes, and the newest that it reads.
const VERSION: u64 = 1;

/// The checksum of the lines so far. It covers each as `write` spells it, so that another tool
/// may respell one.
#[derive(Default)]
struct Tally(crc32fast::Hasher);

impl Tally {
    /// Returns the spelling, with its line end.
    fn add(&mut self, line: &Line) -> String {
        let text = json::line(line) + "\n";
        self.0.update(text.as_bytes());
        text
    }
}

/// Exports one moment of the store, which is held until `out` has taken all of it.
pub async fn write(admin: &Admin, progress: &ProgressBar, mut out: impl Write) -> Result<()> {
    let moment = admin.freeze().await?;
    let store_format = format_of(&*moment).await?;
    let (mut pages, mut tally) = (pin!(dump(moment)), Tally::default());
    out.write_all(tally.add(&Line::RedriveExport { version: VERSION, store_format }).as_bytes())?;
    while let Some(items) = pages.try_next().await? {
        progress.inc(items.len() as u64);
        items.into_iter().try_for_each(|item| out.write_all(tally.add(&item.into()).as_bytes()))?;
    }
    writeln!(out, "{}", json::line(Line::End { crc32: tally.0.finalize() }))?;
    Ok(out.flush()?)
}
