//! Starting, following and reaching runs.

use redrive::{Saga, Started, StepContext, StepError};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn of_many_starts_of_one_id_one_creates_the_run_and_another_input_conflicts() {
    let mut app = app(four_steps).await;
    let hold = app.world.hold("s2");
    let mut starts = tokio::task::JoinSet::new();
    for run in vec![app.run.clone(); 50] {
        starts.spawn(async move { (run.start(Data::of(100)).await.unwrap(), completed(&run).await.n) });
    }
    hold.reached(1).await;
    assert!(matches!(app.run.start(Data::of(999)).await, Err(Error::Conflict { .. })));
    hold.release();
    let results = starts.join_all().await;
    let count = |started| results.iter().filter(|result| **result == (started, 100)).count();
    assert_eq!((count(Started::Created), count(Started::Existing)), (1, 49));

    app.reopen().await;
    assert_eq!(app.run.start(Data::of(100)).await.unwrap(), Started::Existing);
    assert!(matches!(app.run.start(Data::of(999)).await, Err(Error::Conflict { .. })));
    assert_eq!(app.completed().await.n, 100);
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "s4"]);
}

#[derive(Serialize, Deserialize)]
struct Email(String);

impl PartialEq for Email {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

/// Pays into the account of its input, through the engine that runs it.
struct Welcome(Engine);

impl Welcome {
    async fn gift(&self, cx: &StepContext, email: &Email) -> Result<i64, StepError> {
        self.0.entity::<Account>(&email.0).ask_once(cx.key(), 10).await?.map_err(StepError::reject)
    }
}

impl Saga for Welcome {
    const NAME: &str = "welcome";
    type Input = Email;
    type Data = Email;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("gift", Self::gift);
    }
}

fn welcoming() -> Builder {
    let builder = Engine::builder();
    let handle = builder.handle();
    builder.saga(Welcome(handle)).entity(Account)
}

#[tokio::test(start_paused = true)]
async fn inputs_are_compared_as_values() {
    let engine = Rig::default().open(welcoming()).await.unwrap();
    let run = engine.saga::<Welcome>("run");
    run.start(Email("ada".into())).await.unwrap();
    assert_eq!(run.start(Email("ADA".into())).await.unwrap(), Started::Existing);
}

#[tokio::test(start_paused = true)]
async fn the_builders_handle_waits_for_open_and_does_not_keep_the_engine_alive() {
    let (rig, builder) = (Rig::default(), welcoming());
    let handle = builder.handle();
    let run = handle.saga::<Welcome>("run");
    let early = tokio::spawn(async move { run.start(Email("ada".into())).await });
    rig.clock().advance(MINUTE).await;
    assert!(!early.is_finished());
    let engine = rig.open(builder).await.unwrap();
    assert_eq!(early.await.unwrap().unwrap(), Started::Created);
    assert_eq!(Account::balance(&engine, "ada").await.unwrap(), 10);
    drop(engine);
    rig.clock().settle().await;
    assert!(matches!(Account::balance(&handle, "ada").await, Err(Error::ShuttingDown)));
}

#[tokio::test(start_paused = true)]
async fn calls_say_whether_a_run_is_unknown_finished_or_of_no_registered_type() {
    let app = app(four_steps).await;
    assert!(matches!(app.run.signal(GO, 1).await, Err(Error::NotFound { .. })));
    assert!(matches!(app.run.cancel().await, Err(Error::NotFound { .. })));
    assert!(matches!(app.run.outcome().await, Err(Error::NotFound { .. })));
    assert!(matches!(app.run.watch().await, Err(Error::NotFound { .. })));
    app.start(0).await;
    assert!(matches!(app.run.signal(GO, 1).await, Err(Error::Finished { .. })));
    assert!(matches!(app.run.cancel().await, Err(Error::Finished { .. })));
    let stranger = app.engine.saga::<Flow<HURRIED>>("run");
    assert!(matches!(stranger.start(Data::of(0)).await, Err(Error::NotRegistered { .. })));
    assert!(matches!(app.engine.saga::<Flow>("").start(Data::of(0)).await, Err(Error::Invalid { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_watch_shows_each_change_and_ends_with_the_run() {
    let app = app(|plan| {
        plan.work("s1");
        plan.sleep("nap", HOUR);
        plan.work("s2");
    })
    .await;
    app.world.always("s1", Answer::Take(SECOND));
    app.world.always("s2", Answer::Take(SECOND));
    app.start(0).await;
    let (mut watch, mut unread) = (app.run.watch().await.unwrap(), app.run.watch().await.unwrap());
    let mut seen = Vec::new();
    while let Some(view) = watch.next().await.transpose().unwrap() {
        seen.push(format!("{} {:?} {}", view.status, view.position, view.data.notes.len()));
    }
    assert_eq!(
        seen,
        [r#"running ["s1"] 0"#, r#"waiting ["nap"] 1"#, r#"running ["s2"] 1"#, "completed [] 2"]
    );

    // A reader that fell behind skips to the latest.
    assert_eq!(unread.next().await.unwrap().unwrap().status, Status::Running);
    assert_eq!(unread.next().await.unwrap().unwrap().status, Status::Completed);
    assert!(unread.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn an_outcome_reaches_its_caller_though_the_commit_that_held_it_reported_an_error() {
    let app = app(|plan| plan.sleep("nap", HOUR)).await;
    app.start(3).await;
    app.rig.store().next_commits(1, redrive_testkit::Fault::io_after_landing());
    assert_eq!(app.completed().await.n, 3);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stops_waiting_does_not_cancel_the_run() {
    let app = app(|plan| plan.sleep("nap", HOUR)).await;
    app.start(3).await;
    assert!(tokio::time::timeout(MINUTE, app.run.outcome()).await.is_err());
    assert_eq!(app.completed().await.n, 3);
}
