//! The commands that work on a store as a whole.

use std::fs;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use indicatif::{HumanBytes, ProgressBar};
use redrive::admin::{Admin, Verification};
use redrive::store::{Item, Reader, dump};
use redrive::{Error, FileOptions, StoreError};

use crate::export::{self, Checksum, Spool};
use crate::place::Place;
use crate::text::count;
use crate::{terminal, text};

fn counted(store: Arc<dyn Reader>, progress: &ProgressBar) -> impl Stream<Item = Result<Vec<Item>>> {
    dump(store).inspect_ok(|items| progress.inc(items.len() as u64)).err_into()
}

/// Lets Ctrl-C drop `work`, which removes its half-made file.
async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        result = work => result,
        Ok(()) = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

/// The spool is made only when `target` asks for its first page, so an unfit target is refused at once.
async fn fill_from_spool(source: &Admin, target: &Place, progress: &ProgressBar) -> Result<Spool> {
    let mut spool = None;
    let pages = stream::once(async { spool.insert(Spool::of(source, progress).await?).pages() });
    target.fill(pages.try_flatten()).await?;
    spool.context("the target took no records")
}

pub async fn backup(place: &Place, out: &Place) -> Result<()> {
    let progress = terminal::progress("copying records");
    let admin = place.open().await?;
    match out {
        Place::File(_) => interruptible(out.fill(counted(admin.freeze().await?, &progress))).await?,
        Place::Postgres(_) => drop(interruptible(fill_from_spool(&admin, out, &progress)).await?),
    }
    progress.finish_and_clear();
    terminal::report(format_args!("backed up {} to {out}", count(progress.position(), "record")));
    Ok(())
}

async fn check(admin: &Admin) -> Result<Verification> {
    let progress = terminal::progress("checking records");
    Ok(admin.verify(|records| progress.inc(records as u64)).await?)
}

fn conclude(place: &Place, found: &Verification) -> Result<()> {
    found.damage.iter().for_each(|damage| terminal::report(format_args!("damaged: {damage}")));
    ensure!(
        found.damage.is_empty(),
        "{place} is damaged; keep a copy of it, and restore a backup that passes"
    );
    Ok(())
}

pub async fn verify(place: &Place) -> Result<()> {
    let busy = terminal::busy("checking pages");
    let opened = place.open().await;
    drop(busy);
    let found = match (opened, place) {
        (Ok(admin), _) => check(&admin).await?,
        (Err(error), Place::File(path)) => match error.downcast()? {
            Error::Store(StoreError::Damaged { detail }) => {
                let mut found = check_despite_pages(path).await.unwrap_or_else(|error| {
                    terminal::note(format_args!("its records cannot be checked: {}", text::explain(&error)));
                    Verification::default()
                });
                found.damage.insert(0, format!("the file's pages: {detail}"));
                found
            }
            other => return Err(other.into()),
        },
        (Err(error), _) => return Err(error),
    };
    conclude(place, &found)?;
    let Verification { streams, events, rows, sealed, .. } = found;
    if sealed > 0 {
        terminal::note(format_args!(
            "{sealed} streams and rows are sealed with a key that is missing or wrong, so only their checksums were checked; \
             `show` names a run's key, which goes in REDRIVE_KEYS, or to the engine if one holds the file"
        ));
    }
    let counts = [count(streams, "stream"), count(events, "event"), count(rows, "row")];
    terminal::report(format_args!("{place} is sound: {}", counts.join(", ")));
    Ok(())
}

/// Finds whose records a damaged page held. Opening writes to a file, so this works on a copy.
async fn check_despite_pages(path: &Path) -> Result<Verification> {
    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("copy");
    fs::copy(path, &copy)
        .with_context(|| format!("no copy can be made in {:?}; set TMPDIR", folder.path()))?;
    let admin = Admin::open(&copy, FileOptions::default().check_integrity(false)).await?;
    interruptible(check(&admin)).await
}

pub async fn compact(place: &Place) -> Result<()> {
    let size = || match place {
        Place::File(path) => path.metadata().ok().map(|file| HumanBytes(file.len())),
        Place::Postgres(_) => None,
    };
    let (before, busy) = (size(), terminal::busy("compacting"));
    place.open().await?.compact().await?;
    drop(busy);
    let sizes = before.zip(size()).map(|(before, after)| format!(" from {before} to {after}"));
    terminal::report(format_args!("compacted {place}{}", sizes.unwrap_or_default()));
    Ok(())
}

