//! Mistakes in a plan, which `open` reports by the node's name.

use std::time::Duration;

use redrive::{Limit, MemoryStore};

use crate::support::*;

async fn refusal(builder: Builder) -> Error {
    builder.open_store(MemoryStore::new()).await.expect_err("the plan should be refused")
}

/// A binary tree with no bottom.
fn endless(plan: &mut Plan<Flow>) {
    plan.parallel("both").branch(endless).branch(endless);
}

/// `levels` levels, of which the last is a step.
fn nested(plan: &mut Plan<Flow>, levels: usize) {
    match levels {
        1 => plan.line(&["inmost"]),
        _ => _ = plan.when(&levels.to_string(), |_| true, |plan| nested(plan, levels - 1)),
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_may_be_nested_as_deeply_as_the_limit_and_no_deeper() {
    let app = app(|plan| nested(plan, 64)).await;
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["inmost"]);

    let builder = |levels| Engine::builder().saga(Flow::new(&app.world, move |plan| nested(plan, levels)));
    assert_says(
        refusal(builder(65)).await,
        &["at \"inmost\"", "65 or more levels", "limit is 64", "Limit::Nesting"],
    );
    builder(120).limit(Limit::Nesting, 120).open_store(MemoryStore::new()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_mistake_fails_at_open_and_names_its_node() {
    type Mistake = fn(&mut Plan<Flow>);
    let mistakes: &[(&str, Mistake)] = &[
        ("two nodes", |plan| plan.line(&["x", "y", "x"])),
        ("two nodes", |plan| _ = plan.when("x", |_| true, |plan| plan.line(&["x"]))),
        ("two nodes", |plan| _ = plan.choose("x").when("y", |_| true, |plan| plan.line(&["x"]))),
        ("two nodes", |plan| {
            plan.work("x");
            plan.retired(|plan| plan.line(&["x"]));
        }),
        ("nothing in it", |plan| plan.repeat("x", |_| true, |_| {})),
        ("nothing in it", |plan| _ = plan.parallel("x")),
        ("nothing in it", |plan| _ = plan.choose("x")),
        ("nothing in it", |plan| _ = plan.for_each("x", Data::items, |_| {})),
        ("whole run", |plan| _ = plan.parallel("y").branch(|plan| plan.point_of_no_return("x"))),
        ("whole run", |plan| _ = plan.for_each("y", Data::items, |plan| plan.restart_if("x", |_| true))),
        ("concurrency", |plan| _ = plan.for_each("x", Data::items, |plan| plan.line(&["y"])).concurrency(0)),
        ("max_concurrent", |plan| _ = plan.work("x").max_concurrent(0)),
        ("timeout", |plan| _ = plan.work("x").timeout(Duration::ZERO)),
        ("attempts(0)", |plan| _ = plan.work("x").undo_retry(Retry::default().attempts(0))),
        ("backoff", |plan| _ = plan.work("x").retry(Retry::default().backoff(HOUR, SECOND))),
        ("needs a deadline", |plan| _ = plan.wait("x", GO).or_else(|_| {})),
        ("no value", |plan| _ = plan.wait_until("x", |_| true).keep(|_, ()| {})),
        ("wait for ever", |plan| {
            plan.on_signal(GO, Data::note);
            plan.wait("x", GO);
        }),
        ("two `on_signal`s", |plan| {
            plan.work("y");
            (0..2).for_each(|_| plan.on_signal(Signal::<i64>::new("x"), Data::note));
        }),
        ("two types", |plan| {
            plan.wait("y", Signal::<i64>::new("x"));
            plan.wait("z", Signal::<String>::new("x"));
        }),
        ("not registered", |plan| _ = plan.ask::<Account>("x", |_| ("ada".into(), 1))),
        ("not registered", |plan| _ = plan.child::<Child>("x", Data::clone)),
    ];
    for (reason, mistake) in mistakes {
        let error = refusal(Engine::builder().saga(Flow::new(&World::default(), *mistake))).await;
        assert_says(error, &[r#"plan of saga "flow", at "x""#, reason]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_endless_or_panicking_plan_fails_at_open() {
    let open = async |layout: fn(&mut Plan<Flow>)| {
        refusal(Engine::builder().saga(Flow::new(&World::default(), layout))).await
    };
    assert_says(open(|_| {}).await, &["\"flow\"", "no steps"]);
    assert_says(open(|plan| plan.line(&[" "])).await, &["cannot be empty"]);
    assert_says(open(endless).await, &["\"flow\"", "Limit::Nesting"]);
    assert_says(open(|_| panic!("no settings")).await, &["\"flow\"", "no settings"]);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_could_not_be_undone_is_refused() {
    let world = World::default();
    let parent = Flow::<PLAIN>::new(&world, |plan| _ = plan.child::<Child>("kid", Data::clone));
    let child = Child::new(&world, |plan| plan.point_of_no_return("paid"));
    assert_says(refusal(Engine::builder().saga(parent).saga(child)).await, &["\"kid\"", "\"paid\""]);
}

#[tokio::test(start_paused = true)]
async fn two_sagas_cannot_share_a_name() {
    let flow = Flow::new(&World::default(), four_steps);
    assert_says(refusal(Engine::builder().saga(flow.clone()).saga(flow)).await, &["flow", "twice"]);
}
