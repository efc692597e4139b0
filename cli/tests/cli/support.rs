//! A stocked store in a folder of its own, and running the command there.

use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use redrive::Engine;
use serde_json::Value;
use tempfile::TempDir;

use crate::shop::{Shop, stock, stop};

pub const FILE: &str = "shop.redrive";

/// Markup, terminal escapes in 7 and 8 bits, a line end and a reversal of direction.
pub const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'&\u{1b}]0;owned\u{7}\u{9b}2J\r\n\u{202e}end";

pub struct Site {
    pub shop: Shop,
    folder: TempDir,
}

impl Site {
    pub fn empty() -> Self {
        Self { shop: Shop::default(), folder: tempfile::tempdir().unwrap() }
    }

    pub async fn live() -> (Self, Engine) {
        let site = Self::empty();
        let engine = site.open(FILE).await;
        stock(&engine).await;
        (site, engine)
    }

    pub async fn closed() -> Self {
        let (site, engine) = Self::live().await;
        stop(engine).await;
        site
    }

    pub async fn open(&self, name: &str) -> Engine {
        self.shop.builder().open(self.path(name)).await.unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn files(&self) -> Vec<String> {
        let entries = self.folder.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redrive"));
        command.args(args).current_dir(&self.folder).env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
        command
    }

    /// Standard output and standard error of a command that must exit with `code`.
    #[track_caller]
    pub fn run(&self, code: i32, args: &[&str]) -> (String, String) {
        let output = self.command(args).output().unwrap();
        let (out, err) =
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        assert_eq!(output.status.code(), Some(code), "redrive {args:?}\n{out}{err}");
        (out, err)
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(0, args).0
    }

    #[track_caller]
    pub fn refuses(&self, args: &[&str], cause: &str) {
        assert_has(&self.run(1, args).1, cause);
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Vec<Value> {
        self.ok(&[args, &["--json"]].concat())
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Each run's id and status.
    #[track_caller]
    pub fn runs(&self, store: &str, filters: &[&str]) -> Vec<String> {
        let runs = self.json(&[&["list", store], filters].concat());
        runs.iter()
            .map(|run| format!("{} {}", run["id"].as_str().unwrap(), run["status"].as_str().unwrap()))
            .collect()
    }
}

/// What `Site::runs` says of a stocked store.
pub const STOCK: [&str; 4] = ["large-4 waiting", "order-1 completed", "order-2 compensated", "order-3 stuck"];

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Waits for what an engine does in the background, for a minute at most.
pub async fn until(holds: impl AsyncFn() -> bool) {
    let held = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), held).await.expect("it never came to hold");
}

/// A process that is killed when this is dropped.
pub struct Running {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdout(Stdio::piped()).spawn().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Reads up to the next line that holds `part`.
    #[track_caller]
    pub fn line_with(&mut self, part: &str) -> String {
        let found = self.lines.by_ref().map(Result::unwrap).find(|line| line.contains(part));
        found.unwrap_or_else(|| panic!("the process ended without printing {part:?}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