pub async fn export(place: &Place, out: Option<&Path>) -> Result<()> {
    let admin = place.open().await?;
    let Some(out) = out.filter(|out| *out != "-") else {
        let progress = terminal::progress("exporting records");
        let spool = Spool::of(&admin, &progress).await?;
        // This unlocks a closed file, so that the application can start while the reader dawdles.
        drop((admin, progress));
        // On a thread, so that this one can close the connection that held the moment.
        return tokio::task::spawn_blocking(|| spool.print()).await?;
    };
    let taken = || format!("{out:?} already exists, and is never overwritten; choose a new name");
    ensure!(out.symlink_metadata().is_err(), taken());
    let folder = std::path::absolute(out)?.with_file_name("");
    let mut draft = tempfile::Builder::new()
        .prefix(".redrive-")
        .tempfile_in(&folder)
        .with_context(|| format!("cannot make a file in {folder:?}"))?;
    let progress = terminal::progress("exporting records");
    interruptible(export::write(&admin, &progress, BufWriter::new(&mut draft))).await?;
    draft.flush().and_then(|()| draft.as_file().sync_all())?;
    match draft.persist_noclobber(out) {
        Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => bail!(taken()),
        persisted => drop(persisted?),
    }
    // The file's name is on the disk only once its folder is.
    #[cfg(unix)]
    fs::File::open(&folder)
        .and_then(|folder| folder.sync_all())
        .with_context(|| format!("cannot sync {folder:?}"))?;
    progress.finish_and_clear();
    terminal::report(format_args!("exported {} to {}", count(progress.position(), "record"), out.display()));
    Ok(())
}

pub async fn import(input: &Path, place: &Place, edited: bool) -> Result<()> {
    let checksum = if edited { Checksum::Ignored } else { Checksum::Required };
    let (pages, progress) =
        (export::read(text::open(input)?, checksum), terminal::progress("importing records"));
    let mut pages = pin!(pages.map(|page| page.with_context(|| format!("cannot import {input:?}"))));
    // What is no export at all is refused before anything is made.
    let first = pages.try_next().await?;
    let pages = stream::iter(first.map(Ok)).chain(pages).inspect_ok(|items| progress.inc(items.len() as u64));
    interruptible(place.fill(pages)).await?;
    progress.finish_and_clear();
    if edited {
        let found = check(&place.open().await?).await?;
        found.damage.iter().for_each(|damage| terminal::report(format_args!("damaged: {damage}")));
        match place {
            _ if found.damage.is_empty() => {}
            Place::File(path) => {
                fs::remove_file(path)?;
                bail!("the edit would leave the store damaged; mend the export");
            }
            Place::Postgres(_) => {
                bail!("the edit left the store damaged; drop its schema, and mend the export")
            }
        }
    }
    terminal::report(format_args!("imported {} into {place}", count(progress.position(), "record")));
    Ok(())
}

pub async fn copy(from: &Place, to: &Place) -> Result<()> {
    let progress = terminal::progress("copying records");
    let source = from.open().await?;
    let offset = source.offset().await?;
    let work = async {
        let spool = fill_from_spool(&source, to, &progress).await?;
        progress.set_message("comparing records");
        progress.reset();
        let target = to.open().await?;
        compare(spool.pages()?, counted(target.freeze().await?, &progress)).await
    };
    interruptible(work).await?;
    progress.finish_and_clear();
    terminal::report(format_args!(
        "copied {} to {to}, and found them equal",
        count(progress.position(), "record")
    ));
    if source.health().await?.is_some() || source.offset().await? != offset {
        terminal::note(format_args!(
            "warning: an engine is using {from}, and the copy lacks what it does from now on"
        ));
    }
    terminal::note("run the application on only one of the two, or each step will run on both");
    Ok(())
}

async fn compare(
    original: impl Stream<Item = Result<Vec<Item>>>,
    copy: impl Stream<Item = Result<Vec<Item>>>,
) -> Result<()> {
    // Stores may cut their pages in different places.
    let items = |page: Vec<Item>| stream::iter(page.into_iter().map(Ok::<_, anyhow::Error>));
    let (mut original, mut copy) =
        (pin!(original.map_ok(items).try_flatten()), pin!(copy.map_ok(items).try_flatten()));
    loop {
        match (original.try_next().await?, copy.try_next().await?) {
            (None, None) => return Ok(()),
            (original, copy) if original == copy => {}
            (original, copy) => {
                let at = match original.or(copy) {
                    Some(Item::Stream(address, _)) => address.to_string(),
                    Some(Item::Event(event)) => format!("event {} of {}", event.sequence, event.address),
                    _ => "its messages, timers or counters".to_owned(),
                };
                bail!("the copy differs at {at}; see that no engine has opened it, remove it, and copy again")
            }
        }
    }
}
