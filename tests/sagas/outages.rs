//! Steps that call the engine while it is the engine that is at fault.

use redrive::admin::Filter;
use redrive::{StepError, to};
use redrive_testkit::Fault;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_step_that_calls_a_type_which_the_build_lacks_asks_for_attention_and_is_never_undone() {
    let mut app = app(four_steps).await;
    let build = |world: &World, builder: Builder| {
        let handle = builder.handle();
        builder.saga(Flow::<PLAIN>::new(world, move |plan| {
            let handle = handle.clone();
            plan.work("s1");
            plan.step("look", async move |_, _, _| Ok(Account::balance(&handle, "ada").await?))
                .retry(Retry::default().attempts(2));
        }))
    };
    app.reopen_with(build(&app.world, Engine::builder())).await;
    app.start(0).await;
    app.pass(HOUR).await;
    let listed = app.engine.admin().runs(&Filter::default().needing_attention(), None, 9).await.unwrap();
    assert_says(listed[0].problem.as_ref().unwrap(), &["\"look\"", "is not registered"]);
    let attempts = app.engine.admin().run(app.run.address()).await.unwrap().plan[1].attempts;
    assert!(attempts < 70, "{attempts} attempts in an hour");

    app.reopen_with(build(&app.world, Engine::builder().entity(Account))).await;
    app.completed().await;
    assert_eq!(app.world.actions(), ["s1"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_calls_its_own_run_gets_through_a_failed_commit() {
    let (mut app, builder) = (app(four_steps).await, Engine::builder());
    let own = builder.handle().saga::<Flow>("run");
    let flow = Flow::<PLAIN>::new(&app.world, move |plan| {
        let own = own.clone();
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.step("report", async move |_, _, _| {
            tokio::time::sleep(SECOND).await;
            Ok(own.signal_once("progress", ADD, 1).await?)
        });
    });
    app.reopen_with(builder.saga(flow)).await;
    app.start(0).await;
    app.rig.store().next_commits(1, Fault::io());
    assert!(app.run.signal(ADD, 100).await.is_err());
    app.pass(MINUTE).await;
    assert_eq!(app.completed().await.n, 1);
}

/// What `#[error(transparent)]` makes.
#[derive(Debug)]
struct Transparent(Error);

impl std::fmt::Display for Transparent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Transparent {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_recognised_through_any_wrapper_that_forwards_its_source() {
    let wrappers: [fn(Error) -> StepError; 5] = [
        |error| anyhow::Error::from(error).into(),
        |error| anyhow::Error::from(error).context("looking").into(),
        |error| Transparent(error).into(),
        |error| anyhow::Error::from(Transparent(error)).into(),
        |error| std::io::Error::other(error).into(),
    ];
    let mut app = app(four_steps).await;
    app.reopen_with(Engine::builder()).await;
    let unregistered = Account::balance(&app.engine, "ada").await.unwrap_err();
    let unknown = app.engine.admin().run(app.run.address()).await.unwrap_err();
    app.rig.store().next_commits(1, Fault::io());
    let failed_write = app.engine.timers().set("t", HOUR, to::saga::<Flow>("run").signal(GO, 1)).await;
    let outages = [unregistered, Error::ShuttingDown, Error::Standby, failed_write.unwrap_err()];
    let errors = outages.into_iter().map(|error| (error, Status::Running));
    for (error, status) in errors.chain([(unknown, Status::Compensated)]) {
        for (index, wrap) in wrappers.into_iter().enumerate() {
            let returned = error.clone();
            let app = App::<PLAIN>::new(move |plan| {
                let returned = returned.clone();
                plan.step("look", async move |_, _, _| Err::<(), _>(wrap(returned)))
                    .retry(Retry::default().attempts(2));
            })
            .await;
            app.start(0).await;
            app.pass(MINUTE).await;
            assert_eq!(app.status().await, status, "wrapper {index} around: {error}");
            assert!(wrap(error.clone()).to_string().ends_with(&error.to_string()));
        }
    }
}
