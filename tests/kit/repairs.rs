//! Repairing a run under test, and checking that a required node would reach every run.

use redrive::admin::{Repair, RepairStatus};
use redrive::{Builder, Engine, Error, Outcome, Plan, Saga, SagaOptions, Signal, StepError};
use redrive_testkit::{CrashTest, DeployCheck, Rig, SagaTest};

const PACKED: Signal<()> = Signal::new("packed");

const FIRST: u8 = 0;
// The later builds have the required step `screen`.
const REQUIRES: u8 = 1;
const MIGRATES: u8 = 2;
/// It migrates at a deploy, and has retired `charge`, which a run cannot leave behind once it has done it.
const RETIRES: u8 = 3;

struct Order<const BUILD: u8>;

impl<const BUILD: u8> Saga for Order<BUILD> {
    const NAME: &str = "order";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        if BUILD != FIRST {
            plan.required(|plan| _ = plan.step("screen", async |_, _, _| Ok(())));
        }
        let charge = |plan: &mut Plan<Self>| {
            plan.step(
                "charge",
                async |_, _, cents| if *cents == 0 { Err(StepError::reject("no price")) } else { Ok(()) },
            )
            .undo(async |_, _, _, _| Ok(()));
        };
        if BUILD == RETIRES {
            plan.retired(charge)
        } else {
            charge(plan)
        }
        plan.wait("packing", PACKED);
        plan.step("ship", async |_, _, _| Ok(()));
    }

    fn options() -> SagaOptions<Self> {
        if BUILD >= MIGRATES { SagaOptions::default().migrate_at_deploy() } else { SagaOptions::default() }
    }
}

fn build<const BUILD: u8>() -> Builder {
    Engine::builder().saga(Order::<BUILD>)
}

#[tokio::test(start_paused = true)]
async fn a_run_under_test_is_rewound_amended_and_migrated() -> Result<(), Error> {
    let mut test = SagaTest::<Order<FIRST>>::open(build::<FIRST>()).await?;
    test.start(0).await?;
    assert!(matches!(test.outcome().await?, Outcome::Compensated(_)));
    let rewound = test.repair(Repair::rewind().and_amend::<Order<FIRST>>(|cents| *cents = 5)).await?;
    assert_eq!(rewound.changes, ["/: 0 -> 5"]);
    assert_eq!(test.route().await?, ["charge", "charge", "packing"]);

    test.restart(build::<REQUIRES>()).await?;
    assert_eq!(test.repair(Repair::migrate()).await?.takes, ["screen"]);
    assert_eq!(test.repair(Repair::migrate()).await?.status, RepairStatus::Needless);
    test.signal(PACKED, ()).await?;
    assert_eq!(test.route().await?[3..], ["screen", "ship"]);
    assert_eq!(test.outcome().await?, Outcome::Completed(5));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_crash_driver_takes_a_repair_with_a_key_through_every_commit() {
    let scenario = async |engine: &Engine, _: &()| {
        let run = engine.saga::<Order<FIRST>>("order-17");
        run.start(5).await?;
        let double = Repair::amend::<Order<FIRST>>(|cents| *cents *= 2).once("double");
        engine.admin().repair(run.address(), &double).await?;
        run.signal_once("packed", PACKED, ()).await?;
        assert_eq!(run.outcome().await?, Outcome::Completed(10));
        Ok(())
    };
    CrashTest::new(|| (), |()| build::<FIRST>()).run(scenario).await;
}

async fn misfits<const BUILD: u8>(engine: &Engine) -> Result<Vec<String>, Error> {
    let misfits = DeployCheck::new(build::<BUILD>()).run(&engine.admin()).await?;
    Ok(misfits.iter().map(|misfit| format!("{}: {}", misfit.address.id(), misfit.problem)).collect())
}

#[tokio::test(start_paused = true)]
async fn a_deploy_check_lists_the_live_runs_that_would_miss_a_required_node() -> Result<(), Error> {
    let rig = Rig::default();
    let engine = rig.open(build::<FIRST>()).await?;
    for (id, cents) in [("live", 5), ("declined", 0), ("shipped", 5)] {
        engine.saga::<Order<FIRST>>(id).start(cents).await?;
    }
    engine.saga::<Order<FIRST>>("shipped").signal(PACKED, ()).await?;
    rig.clock().settle().await;

    let misses = "live: it would miss the required node \"screen\", since";
    let advice = "it follows an older plan; migrate it, or use `migrate_at_deploy`";
    assert_eq!(misfits::<REQUIRES>(&engine).await?, [format!("{misses} {advice}")]);
    assert_eq!(misfits::<MIGRATES>(&engine).await?, [""; 0]);
    let unmovable = misfits::<RETIRES>(&engine).await?;
    assert!(
        matches!(&unmovable[..], [one] if one.starts_with(misses) && one.contains("\"charge\"")),
        "{unmovable:?}"
    );

    rig.kill(&engine).await;
    let engine = rig.open(build::<REQUIRES>()).await?;
    assert_eq!(misfits::<REQUIRES>(&engine).await?.len(), 1);
    engine.admin().repair(engine.saga::<Order<REQUIRES>>("live").address(), &Repair::migrate()).await?;
    assert_eq!(misfits::<REQUIRES>(&engine).await?, [""; 0]);
    Ok(())
}
