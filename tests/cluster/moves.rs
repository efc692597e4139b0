//! What is going on at an address when its shard moves.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{
    Address, Builder, Context, Effect, Engine, Entity, Family, Outcome, Plan, Saga, StepContext, StepError,
    Stop,
};
use redrive_testkit::Hold;
use tokio::time::sleep;

use crate::common::{HOUR, MINUTE, SECOND};
use crate::{Site, moving_id};

/// Each line says which node began or ended which attempt.
type Log = Arc<Mutex<Vec<String>>>;

struct Long {
    node: &'static str,
    log: Log,
}

impl Long {
    async fn work(&self, cx: &StepContext, seconds: &u64) -> Result<u64, StepError> {
        let note = |what: String| self.log.lock().unwrap().push(format!("{} {what}", self.node));
        note(format!("began attempt {} from {:?}", cx.attempt(), cx.last_heartbeat::<u64>()?));
        for second in 1..=*seconds {
            sleep(SECOND).await;
            cx.checkpoint(&second).await?;
            if let Some(stop) = cx.stop_reason().filter(|stop| *stop != Stop::Shutdown) {
                note(format!("stopped, since {stop}"));
                return Err(stop.into());
            }
        }
        note("ended".to_owned());
        Ok(seconds + 100)
    }
}

impl Saga for Long {
    const NAME: &str = "long";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("work", Self::work).keep(|data, output| *data = output);
    }
}

struct Scene {
    site: Site,
    log: Log,
    id: String,
}

impl Scene {
    fn new() -> Self {
        let id = moving_id(|id| Address::new(Family::Saga, Long::NAME, id));
        Self { site: Site::default(), log: Log::default(), id }
    }

    async fn join(&self, node: &'static str) -> crate::Node {
        self.site.join(node, Engine::builder().saga(Long { node, log: self.log.clone() })).await
    }

    fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    /// Two nodes, of which the second owns a run whose step the first is running.
    async fn moved(&self, seconds: u64) -> (crate::Node, crate::Node) {
        let first = self.join("first").await;
        first.saga::<Long>(&self.id).start(seconds).await.unwrap();
        let second = self.join("second").await;
        assert!(second.owns(second.saga::<Long>(&self.id).address()));
        (first, second)
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_ends_where_it_is_and_its_heartbeats_and_result_follow_its_run() {
    let scene = Scene::new();
    let (_first, second) = scene.moved(60).await;
    let run = second.saga::<Long>(&scene.id);
    scene.site.clock.advance(30 * SECOND).await;
    assert!(run.view().await.unwrap().heartbeats[0].value.decode::<u64>().unwrap() >= 30);
    assert_eq!(run.outcome().await.unwrap(), Outcome::Completed(160));
    assert_eq!(scene.log(), ["first began attempt 1 from None", "first ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_survives_its_run_moving_on_and_back() {
    let scene = Scene::new();
    let (first, second) = scene.moved(60).await;
    let third = scene.join("third").await;
    for node in [second, third] {
        node.shutdown(Duration::ZERO).await.unwrap();
    }
    assert_eq!(first.saga::<Long>(&scene.id).outcome().await.unwrap(), Outcome::Completed(160));
    assert_eq!(scene.log(), ["first began attempt 1 from None", "first ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_reaches_a_step_on_the_node_that_its_run_has_left() {
    let scene = Scene::new();
    let (_first, second) = scene.moved(600).await;
    let (run, began) = (second.saga::<Long>(&scene.id), scene.site.clock.now());
    run.cancel().await.unwrap();
    assert!(matches!(run.outcome().await.unwrap(), Outcome::Compensated(_)));
    assert!(scene.site.clock.now().since(began) <= SECOND);
    assert_eq!(scene.log()[1], "first stopped, since the run was cancelled");
}

#[tokio::test(start_paused = true)]
async fn a_step_is_driven_again_only_when_the_lease_of_its_node_has_run_out() {
    let scene = Scene::new();
    let (first, second) = scene.moved(60).await;
    scene.site.clock.advance(SECOND / 2).await;
    first.store.kill();
    scene.site.clock.advance(9 * SECOND).await;
    assert_eq!(scene.log().len(), 1);
    assert_eq!(second.saga::<Long>(&scene.id).outcome().await.unwrap(), Outcome::Completed(160));
    assert_eq!(scene.log()[1..], ["second began attempt 2 from Some(1)", "second ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_gives_up_its_shards_at_once_and_ends_its_steps_in_its_grace_period() {
    let scene = Scene::new();
    let first = scene.join("first").await;
    let second = scene.join("second").await;
    let run = first.saga::<Long>(&scene.id);
    run.start(20).await.unwrap();
    let meanwhile = async {
        scene.site.clock.advance(SECOND).await;
        (first.shards().len(), run.outcome().await.unwrap())
    };
    let (left, seen) = tokio::join!(second.shutdown(MINUTE), meanwhile);
    assert_eq!((left.unwrap(), seen), ((), (64, Outcome::Completed(120))));
    assert_eq!(scene.log(), ["second began attempt 1 from None", "second ended"]);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_all_leave_together_store_the_results_of_their_steps() {
    let scene = Scene::new();
    let (first, second) = scene.moved(20).await;
    tokio::try_join!(first.shutdown(MINUTE), second.shutdown(MINUTE)).unwrap();
    let later = scene.join("later").await;
    assert_eq!(later.saga::<Long>(&scene.id).outcome().await.unwrap(), Outcome::Completed(120));
    assert_eq!(scene.log(), ["first began attempt 1 from None", "first ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_a_shutdown_cuts_off_never_counts_as_a_crash() {
    let scene = Scene::new();
    let mut node = scene.join("node").await;
    node.saga::<Long>(&scene.id).start(HOUR.as_secs()).await.unwrap();
    // Ten crashes in a row would leave it stuck, and three would delay it.
    for attempts in 2..14 {
        let next = scene
            .site
            .join(
                &attempts.to_string(),
                Engine::builder().saga(Long { node: "node", log: scene.log.clone() }),
            )
            .await;
        std::mem::replace(&mut node, next).shutdown(SECOND).await.unwrap();
        scene.site.clock.advance(SECOND / 2).await;
        assert_eq!(scene.log().len(), attempts, "{:#?}", scene.log());
    }
}

/// It stashes all commands until it is opened, which is the result of a pipe.
struct Door(Hold);

impl Entity for Door {
    const NAME: &str = "door";
    type Command = String;
    type Event = String;
    type State = Vec<String>;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, passed: &Vec<String>, command: String) -> Effect<Self> {
        let hold = self.0.clone();
        match &*command {
            "unlock" => cx
                .none()
                .then_pipe(async move {
                    hold.wait().await;
                    "open".to_owned()
                })
                .reply(()),
            "open" => cx.persist(command).unstash_all().reply(()),
            _ if passed.is_empty() => cx.stash(command),
            _ => cx.persist(command).reply(()),
        }
    }

    fn apply(passed: &mut Vec<String>, command: &String) {
        passed.push(command.clone());
    }
}

#[tokio::test(start_paused = true)]
async fn stashed_commands_and_the_result_of_a_pipe_follow_an_entity() {
    let (site, hold) = (Site::default(), Hold::default());
    let application = || -> Builder { Engine::builder().entity(Door(hold.clone())) };
    let first = site.join("first", application()).await;
    let door = first.entity::<Door>(moving_id(|id| Address::new(Family::Entity, Door::NAME, id)));
    for command in ["unlock", "told", "told too"] {
        door.tell(command.to_owned()).await.unwrap();
    }
    let move_and_open = async {
        let second = site.join("second", application()).await;
        assert!(second.owns(door.address()));
        hold.release();
        second
    };
    let (asked, _second) = tokio::join!(door.ask("asked".to_owned()), move_and_open);
    asked.unwrap().unwrap();
    let mut passed = door.inspect(|passed, _| passed.clone()).await.unwrap();
    passed.retain(|command| command != "asked");
    assert_eq!((passed, hold.count()), (["open", "told", "told too"].map(String::from).to_vec(), 1));
}
