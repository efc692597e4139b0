//! Runs the worker in a child process, kills it, runs it again, and tells what happened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::ensure;

const ORDERS: usize = 2000;

struct Call {
    order: String,
    action: String,
    key: String,
}

fn calls(dir: &Path) -> Vec<Call> {
    let log = fs::read_to_string(dir.join("world.log")).unwrap_or_default();
    let parse = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, order, action, key] => {
            Some(Call { order: order.to_owned(), action: action.to_owned(), key: key.to_owned() })
        }
        _ => None,
    };
    log.lines().filter_map(parse).collect()
}

pub fn run() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let mut worker = Command::new(env::current_exe()?);
    worker.arg("--dir").arg(dir.path()).args(["--count", &ORDERS.to_string()]).stdout(Stdio::piped());

    println!("Running {ORDERS} orders (reserve, charge, wait 200 ms, ship) in a child process.");
    let mut child = worker.spawn()?;
    // Killed just as the log grows, which is when steps are in flight.
    let size = || fs::metadata(dir.path().join("world.log")).map_or(0, |log| log.len());
    while size() < 70 * ORDERS as u64 && child.try_wait()?.is_none() {
        thread::sleep(Duration::from_micros(50));
    }
    child.kill()?;
    child.wait()?;
    let before = calls(dir.path());
    let begun: BTreeSet<_> = before.iter().map(|call| &call.order).collect();
    println!(
        "Killed it, with {} orders begun and {} calls made. Starting it again.",
        begun.len(),
        before.len()
    );

    let output = worker.output()?;
    ensure!(output.status.success(), "the worker failed: {}", String::from_utf8_lossy(&output.stderr));
    let counts: BTreeMap<String, usize> = serde_json::from_slice(&output.stdout)?;
    let after = calls(dir.path()).split_off(before.len());

    let keys: BTreeSet<_> = before.iter().map(|call| &call.key).collect();
    let repeated: Vec<_> = after.iter().filter(|call| keys.contains(&call.key)).collect();
    let resumed: BTreeSet<_> =
        after.iter().map(|call| &call.order).filter(|order| begun.contains(order)).collect();
    println!("\nRe-driven: {} orders went on from where they were.", resumed.len());
    println!(
        "           {} calls had begun and were not confirmed, so they ran again with the same key.",
        repeated.len()
    );
    for call in repeated.iter().take(3) {
        println!("             {} {} {}", call.order, call.action, call.key);
    }
    println!("Completed: {}", counts["completed"]);
    println!("Undone:    {}, such as", counts["compensated"]);
    for (order, why) in [("order-7", "no carrier"), ("order-10", "card declined")] {
        let route: Vec<_> = before
            .iter()
            .chain(&after)
            .filter(|call| call.order == order)
            .map(|call| &*call.action)
            .collect();
        println!("             {order} ({why}): {}", route.join(", "));
    }
    Ok(())
}
