//! The nodes of a cluster.

use redrive::{NodeInfo, NodePhase};

use super::{Cell, Tabular, Tone};
use crate::json::Object;

fn state(node: &NodeInfo) -> (&'static str, Tone) {
    match node.phase {
        _ if node.lease_left.is_zero() => ("lease ended", Tone::Bad),
        NodePhase::Joining => ("joining", Tone::Warning),
        NodePhase::Leaving => ("leaving", Tone::Warning),
        NodePhase::Client => ("client", Tone::Quiet),
        _ => ("serving", Tone::Good),
    }
}

impl Tabular for NodeInfo {
    const COLUMNS: &[&str] = &["Node", "Name", "Build", "State", "Shards", "Lease left"];

    fn cells(&self) -> Vec<Cell> {
        let (state, tone) = state(self);
        vec![
            Cell::new(self.id),
            Cell::new(&self.name),
            Cell::new(&self.build),
            Cell::state(state, tone),
            Cell::new(self.shards.len()),
            Cell::new(format!("{:.1}s", self.lease_left.as_secs_f64())),
        ]
    }

    fn json(&self) -> Object {
        Object::default()
            .with("id", self.id)
            .with("name", &self.name)
            .with("build", &self.build)
            .with("state", state(self).0)
            .with("shards", &self.shards)
            .with("lease_left_seconds", self.lease_left.as_secs_f64())
    }
}
