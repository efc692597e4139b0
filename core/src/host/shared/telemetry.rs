//! The host's metrics. `docs/operating.md` lists them.

use std::collections::BTreeSet;
use std::time::Duration;

use metrics::{Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use crate::store::{Census, Epoch, NodePhase};

const COMMITS: &str = "redrive_commits_total";
const COMMIT_FAILURES: &str = "redrive_commit_failures_total";
const READ_FAILURES: &str = "redrive_read_failures_total";
const MAILBOX_WAITS: &str = "redrive_mailbox_waits_total";
const MESSAGES_PARKED: &str = "redrive_messages_parked_total";
const FORWARDED_CALLS: &str = "redrive_forwarded_calls_total";
const SHARD_MOVES: &str = "redrive_shard_moves_total";
const NODES: &str = "redrive_nodes";
const BUILDS: &str = "redrive_builds";
const SHARDS: &str = "redrive_shards";
const LEASE_SECONDS: &str = "redrive_lease_seconds";
const COMMIT_QUEUE: &str = "redrive_commit_queue";
const DAMAGED_ROWS: &str = "redrive_damaged_rows";
const COMMIT_SECONDS: &str = "redrive_commit_seconds";
const COMMIT_WRITES: &str = "redrive_commit_writes";
const TIMER_LATENESS: &str = "redrive_timer_lateness_seconds";

/// Counters are there from the start, since an alert on a rate misses the rise from absent to one.
pub(in crate::host) fn register() {
    for (name, description) in [
        (COMMITS, "Group commits that succeeded"),
        (COMMIT_FAILURES, "Group commits that failed"),
        (READ_FAILURES, "Reads of the store that failed"),
        (MAILBOX_WAITS, "Calls that found a mailbox full"),
        (MESSAGES_PARKED, "Messages whose delivery was given up"),
    ] {
        describe_counter!(name, Unit::Count, description);
        counter!(name).increment(0);
    }
    describe_gauge!(COMMIT_QUEUE, Unit::Count, "Writes that wait for their commit to end");
    describe_gauge!(DAMAGED_ROWS, Unit::Count, "Damaged rows that were passed over");
    describe_histogram!(COMMIT_SECONDS, Unit::Seconds, "The time of one group commit");
    describe_histogram!(COMMIT_WRITES, Unit::Count, "The writes in one group commit");
    describe_histogram!(TIMER_LATENESS, Unit::Seconds, "From a timer's instant to its firing");
    set_commit_queue(0);
    set_damaged_rows(0);
}

pub(in crate::host) fn count_commit(writes: usize, took: Duration, succeeded: bool) {
    histogram!(COMMIT_WRITES).record(writes as f64);
    histogram!(COMMIT_SECONDS).record(took);
    counter!(if succeeded { COMMITS } else { COMMIT_FAILURES }).increment(1);
}

pub(in crate::host) fn count_read_failure() {
    counter!(READ_FAILURES).increment(1);
}

pub(in crate::host) fn count_mailbox_wait() {
    counter!(MAILBOX_WAITS).increment(1);
}

pub(in crate::host) fn count_parked_message() {
    counter!(MESSAGES_PARKED).increment(1);
}

pub(in crate::host) fn record_timer_lateness(lateness: Duration) {
    histogram!(TIMER_LATENESS).record(lateness);
}

/// Only a literal name makes no key at run time, and this is called for each write.
pub(in crate::host) fn set_commit_queue(writes: usize) {
    gauge!("redrive_commit_queue").set(writes as f64);
}

pub(in crate::host) fn set_damaged_rows(count: usize) {
    gauge!(DAMAGED_ROWS).set(count as f64);
}

pub(in crate::host) fn register_cluster() {
    describe_counter!(FORWARDED_CALLS, Unit::Count, "Calls that were sent to another node");
    describe_counter!(SHARD_MOVES, Unit::Count, "Shards that this node has taken");
    describe_gauge!(NODES, Unit::Count, "Nodes of the cluster, without its clients");
    describe_gauge!(BUILDS, Unit::Count, "Different builds among those nodes");
    describe_gauge!(SHARDS, Unit::Count, "Shards that this node owns");
    describe_gauge!(LEASE_SECONDS, Unit::Seconds, "What is left of this node's lease");
    counter!(FORWARDED_CALLS).increment(0);
    count_shards_taken(0);
}

pub(in crate::host) fn count_forwarded_call() {
    counter!(FORWARDED_CALLS).increment(1);
}

pub(in crate::host) fn count_shards_taken(count: usize) {
    counter!(SHARD_MOVES).increment(count as u64);
}

pub(in crate::host) fn set_cluster(census: &Census, member: Epoch) {
    let runners = census.roster.members.values().filter(|member| member.phase != NodePhase::Client);
    gauge!(NODES).set(runners.clone().count() as f64);
    gauge!(BUILDS).set(BTreeSet::from_iter(runners.map(|member| &member.build)).len() as f64);
    gauge!(SHARDS).set(census.roster.shards_of(member).count() as f64);
    gauge!(LEASE_SECONDS).set(census.leases.get(&member).copied().unwrap_or_default());
}
