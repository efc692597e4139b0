//! A fleet of servers from `for_each`, `parallel` and child sagas. One failure undoes it all.
//!
//! ```sh
//! cargo run --example provision
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{Builder, Engine, Outcome, Plan, Saga, StepContext, StepError};
use serde::{Deserialize, Serialize};

/// Stands in for a cloud: what exists, by the key of the request that made it.
#[derive(Clone)]
struct Cloud {
    resources: Arc<Mutex<BTreeMap<String, String>>>,
    quota: usize,
}

impl Cloud {
    fn with_quota(quota: usize) -> Self {
        Self { resources: Arc::default(), quota }
    }

    fn create(&self, cx: &StepContext, what: String) -> Result<(), StepError> {
        let mut resources = self.resources.lock().unwrap();
        if resources.len() >= self.quota && !resources.contains_key(cx.key()) {
            return Err(StepError::reject(format!("no quota is left for {what}")));
        }
        resources.insert(cx.key().to_owned(), what);
        Ok(())
    }

    /// It goes by the step's key, so it also works when the step's outcome is unknown.
    fn destroy(&self, cx: &StepContext) -> Result<(), StepError> {
        self.resources.lock().unwrap().remove(cx.step_key());
        Ok(())
    }

    fn count(&self) -> usize {
        self.resources.lock().unwrap().len()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Fleet {
    size: usize,
}

struct Provision(Cloud);

impl Saga for Provision {
    const NAME: &str = "provision";
    type Input = Fleet;
    type Data = Fleet;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("network", async |saga, cx, _| saga.0.create(cx, format!("the network of {}", cx.id())))
            .undo(async |saga, cx, _, _| saga.0.destroy(cx));
        plan.for_each(
            "servers",
            |fleet| (1..=fleet.size).map(|number| format!("web-{number}")).collect(),
            |plan| _ = plan.child::<Server>("server", String::clone),
        )
        .concurrency(64);
    }
}

struct Server(Cloud);

impl Saga for Server {
    const NAME: &str = "server";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.parallel("parts").branch(|plan| part(plan, "disk")).branch(|plan| part(plan, "address"));
        part(plan, "machine");
    }
}

fn part(plan: &mut Plan<Server>, part: &'static str) {
    plan.step(part, async move |saga, cx, name| saga.0.create(cx, format!("the {part} of {name}")))
        .undo(async |saga, cx, _, _| saga.0.destroy(cx));
}

fn builder(cloud: &Cloud) -> Builder {
    Engine::builder().saga(Provision(cloud.clone())).saga(Server(cloud.clone()))
}

async fn provision(engine: &Engine, id: &str, size: usize) -> Result<Outcome<Fleet>, redrive::Error> {
    let run = engine.saga::<Provision>(id);
    run.start(Fleet { size }).await?;
    run.outcome().await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (folder, cloud) = (tempfile::tempdir()?, Cloud::with_quota(1000));
    let engine = builder(&cloud).open(folder.path().join("provision.redrive")).await?;
    for id in ["blue", "green"] {
        match provision(&engine, id, 200).await? {
            Outcome::Completed(fleet) => println!("{id}: {} servers are up", fleet.size),
            Outcome::Compensated(cause) => println!("{id}: undone, because {cause}"),
            other => anyhow::bail!("{id} needs a person: {other:?}"),
        }
        println!("the cloud holds {} resources", cloud.count());
    }
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive_testkit::CrashTest;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_fleet_is_made_once_wherever_a_crash_falls() {
        let scenario = async |engine: &Engine, cloud: &Cloud| {
            assert_eq!(provision(engine, "blue", 3).await?, Outcome::Completed(Fleet { size: 3 }));
            assert_eq!(cloud.count(), 10);
            Ok(())
        };
        CrashTest::new(|| Cloud::with_quota(10), builder).run(scenario).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_leaves_nothing_behind_wherever_a_crash_falls() {
        let scenario = async |engine: &Engine, cloud: &Cloud| {
            let Outcome::Compensated(cause) = provision(engine, "blue", 3).await? else {
                panic!("not undone")
            };
            assert!(cause.to_string().contains("no quota is left"), "{cause}");
            assert_eq!(cloud.count(), 0);
            Ok(())
        };
        CrashTest::new(|| Cloud::with_quota(9), builder).run(scenario).await;
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
