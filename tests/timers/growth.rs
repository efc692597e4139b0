//! With retention, rounds of sagas and timers leave nothing behind, on disk or in memory.

use futures::future::try_join_all;
use redrive::store::{Item, dump};
use redrive::{Engine, Error, Plan, Saga, SagaOptions, Signal, to};
use redrive_core::rows::Space;
use redrive_testkit::Rig;

use crate::app::*;
use crate::common::paused_runtime;

const PER_ROUND: usize = 200;
const GO: Signal<()> = Signal::new("go");

struct Errand;

impl Saga for Errand {
    const NAME: &str = "errand";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("leave", async |_, _, _| Ok(()));
        plan.wait("told to go on", GO).within(DAY);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().forget_after(HOUR)
    }
}

async fn round(rig: &Rig, engine: &Engine, round: usize) -> Result<(), Error> {
    let errands = (0..PER_ROUND).map(async |number| {
        let id = format!("{round}-{number}");
        engine.saga::<Errand>(&id).start("x".repeat(1024)).await?;
        engine.timers().set(&id, MINUTE, to::saga::<Errand>(&id).signal(GO, ()).once("key")).await?;
        if number % 2 == 0 {
            engine.timers().cancel(&id).await?;
            engine.saga::<Errand>(&id).signal(GO, ()).await?;
        }
        Ok::<_, Error>(())
    });
    try_join_all(errands).await?;
    rig.clock().advance(HOUR * 2).await;
    Ok(())
}

#[test]
fn twenty_rounds_take_at_most_twice_the_room_of_five() {
    let runtime = paused_runtime();
    let (folder, _context) = (tempfile::tempdir().unwrap(), runtime.enter());
    let path = folder.path().join("errands.redrive");
    let rig = Rig::on_file(&path);
    let engine = runtime.block_on(rig.open(Engine::builder().saga(Errand))).unwrap();
    let stalled = runtime.block_on(async {
        engine.saga::<Errand>("watched").start(String::new()).await.unwrap();
        engine.saga::<Errand>("watched").watch().await.unwrap()
    });

    let (mut memory, mut sizes) = (0, Vec::new());
    for number in 0..20 {
        let play = || runtime.block_on(round(&rig, &engine, number)).unwrap();
        memory += allocation_counter::measure(play).bytes_current;
        sizes.push((path.metadata().unwrap().len(), memory));
    }
    assert!(sizes[19].0 <= 2 * sizes[4].0 && sizes[19].1 <= 2 * sizes[4].1, "file and memory: {sizes:?}");

    let items = runtime.block_on(async {
        futures::TryStreamExt::try_concat(dump(engine.admin().freeze().await.unwrap())).await.unwrap()
    });
    let left = items.into_iter().filter(|item| match item {
        // A type's shape and rollout, and a throttle's limits, are one row each for good.
        Item::Row(row) if row.key[0] == Space::Throttle as u8 => !row.key.ends_with(&[0, 0]),
        Item::Row(row) => ![Space::Shape as u8, Space::Rollout as u8].contains(&row.key[0]),
        Item::Position(_) => false,
        _ => true,
    });
    assert_eq!(left.map(|item| format!("{item:?}")).collect::<Vec<_>>(), [""; 0]);
    drop(stalled);
}
