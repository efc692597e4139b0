//! The `orders` example, driven from outside and killed for real.
//!
//! `REDRIVE_ORDERS=5000 REDRIVE_KILLS=20 cargo test --release --test orders` runs a larger trial.

mod support;

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

static PROGRAM: LazyLock<std::path::PathBuf> = LazyLock::new(|| support::orders_program(&[]));

fn worker(dir: &Path, count: u64) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command.arg("--dir").arg(dir).args(["--count", &count.to_string()]).stdout(Stdio::piped());
    command
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

#[test]
fn every_order_takes_its_route_through_kills_at_random_moments() {
    let (count, kills) = (setting("REDRIVE_ORDERS", 600), setting("REDRIVE_KILLS", 6));
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(17));
    for _ in 0..kills {
        let mut child = worker(dir.path(), count).spawn().unwrap();
        // An order writes over 200 bytes, so the kills are spread over most of the work.
        let size = support::world_size(dir.path()) + rng.u64(1..300 * count / kills);
        assert!(
            support::world_reaches(dir.path(), size, &mut child),
            "the worker ended before it was killed"
        );
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let finish = || String::from_utf8(worker(dir.path(), count).output().unwrap().stdout).unwrap();
    assert_eq!(finish().lines().last(), Some(&*support::expected_counts(count)));
    println!("{kills} kills repeated {} calls", support::check_world(dir.path(), count));

    let size = support::world_size(dir.path());
    assert_eq!(finish().lines().last(), Some(&*support::expected_counts(count)));
    assert_eq!(support::world_size(dir.path()), size, "finished orders ran again");
}

#[test]
fn the_demonstration_tells_what_happened_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let output = Command::new(&*PROGRAM).env("TMPDIR", dir.path()).current_dir(dir.path()).output().unwrap();
    let told = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && told.contains("Re-driven") && told.contains("Completed: 1543"),
        "{told}"
    );
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
