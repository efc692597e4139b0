//! The commands that list and show.

use anyhow::{Result, bail, ensure};
use redrive::Family;
use redrive::admin::KeyInfo;

use crate::args::{ListArgs, ShowArgs};
use crate::place::Place;
use crate::select::{UnknownType, find_address, signal_named};
use crate::terminal::{self, Terminal};
use crate::view::{Depth, Detail, Listed, Overview, Pages, Space, Table, Tabular};

const TABLE_ROWS: usize = 100;
/// Unless it is asked to, `status` reads no more than this to say what takes the space.
const SPACE_READ_UNASKED: u64 = 2_000_000;
const HISTORY_PAGE: usize = 1000;

pub async fn status(place: &Place, all_space: bool, json: bool) -> Result<()> {
    let (overview, space) = {
        let _busy = terminal::busy("counting");
        let (admin, most_bytes) =
            (place.open().await?, if all_space { u64::MAX } else { SPACE_READ_UNASKED });
        (Overview::load(&admin, Depth::Whole).await?, Space::load(&admin, most_bytes).await?)
    };
    let mut terminal = Terminal::new();
    if json {
        terminal.json(space.add_to_json(overview.json()))?;
    } else {
        terminal.sheet(space.add_to_sheet(overview.sheet(place)))?;
    }
    Ok(terminal.flush()?)
}

pub async fn list<T: Listed>(
    ListArgs { store, selection, limit, newest_first, json }: ListArgs,
) -> Result<()> {
    ensure!(!newest_first || T::FACETS.newest_first, "only runs and entities can be listed newest first");
    let busy = terminal::busy("searching");
    let admin = store.place.open().await?;
    let kind = match selection.kind(&admin).await {
        // To a script that polls, a type with nothing stored yet is an empty listing.
        Err(error) if error.is::<UnknownType>() => {
            drop(busy);
            terminal::note(error);
            return Ok(());
        }
        kind => kind?,
    };
    let filter = selection.filter(kind.as_ref(), T::PLURAL, T::FACETS)?;
    let filter = if newest_first { filter.newest_first() } else { filter };
    if let Some(kind) = kind.filter(|kind| T::FACETS.status && kind.family() != Family::Saga) {
        bail!(
            "{kind} has no runs; try `redrive entities`, `projections`, `schedules`, `keys` or `throttles`"
        );
    }
    if json {
        drop(busy);
        let (mut pages, mut terminal) =
            (Pages::<T>::new(&admin, &filter, limit.unwrap_or(usize::MAX)), Terminal::new());
        while let Some(page) = pages.next().await? {
            page.iter().try_for_each(|item| terminal.json(item.json()))?;
            terminal.flush()?;
        }
        return Ok(());
    }
    let limit = limit.unwrap_or(TABLE_ROWS);
    let items = Pages::<T>::new(&admin, &filter, limit.saturating_add(1)).all().await?;
    let total = if items.len() > limit { Some(T::count(&admin.glance(), &filter).await?) } else { None };
    drop((admin, busy));
    print_table(T::PLURAL, &items[..items.len().min(limit)])?;
    if let Some(total) = total {
        terminal::note(format_args!(
            "these are the first {limit} of {total}; for more, use --limit or --json"
        ));
    }
    Ok(())
}

/// Only signals have keys, so `--type` means a signal here, whatever else has the name.
pub async fn keys(mut args: ListArgs) -> Result<()> {
    let type_name = args.selection.type_name.take();
    args.selection.type_name =
        type_name.map(|name| format!("signal:{}", signal_named(&name).unwrap_or(&name)));
    list::<KeyInfo>(args).await
}

fn print_table<T: Tabular>(plural: &str, items: &[T]) -> Result<()> {
    let mut terminal = Terminal::new();
    if items.is_empty() {
        terminal::note(format_args!("no {plural} found"));
    } else {
        terminal.table(Table::of(plural, items))?;
    }
    Ok(terminal.flush()?)
}

pub async fn actions(place: &Place, limit: usize, json: bool) -> Result<()> {
    print_all("actions", &place.open().await?.actions(None, limit).await?, json)
}

pub async fn nodes(place: &Place, json: bool) -> Result<()> {
    print_all("nodes", &place.open().await?.nodes().await?, json)
}

fn print_all(plural: &str, items: &[impl Tabular], json: bool) -> Result<()> {
    if !json {
        return print_table(plural, items);
    }
    let mut terminal = Terminal::new();
    items.iter().try_for_each(|item| terminal.json(item.json()))?;
    Ok(terminal.flush()?)
}

pub async fn show(ShowArgs { store, type_name, id, events, before, json }: ShowArgs) -> Result<()> {
    let detail = {
        let _busy = terminal::busy("reading");
        let admin = store.place.open().await?;
        Detail::load(
            &admin,
            &find_address(&admin, &type_name, id.as_deref()).await?,
            events,
            before,
            Depth::Whole,
        )
        .await?
    };
    let mut terminal = Terminal::new();
    if json { terminal.json(detail.json()) } else { terminal.sheet(detail.sheet()) }?;
    Ok(terminal.flush()?)
}

pub async fn history(place: &Place, type_name: &str, id: &str, json: bool) -> Result<()> {
    let admin = place.open().await?;
    let (run, mut terminal, mut last) =
        (find_address(&admin, type_name, Some(id)).await?, Terminal::new(), None);
    while let page @ [.., end] = &admin.history(&run, last.as_ref(), HISTORY_PAGE).await?[..] {
        if json {
            page.iter().try_for_each(|entry| terminal.json(entry.json()))?;
        } else {
            terminal.table(Table::of("History", page))?;
        }
        terminal.flush()?;
        last = Some(end.clone());
    }
    Ok(())
}
