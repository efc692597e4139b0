//! Nodes whose builds differ, as in a rolling deploy or a rollback.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use redrive::{
    Address, Context, Effect, Engine, Entity, Error, Family, NodeOptions, Outcome, Plan, Retry, Saga,
    SagaOptions, Status, StepContext, StepError,
};
use serde::{Deserialize, Serialize};

use crate::common::{MINUTE, SECOND};
use crate::{Node, Site, moving_id};

type Log = Arc<Mutex<Vec<&'static str>>>;

/// Its last step has its build's name.
struct Route<const IS_INDEXED: bool>(&'static str, Log);

impl<const IS_INDEXED: bool> Saga for Route<IS_INDEXED> {
    const NAME: &str = "route";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("slow", async |saga: &Self, _: &StepContext, _: &()| {
            saga.1.lock().unwrap().push("slow");
            tokio::time::sleep(20 * SECOND).await;
            Ok::<_, StepError>(())
        })
        .retry(Retry::default().attempts(1));
        plan.step(self.0, async |saga: &Self, _: &StepContext, _: &()| {
            saga.1.lock().unwrap().push(saga.0);
            Ok::<_, StepError>(())
        });
    }

    fn options() -> SagaOptions<Self> {
        if IS_INDEXED { SagaOptions::default().index("all", |_| ["yes"]) } else { SagaOptions::default() }
    }
}

