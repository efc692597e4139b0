//! Finding runs by their terms, and listing the newest first.

use redrive::admin::{Action, Filter, Repair};

use crate::support::*;

fn adding<const TYPE: usize>(plan: &mut Plan<Flow<TYPE>>) {
    plan.on_signal(ADD, |data, n| data.n += n);
    plan.wait("go", GO).within(HOUR * 24);
    plan.work("ship");
}

async fn start_all<const TYPE: usize>(app: &App<TYPE>, runs: impl IntoIterator<Item = (impl ToString, i64)>) {
    for (id, n) in runs {
        app.engine.saga::<Flow<TYPE>>(id.to_string()).start(Data::of(n)).await.unwrap();
    }
}

async fn found(app: &App<INDEXED>, index: &str, term: impl std::fmt::Display) -> Vec<String> {
    let runs = app.engine.find::<Flow<INDEXED>>(index, term, None, 1000).await.unwrap();
    runs.iter().map(|run| run.address().id().to_owned()).collect()
}

async fn listed<const TYPE: usize>(app: &App<TYPE>, filter: Filter) -> Vec<String> {
    let (admin, mut ids, mut after) = (app.engine.admin(), Vec::new(), None);
    while let Some(run) = admin.runs(&filter, after.as_ref(), 1).await.unwrap().pop() {
        ids.push(run.address.id().to_owned());
        after = Some(run.address);
    }
    ids
}

#[tokio::test(start_paused = true)]
async fn terms_follow_the_data_from_the_start_until_the_run_is_forgotten() {
    let app = App::<INDEXED>::new(adding).await;
    app.run.start(Data::of(1)).await.unwrap();
    assert_eq!(found(&app, "n", 1).await, ["run"]);
    app.signal(ADD, 1).await;
    assert_eq!([found(&app, "n", 1).await.len(), found(&app, "n", 2).await.len()], [0, 1]);
    app.repair(Repair::patch(r#"{"n": 3}"#)).await;
    assert_eq!([found(&app, "n", 2).await.len(), found(&app, "n", 3).await.len()], [0, 1]);
    app.signal(GO, 0).await;
    app.completed().await;
    assert_eq!(found(&app, "note", "ship").await, ["run"]);
    app.repair(Repair::rewind_to("go")).await;
    assert_eq!(found(&app, "note", "ship").await, [""; 0]);
    app.assert_sound().await;

    app.run.cancel().await.unwrap();
    app.compensated().await;
    app.order(Action::Forget).await.unwrap();
    assert_eq!(found(&app, "n", 3).await, [""; 0]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_restart_drops_the_terms_of_the_round_before() {
    let app = App::<INDEXED>::new(|plan| {
        plan.wait("go", GO).keep(|data, n| data.n = n);
        plan.restart_if("again", |_| true);
    })
    .await;
    app.start(1).await;
    app.signal(GO, 2).await;
    app.signal(GO, 3).await;
    app.settle().await;
    assert_eq!(
        [found(&app, "n", 1).await, found(&app, "n", 2).await, found(&app, "n", 3).await].concat(),
        ["run"]
    );
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_look_up_comes_in_pages_and_a_term_is_never_a_prefix() {
    let app = App::<INDEXED>::new(adding).await;
    start_all(&app, [("a", 4), ("b", 42), ("c", 4), ("d", 4)]).await;
    let page = app.engine.find::<Flow<INDEXED>>("n", 4, Some("a"), 1).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().map(|run| run.address().id())), ["c"]);
    assert_eq!(found(&app, "n", 4).await, ["a", "c", "d"]);
    let unknown = app.engine.find::<Flow<INDEXED>>("m", 4, None, 1).await.unwrap_err();
    assert_says(unknown, &["\"m\"", "SagaOptions::index"]);
}

#[tokio::test(start_paused = true)]
async fn terms_narrow_every_listing_that_takes_a_filter() {
    let app = App::<INDEXED>::new(adding).await;
    start_all(&app, [("a", 1), ("b", 2), ("c", 1)]).await;
    app.engine.saga::<Flow<INDEXED>>("c").signal(GO, 0).await.unwrap();
    app.settle().await;
    let (admin, ones) = (app.engine.admin(), Filter::default().having("n", 1));
    assert_eq!(listed(&app, ones.clone()).await, ["a", "c"]);
    assert_eq!(listed(&app, ones.clone().having("note", "ship")).await, ["c"]);
    assert_eq!(listed(&app, ones.clone().status(Status::Waiting)).await, ["a"]);
    assert_eq!(admin.count_runs(&ones).await.unwrap().values().sum::<u64>(), 2);
    assert_eq!(admin.timers(&ones, None, 10).await.unwrap()[0].owner.id(), "a");
    assert_eq!(admin.count_timers(&ones).await.unwrap(), 1);
    let misspelt = Filter::default().having("m", 1);
    assert!(admin.count_timers(&misspelt).await.is_err() && admin.count_messages(&misspelt).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_index_that_a_deploy_adds_is_built_in_the_background_and_never_answers_in_part() {
    let app = app(adding).await;
    start_all(&app, (0..700).map(|number| (format!("run-{number:03}"), number % 2))).await;
    app.engine.saga::<Flow>("run-699").signal(GO, 0).await.unwrap();
    app.settle().await;
    app.rig.kill(&app.engine).await;
    let builder = Engine::builder().saga(Flow::<INDEXED>::new(&app.world, adding));
    let building = app.rig.open_unsettled(builder).await.unwrap();
    let hold = app.rig.store().hold_next_commit();
    hold.reached(1).await;
    let early = building.find::<Flow<INDEXED>>("n", 1, None, 1).await.unwrap_err();
    assert_says(early, &["still being built"]);
    app.rig.kill(&building).await;
    hold.release();
    let app = app.deploy_as::<INDEXED>(adding).await;
    app.pass(MINUTE).await;
    assert_eq!(found(&app, "n", 1).await.len(), 350);
    assert_eq!(found(&app, "note", "ship").await, ["run-699"]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_index_is_right_after_a_build_without_it_has_changed_the_data() {
    let app = App::<INDEXED>::new(adding).await;
    app.start(1).await;
    let app = app.deploy_as::<PLAIN>(adding).await;
    app.signal(ADD, 1).await;
    let app = app.deploy_as::<INDEXED>(adding).await;
    app.pass(MINUTE).await;
    assert_eq!([found(&app, "n", 1).await.len(), found(&app, "n", 2).await.len()], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_index_that_panics_stops_no_run_and_is_listed() {
    let app = App::<INDEXED>::new(adding).await;
    app.start(i64::MIN).await;
    assert_says(app.problems().await.concat(), &["a search may miss it", "n is too low"]);
    app.signal(ADD, 1).await;
    assert_eq!((app.problems().await.len(), found(&app, "n", i64::MAX).await.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_listing_can_go_newest_first() {
    let app = App::<INDEXED>::new(adding).await;
    for run in [("b", 1), ("c", 2), ("a", 1), ("d", 1)] {
        start_all(&app, [run]).await;
        app.pass(SECOND).await;
    }
    assert_eq!(listed(&app, Filter::default().newest_first()).await, ["d", "a", "c", "b"]);
    assert_eq!(listed(&app, Filter::default().newest_first().having("n", 1)).await, ["d", "a", "b"]);
}
