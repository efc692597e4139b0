//! The benchmark of an earlier commit, built from that commit's own sources.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub struct Earlier {
    /// The first seven digits of its hash.
    pub commit: String,
    pub program: PathBuf,
}

impl Earlier {
    /// Builds the program into `target/against/COMMIT`, unless it is there already.
    pub fn build(revision: &str) -> Result<Self> {
        let hash = output_of(git().args(["rev-parse", "--verify", &format!("{revision}^{{commit}}")]))
            .with_context(|| format!("cannot find the commit {revision:?}"))?;
        let commit: String = hash.chars().take(7).collect();
        let folder = Path::new(CHECKOUT).join("target/against").join(&commit);
        let name = format!("redrive-bench{EXE_SUFFIX}");
        let program = folder.join(&name);
        if !program.exists() {
            let sources = folder.join("sources");
            compile(hash.trim(), &sources)
                .with_context(|| format!("cannot build the benchmark of {commit}"))?;
            fs::rename(sources.join("target/release").join(name), &program)?;
            fs::remove_dir_all(sources)?;
        }
        Ok(Self { commit, program })
    }
}

fn compile(hash: &str, sources: &Path) -> Result<()> {
    fs::create_dir_all(sources)?;
    output_of(git().args(["archive", hash, "--output"]).arg(sources.join("sources.tar")))?;
    output_of(Command::new("tar").current_dir(sources).args(["-xf", "sources.tar"]))?;
    // The named folder overrides CARGO_TARGET_DIR, where this build would replace the running program.
    let build = ["build", "--release", "--locked", "--package", "redrive-bench", "--target-dir", "target"];
    output_of(Command::new("cargo").current_dir(sources).args(build))?;
    Ok(())
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(CHECKOUT);
    git
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