async fn join(site: &Site, name: &str, build: &'static str, log: &Log) -> Node {
    site.join_as(
        name,
        NodeOptions::default().build(build),
        Engine::builder().saga(Route::<false>(build, log.clone())),
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn a_run_that_moves_to_a_build_without_its_code_waits_says_why_and_goes_on() {
    let (site, log) = (Site::default(), Log::default());
    let new = join(&site, "new", "v2", &log).await;
    let run = new.saga::<Route<false>>(moving_id(|id| Address::new(Family::Saga, "route", id)));
    run.start(()).await.unwrap();
    let old = join(&site, "old", "v1", &log).await;
    let mut outcome = tokio::spawn({
        let run = run.clone();
        async move { run.outcome().await }
    });
    site.clock.advance(MINUTE).await;
    let view = run.view().await.unwrap();
    assert!(matches!(&view.outcome, Some(Outcome::Blocked(why)) if why.contains("v2")), "{view:?}");
    assert!((&mut outcome).now_or_never().is_none());

    old.shutdown(MINUTE).await.unwrap();
    assert_eq!(outcome.await.unwrap().unwrap(), Outcome::Completed(()));
    assert_eq!(*log.lock().unwrap(), ["slow", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn builds_that_join_at_once_give_their_plans_different_numbers_and_a_rollback_ends_the_wait() {
    let (site, log) = (Site::default(), Log::default());
    let (one, other) = tokio::join!(join(&site, "one", "v1", &log), join(&site, "other", "v2", &log));
    let run_on =
        |node: &Node| one.saga::<Route<false>>(node.own_id(|id| Address::new(Family::Saga, "route", id)));
    let (kept, stranded) = (run_on(&one), run_on(&other));
    tokio::try_join!(kept.start(()), stranded.start(())).unwrap();
    for (run, step) in [(&kept, "v1"), (&stranded, "v2")] {
        assert_eq!(one.admin().run(run.address()).await.unwrap().plan.last().unwrap().name, step);
    }
    other.shutdown(SECOND).await.unwrap();
    assert_eq!(kept.outcome().await.unwrap(), Outcome::Completed(()));
    assert!(matches!(stranded.outcome().await.unwrap(), Outcome::Blocked(_)));
    assert_eq!(stranded.view().await.unwrap().status, Status::Blocked);
}

#[tokio::test(start_paused = true)]
async fn a_new_index_is_built_once_every_node_keeps_it() {
    let (site, log) = (Site::default(), Log::default());
    let old = join(&site, "old", "v1", &log).await;
    let indexed = Engine::builder().saga(Route::<true>("v1", log.clone()));
    let new = site.join_as("new", NodeOptions::default().build("v2"), indexed).await;
    for id in 0..20 {
        new.saga::<Route<true>>(id.to_string()).start(()).await.unwrap();
    }
    site.clock.advance(MINUTE).await;
    assert!(new.find::<Route<true>>("all", "yes", None, 100).await.is_err());
    old.shutdown(MINUTE).await.unwrap();
    site.clock.advance(SECOND).await;
    assert_eq!(new.find::<Route<true>>("all", "yes", None, 100).await.unwrap().len(), 20);
}

#[derive(Serialize, Deserialize)]
enum OldCommand {
    Add,
}

#[derive(Serialize, Deserialize)]
enum NewCommand {
    Add,
    Double,
}

struct Counter<C>(std::marker::PhantomData<C>);

impl<C: redrive::Storable> Entity for Counter<C> {
    const NAME: &str = "counter";
    type Command = C;
    type Event = ();
    type State = u32;
    type Reply = u32;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u32, _: C) -> Effect<Self> {
        cx.persist(()).reply_with(|count| *count)
    }

    fn apply(count: &mut u32, (): &()) {
        *count += 1;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_its_owners_build_cannot_take_waits_for_one_that_can() {
    let (site, log) = (Site::default(), Log::default());
    let older = Engine::builder().entity(Counter::<OldCommand>(Default::default()));
    let old = site.join_as("old", NodeOptions::default().build("v1"), older).await;
    let newer =
        Engine::builder().entity(Counter::<NewCommand>(Default::default())).saga(Route::<false>("v2", log));
    let new = site.join_as("new", NodeOptions::default().build("v2"), newer).await;
    let counter =
        new.entity::<Counter<NewCommand>>(old.own_id(|id| Address::new(Family::Entity, "counter", id)));
    let run = new.saga::<Route<false>>(old.own_id(|id| Address::new(Family::Saga, "route", id)));
    assert_eq!(counter.ask(NewCommand::Add).await.unwrap(), Ok(1));

    let deploy = async {
        site.clock.advance(10 * MINUTE).await;
        old.shutdown(MINUTE).await
    };
    let (doubled, ..) = tokio::try_join!(counter.ask(NewCommand::Double), run.start(()), deploy).unwrap();
    assert_eq!((doubled, run.outcome().await.unwrap()), (Ok(2), Outcome::Completed(())));
}

#[tokio::test(start_paused = true)]
async fn among_equal_builds_a_call_for_code_that_none_has_fails_at_once() {
    let site = Site::default();
    let _node = site.join("node", Engine::builder()).await;
    let client =
        site.join_as("client", NodeOptions::default().build("web").client(true), Engine::builder()).await;
    assert!(matches!(client.saga::<Route<false>>("a").start(()).await, Err(Error::NotRegistered { .. })));
    let asked = client.entity::<Counter<OldCommand>>("a").ask(OldCommand::Add).await;
    assert!(matches!(asked, Err(Error::NotRegistered { .. })));
}

/// Each command is its own event.
struct Echo<C>(std::marker::PhantomData<C>);

impl<C: redrive::Storable> Entity for Echo<C> {
    const NAME: &str = "echo";
    type Command = serde_json::Value;
    type Event = C;
    type State = u32;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u32, command: serde_json::Value) -> Effect<Self> {
        cx.persist(serde_json::from_value(command).unwrap()).reply(())
    }

    fn apply(count: &mut u32, _: &C) {
        *count += 1;
    }
}

#[tokio::test(start_paused = true)]
async fn a_tell_waits_for_a_build_that_can_recover_its_entity() {
    let site = Site::default();
    let newer = Engine::builder().entity(Echo::<NewCommand>(Default::default()));
    let new = site.join_as("new", NodeOptions::default().build("v2"), newer).await;
    let echo = new.entity::<Echo<NewCommand>>(moving_id(|id| Address::new(Family::Entity, "echo", id)));
    echo.ask("Double".into()).await.unwrap().unwrap();
    let older = Engine::builder().entity(Echo::<OldCommand>(Default::default()));
    let old = site.join_as("old", NodeOptions::default().build("v1"), older).await;
    let deploy = async {
        site.clock.advance(MINUTE).await;
        old.shutdown(MINUTE).await
    };
    tokio::try_join!(echo.tell("Add".into()), deploy).unwrap();
    assert_eq!(echo.inspect(|count, _| *count).await.unwrap(), 2);
}

/// Its command pipes itself, once.
struct Relay;

impl Entity for Relay {
    const NAME: &str = "relay";
    type Command = bool;
    type Event = ();
    type State = ();
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, (): &(), pipes: bool) -> Effect<Self> {
        let later = tokio::time::sleep(5 * SECOND).map(|()| false);
        if pipes { cx.none().then_pipe(later).reply(()) } else { cx.none().reply(()) }
    }

    fn apply((): &mut (), (): &()) {}
}

#[tokio::test(start_paused = true)]
async fn the_last_node_of_a_build_leaves_without_waiting_for_an_owner_that_has_its_code() {
    let site = Site::default();
    let _old = site.join_as("old", NodeOptions::default().build("v1"), Engine::builder()).await;
    let new = site.join_as("new", NodeOptions::default().build("v2"), Engine::builder().entity(Relay)).await;
    new.entity::<Relay>(new.own_id(|id| Address::new(Family::Entity, "relay", id)))
        .ask(true)
        .await
        .unwrap()
        .unwrap();
    let began = site.clock.now();
    new.shutdown(MINUTE).await.unwrap();
    assert!(site.clock.now().since(began) < 6 * SECOND);
}

/// Its step is declined.
struct Charge(Log);

impl Saga for Charge {
    const NAME: &str = "charge";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("charge", async |saga: &Self, _: &StepContext, _: &()| {
            saga.0.lock().unwrap().push("charge");
            tokio::time::sleep(20 * SECOND).await;
            Err::<(), _>(StepError::reject("declined"))
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_stored_by_an_owner_that_lacks_the_steps_code() {
    let (site, log) = (Site::default(), Log::default());
    let new = site
        .join_as("new", NodeOptions::default().build("v2"), Engine::builder().saga(Charge(log.clone())))
        .await;
    let run = new.saga::<Charge>(moving_id(|id| Address::new(Family::Saga, "charge", id)));
    run.start(()).await.unwrap();
    let old = site.join_as("old", NodeOptions::default().build("v1"), Engine::builder()).await;
    site.clock.advance(MINUTE).await;
    old.shutdown(MINUTE).await.unwrap();
    assert!(matches!(run.outcome().await.unwrap(), Outcome::Compensated(_)));
    assert_eq!(*log.lock().unwrap(), ["charge"]);
}
