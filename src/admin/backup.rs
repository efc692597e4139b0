//! Making a new store file from a dump, so that it appears whole or not at all.

use std::io::{self, ErrorKind};
use std::path::Path;

use futures::{Stream, TryStreamExt};
use redrive_core::store::{FileStore, Item, Store, dump, load};
use tempfile::TempPath;

use super::Admin;
use crate::{Error, FileOptions, StoreError};

impl Admin {
    /// Copies the store as it is at this moment to a new file at `path`, while the engine goes on.
    /// It never overwrites, and leaves nothing at `path` if it fails. `progress` is told how many
    /// records each page had. It must not block, since the store reuses no space until this returns.
    pub async fn backup(
        &self,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(usize) + Send,
    ) -> Result<(), Error> {
        let pages = dump(self.freeze().await?).inspect_ok(|items| progress(items.len()));
        Ok(restore(path, pages).await?)
    }
}

/// Makes a new store file at `path` from the pages of a [`dump`]. It never overwrites, and leaves
/// nothing at `path` if it fails.
pub async fn restore<E: From<StoreError>>(
    path: impl AsRef<Path>,
    pages: impl Stream<Item = Result<Vec<Item>, E>>,
) -> Result<(), E> {
    let path = path.as_ref();
    let failed = |cause: io::Error| {
        let detail = match cause.kind() {
            ErrorKind::AlreadyExists => {
                "it already exists, and is never overwritten; choose a new name".into()
            }
            ErrorKind::NotFound => "its folder does not exist; create that first".into(),
            other => format!("no file can be made there ({other})"),
        };
        StoreError::Unavailable { place: format!("{path:?}"), detail }
    };
    if path.symlink_metadata().is_ok() {
        return Err(failed(ErrorKind::AlreadyExists.into()).into());
    }
    let absolute = std::path::absolute(path).map_err(failed)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let drafts = tempfile::Builder::new().prefix(".redrive-").tempdir_in(folder).map_err(failed)?;
    let draft = drafts.path().join("unfinished");

    let store = FileStore::open(&draft, FileOptions::default()).await?;
    load(&store, pages).await?;
    store.close().await?;

    let draft = TempPath::try_from_path(draft).map_err(failed)?;
    draft.persist_noclobber(path).map_err(|lost| failed(lost.error))?;
    #[cfg(unix)]
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
    Ok(())
}
