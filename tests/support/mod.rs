//! Running the `orders` example as a real process, and judging what it did to the outside world.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Builds the example with `cargo_flags`, and returns the program.
pub fn orders_program(cargo_flags: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--example", "orders", "--message-format=json"]).args(cargo_flags);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let output = cargo.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the orders example does not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    messages.flatten().filter_map(|message| message["executable"].as_str().map(PathBuf::from)).last().unwrap()
}

/// The size of `world.log`, which grows with each call of a step or an undo.
pub fn world_size(dir: &Path) -> u64 {
    fs::metadata(dir.join("world.log")).map_or(0, |log| log.len())
}

/// Returns true once `world.log` has reached `size`, or false if `worker` exits first.
pub fn world_reaches(dir: &Path, size: u64, worker: &mut Child) -> bool {
    while world_size(dir) < size {
        if worker.try_wait().unwrap().is_some() {
            return false;
        }
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    true
}

/// The last line that a worker prints after `count` orders.
pub fn expected_counts(count: u64) -> String {
    let compensated = (1..=count).filter(|number| number % 10 == 0 || number % 7 == 0).count() as u64;
    format!(r#"{{"completed":{},"compensated":{compensated}}}"#, count - compensated)
}

/// Checks each order's route, its keys and its sleep. Returns how many calls were repeats.
pub fn check_world(dir: &Path, count: u64) -> usize {
    let log = fs::read_to_string(dir.join("world.log")).unwrap();
    let (mut routes, mut owners) = (BTreeMap::<u64, Vec<(u64, &str, &str)>>::new(), HashMap::new());
    for line in log.lines() {
        let [millis, order, action, key] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a torn line: {line:?}")
        };
        assert_eq!(
            *owners.entry(key).or_insert((order, action)),
            (order, action),
            "two actions share the key {key}"
        );
        let number = order.strip_prefix("order-").unwrap().parse().unwrap();
        routes.entry(number).or_default().push((millis.parse().unwrap(), action, key));
    }
    assert!(routes.keys().copied().eq(1..=count), "some orders never began");
    for (number, calls) in routes {
        let mut distinct = calls.clone();
        distinct.dedup_by_key(|(_, action, key)| (*action, *key));
        let route = distinct.iter().map(|(_, action, _)| *action).collect::<Vec<_>>().join(" ");
        let allowed: &[&str] = match number {
            // A charge that was interrupted may have landed, so it is refunded though it was then declined.
            _ if number % 10 == 0 => &["reserve charge release", "reserve charge refund release"],
            _ if number % 7 == 0 => &["reserve charge ship refund release"],
            _ => &["reserve charge ship"],
        };
        assert!(allowed.contains(&&*route), "order-{number} took the route {calls:?}");
        let charged = calls.iter().rfind(|(_, action, _)| *action == "charge").unwrap().0;
        if let Some((shipped, ..)) = calls.iter().find(|(_, action, _)| *action == "ship") {
            assert!(*shipped >= charged + 200, "the sleep of order-{number} was cut short: {calls:?}");
        }
    }
    log.lines().count() - owners.len()
}
