//! Where the socket is, and binding or reaching it however long that path is.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::net::UnixStream;

/// The socket of the store at `file`, whichever link or relative path names that.
pub(super) fn beside(file: &Path) -> io::Result<PathBuf> {
    Ok(file.canonicalize()?.with_added_extension("sock"))
}

fn fits(path: &Path) -> bool {
    SocketAddr::from_pathname(path).is_ok()
}

/// A short name for `path`, since a socket's address holds about a hundred bytes.
fn alias(path: &Path) -> io::Result<(TempDir, PathBuf)> {
    let folder = private_folder(&std::env::temp_dir())?;
    let alias = folder.path().join("l");
    symlink(path, &alias)?;
    Ok((folder, alias))
}

fn private_folder(within: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(".redrive-").permissions(Permissions::from_mode(0o700)).tempdir_in(within)
}

pub(super) async fn connect(socket: &Path) -> io::Result<UnixStream> {
    if fits(socket) {
        return UnixStream::connect(socket).await;
    }
    let (_folder, alias) = alias(socket)?;
    UnixStream::connect(alias).await
}

/// A socket's name in the file system, which is removed when this is dropped.
pub(super) struct Bound {
    path: PathBuf,
    inode: u64,
}

/// Listens beside `file`, for its owner only. The caller holds the file's lock, so a socket that
/// is already there was left by a crash.
pub(super) fn bind(file: &Path) -> io::Result<(UnixListener, Bound)> {
    let path = beside(file)?;
    if path.symlink_metadata().is_ok_and(|found| !found.file_type().is_socket()) {
        return Err(io::Error::new(ErrorKind::AlreadyExists, format!("{path:?} is in its way; move that")));
    }
    // Made out of others' reach, and moved into place once its permissions are right.
    let private = private_folder(path.parent().unwrap_or(&path))?;
    let draft = private.path().join("s");
    let listener = if fits(&draft) {
        UnixListener::bind(&draft)?
    } else {
        let (_folder, alias) = alias(private.path())?;
        UnixListener::bind(alias.join("s"))?
    };
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    // Only root may give it away. Anyone else who has the file open can read and write it already.
    let _ = chown(&draft, Some(file.metadata()?.uid()), None);
    let inode = draft.metadata()?.ino();
    fs::rename(&draft, &path)?;
    Ok((listener, Bound { path, inode }))
}

impl Drop for Bound {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
