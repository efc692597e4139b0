//! Steps that call the engine while it is the engine that is at fault.

use redrive::admin::Filter;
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
