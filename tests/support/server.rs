//! A PostgreSQL server of a test's own, in a temporary folder and on a free loopback port.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const PASSWORD: &str = "open-sesame";
/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Server {
    folder: TempDir,
    pub port: u16,
}

/// Debian keeps the server's programs off the `PATH`.
pub fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed =
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    installed.max().unwrap_or_default().join(name)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Server {
    pub fn start() -> Self {
        let port = free_port();
        let server = Self { folder: tempfile::tempdir().unwrap(), port };
        if server.folder().metadata().unwrap().uid() == 0 {
            chown(server.folder(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        fs::write(server.folder().join("password"), PASSWORD).unwrap();
        server
            .run("initdb", "-D data -U ada --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync");
        server.configure(&format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{}'",
            server.folder().display()
        ));
        server.resume();
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://ada:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Adds settings, which hold from the next start.
    pub fn configure(&self, settings: &str) {
        let file = fs::File::options().append(true).open(self.folder().join("data/postgresql.conf"));
        writeln!(file.unwrap(), "{settings}").unwrap();
    }

    /// The mode `fast` is a clean stop, and `immediate` is a crash.
    pub fn stop(&self, mode: &str) {
        self.run("pg_ctl", &format!("stop -D data -m {mode}"));
    }

    pub fn resume(&self) {
        self.run("pg_ctl", "start -D data -l log");
    }

    pub fn restart_with(&self, settings: &str) {
        self.stop("fast");
        self.configure(settings);
        self.resume();
    }

    /// Runs a program in the server's folder, as the server's user.
    pub fn run(&self, name: &str, arguments: &str) {
        let output = self.command(name, arguments).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {name}: {error}; install it"));
        let log = fs::read_to_string(self.folder().join("log")).unwrap_or_default();
        assert!(output.status.success(), "{name}: {}\n{log}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn command(&self, name: &str, arguments: &str) -> Command {
        let places = [program(name), Path::new("/usr/sbin").join(name)];
        let mut command = Command::new(places.into_iter().find(|path| path.exists()).unwrap_or(name.into()));
        command.args(arguments.split(' ')).current_dir(self.folder());
        if self.folder().metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have been stopped already.
        let _ = self.command("pg_ctl", "stop -D data -m immediate").output();
    }
}
