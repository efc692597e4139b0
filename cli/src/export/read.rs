//! Reading an export. A store trusts the order of what it is given, so that is checked here.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{Stream, stream};
use redrive::store::{FORMAT, Item, Key, Offset, PAGE_BYTES};
use tokio::sync::mpsc;

use super::line::Line;
use super::{Tally, VERSION};

/// The first line is short, so that a large file of another sort is refused without reading it.
const HEADER_BYTES: u64 = 4096;
const CUT: &str = "it stops before its end, so it was cut short; export or copy it again";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checksum {
    Required,
    Ignored,
}

/// The pages of a dump. The last, without which no store is whole, comes only once the checksum
/// has been found right.
pub fn read(
    text: impl BufRead + Send + 'static,
    checksum: Checksum,
) -> impl Stream<Item = Result<Vec<Item>>> {
    let (pages, mut received) = mpsc::channel(1);
    // On a thread, so that a pipe which stalls leaves the command able to hear Ctrl-C.
    std::thread::spawn(move || {
        let mut export =
            Export { text, number: 0, bytes: 0, tally: Tally::default(), order: Order::default() };
        if let Err(error) = export.read(checksum, |page| Ok(pages.blocking_send(Ok(page))?)) {
            let _ = pages.blocking_send(Err(error));
        }
    });
    stream::poll_fn(move |cx| received.poll_recv(cx))
}

struct Export<R> {
    text: R,
    /// The number of the last line read, and the bytes read since the last page.
    number: u64,
    bytes: usize,
    tally: Tally,
    order: Order,
}

impl<R: BufRead> Export<R> {
    /// The next line that is not blank.
    fn next_text(&mut self, most_bytes: u64) -> Result<Option<Vec<u8>>> {
        let mut text = Vec::new();
        while text.trim_ascii().is_empty() {
            text.clear();
            if self.text.by_ref().take(most_bytes).read_until(b'\n', &mut text)? == 0 {
                return Ok(None);
            }
            (self.number, self.bytes) = (self.number + 1, self.bytes + text.len());
        }
        Ok(Some(text))
    }

    fn next_line(&mut self) -> Result<Line> {
        let text = self.next_text(u64::MAX)?.context(CUT)?;
        serde_json::from_slice(text.trim_ascii_end()).map_err(|cause| {
            let (number, column) = (self.number, cause.column());
            let words = cause.to_string().replace(&format!(" at line 1 column {column}"), "");
            let hint =
                if cause.is_eof() && !text.ends_with(b"\n") { CUT } else { "mend it, or export again" };
            anyhow!("line {number}, column {column}: {}; {hint}", crate::text::shortened(&words, 200))
        })
    }

    fn header(&mut self) -> Result<()> {
        let text = self.next_text(HEADER_BYTES)?.context("it is empty")?;
        // Loosely, since a later version may have other fields.
        let header = serde_json::from_slice::<serde_json::Value>(&text).unwrap_or_default();
        let field = |name| header["redrive_export"][name].as_u64();
        match (field("version"), field("store_format")) {
            (Some(VERSION), Some(store_format @ 1..=FORMAT)) => {
                self.tally.add(&Line::RedriveExport { version: VERSION, store_format });
                Ok(())
            }
            (Some(version), format) if version > VERSION || format > Some(FORMAT) => {
                bail!("a later release wrote it ({}); upgrade redrive", header["redrive_export"])
            }
            _ => bail!(
                "line {} is not the header of an export; give what `redrive export` wrote, one object a line",
                self.number
            ),
        }
    }

    fn read(&mut self, checksum: Checksum, mut deliver: impl FnMut(Vec<Item>) -> Result<()>) -> Result<()> {
        self.header()?;
        let mut page = Vec::new();
        while !matches!(page.last(), Some(Item::Position(_))) {
            if self.bytes >= PAGE_BYTES / 4 {
                deliver(std::mem::take(&mut page))?;
                self.bytes = 0;
            }
            let line = self.next_line()?;
            self.tally.add(&line);
            let item = line.into_item().and_then(|item| self.order.admit(&item).map(|()| item));
            page.push(item.with_context(|| format!("line {}", self.number))?);
        }
        let Line::End { crc32 } = self.next_line()? else {
            bail!("line {}: only the end may follow the position", self.number)
        };
        ensure!(
            checksum == Checksum::Ignored || crc32 == self.tally.0.clone().finalize(),
            "its checksum is wrong, so it has been changed; export it again or, if that was on purpose, pass --edited"
        );
        ensure!(
            self.next_text(HEADER_BYTES)?.is_none(),
            "line {} follows the end; import one export",
            self.number
        );
        deliver(page)
    }
}

/// The place in a dump of the last item, and the last offset that an event had.
#[derive(Default)]
struct Order {
    last: Option<(u8, Key)>,
    offset: Offset,
}

impl Order {
    fn admit(&mut self, item: &Item) -> Result<()> {
        let place = match item {
            Item::Stream(address, head) => {
                ensure!(head.trimmed <= head.sequence, "`trimmed` is above `sequence`");
                ensure!(head.sequence < Offset::END.into(), "`sequence` is too large");
                (0, Key::new().address(address))
            }
            Item::Event(event) => {
                ensure!(
                    event.sequence > 0 && event.offset > Offset::START,
                    "`sequence` and `offset` begin at 1"
                );
                self.offset = event.offset;
                (1, Key::new().number(event.offset.into()))
            }
            Item::Row(row) => {
                ensure!(row.key.first().is_some_and(|first| *first != 0xFF), "no row has such a key");
                (2, Key::new().bytes(&row.key))
            }
            Item::Position(position) => {
                ensure!(
                    (self.offset..Offset::END).contains(&position.offset),
                    "its offset is below an event's, or too large"
                );
                (3, Key::new())
            }
        };
        ensure!(
            self.last.as_ref().is_none_or(|last| *last < place),
            "it is repeated or out of order; keep the lines in the order in which they were exported"
        );
        self.last = Some(place);
        Ok(())
    }
}
