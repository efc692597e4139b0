//! A whole store as JSON lines. `docs/format.md` specifies the format.

mod line;
mod read;

use std::io::Write;
use std::pin::pin;

use anyhow::Result;
use futures::{Stream, TryStreamExt};
use redrive::store::Item;

use self::line::Line;
pub use self::read::{Checksum, read};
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

/// `store_format` is the format of the store that the pages come from.
pub async fn write(
    store_format: u64,
    pages: impl Stream<Item = Result<Vec<Item>>>,
    mut out: impl Write,
) -> Result<()> {
    let (mut pages, mut tally) = (pin!(pages), Tally::default());
    out.write_all(tally.add(&Line::RedriveExport { version: VERSION, store_format }).as_bytes())?;
    while let Some(items) = pages.try_next().await? {
        items.into_iter().try_for_each(|item| out.write_all(tally.add(&item.into()).as_bytes()))?;
    }
    writeln!(out, "{}", json::line(Line::End { crc32: tally.0.finalize() }))?;
    Ok(out.flush()?)
}
