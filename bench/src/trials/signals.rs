//! What signals that nobody has claimed cost in memory.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use redrive::admin::Filter;
use redrive::{Engine, Plan, Saga, Signal};

use super::{IN_FLIGHT, hundred_bytes, load, random_id, small_cache};
use crate::figures::Figures;

const PAID: Signal<String> = Signal::new("paid");

struct Invoice;

impl Saga for Invoice {
    const NAME: &str = "invoice";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.wait("paid", PAID).key(String::clone);
    }
}

/// Sends `count` signals, each to a key of its own.
pub async fn unclaimed(path: &Path, count: u64) -> Result<Figures> {
    let engine = Engine::builder().saga(Invoice).file_options(small_cache()).open(path).await?;
    let caller = engine.clone();
    let figures = load(count, IN_FLIGHT, move |number| {
        let key = caller.keyed(random_id());
        async move { Ok(key.signal(PAID, hundred_bytes(number)).await?) }
    });
    let figures = figures.await?;
    let (admin, mut kept, mut last) = (engine.admin(), 0, None);
    loop {
        let mut keys = admin.keys(&Filter::default(), last.as_ref(), 1000).await?;
        kept += keys.iter().map(|key| key.unclaimed as u64).sum::<u64>();
        let Some(key) = keys.pop() else { break };
        last = Some(key.address);
    }
    ensure!(kept == count, "only {kept} signals were kept");
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}
