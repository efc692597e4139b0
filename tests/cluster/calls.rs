//! Each sort of call, from a node that does not run its address.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use redrive::admin::{Action, Repair};
use redrive::{
    Address, Builder, Context, Effect, Engine, Entity, Error, Family, NodeOptions, Outcome, Plan, Record,
    Request, Saga, Signal, Started, Status, to,
};
use redrive_testkit::Fault;

use crate::Site;
use crate::common::{HOUR, MINUTE, SECOND, Score};
use crate::tally::{Common, Counts, Rare};

const GO: Signal<u32> = Signal::new("go");
const PAID: Signal<u32> = Signal::new("paid");
const ADD: Request<u32, u32, String> = Request::new("add");

struct Sum;

impl Saga for Sum {
    const NAME: &str = "sum";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_request(ADD, |sum, more| {
            *sum += more;
            if more == 0 { Err("nothing".to_owned()) } else { Ok(*sum) }
        });
        plan.wait("go", GO).keep(|sum, more| *sum += more);
        plan.wait("paid", PAID).key(|_| "payment".to_owned()).keep(|sum, more| *sum += more);
    }
}

/// It does whatever its command names.
struct Moody;

impl Entity for Moody {
    const NAME: &str = "moody";
    type Command = String;
    type Event = String;
    type State = Vec<String>;
    type Reply = usize;
    type Refusal = String;

    fn decide(&self, cx: &Context<Self>, _: &Vec<String>, command: String) -> Effect<Self> {
        match &*command {
            "refuse" => cx.refuse("no".to_owned()),
            "ignore" => cx.unhandled(),
            "be silent" => cx.none().no_reply(),
            "panic" => std::panic::resume_unwind(Box::new("as asked")),
            _ => cx.persist(command).reply_with(Vec::len),
        }
    }

    fn apply(heard: &mut Vec<String>, command: &String) {
        heard.push(command.clone());
    }
}

fn application() -> Builder {
    Engine::builder().saga(Sum).entity(Moody).entity(Rare {}).view(Counts)
}

/// The answers to a tour of the API, in words.
async fn tour(engine: &Engine) -> Vec<String> {
    let mut told = Vec::new();
    macro_rules! tell {
        ($($call:expr),+ $(,)?) => { $(told.push(format!("{}: {:?}", stringify!($call), $call.await));)+ };
    }
    let (run, moody, scores, timers) =
        (engine.saga::<Sum>("a"), engine.entity::<Moody>("a"), engine.records::<Score>(), engine.timers());
    tell!(run.view(), run.signal(GO, 1), run.outcome(), run.start(1), run.start(1), run.start(2));
    let mut watch = run.watch().await.unwrap();
    tell!(
        watch.next(),
        run.request(ADD, 2),
        watch.next(),
        run.request(ADD, 0),
        run.request_once("k", ADD, 4),
        run.request_once("k", ADD, 4)
    );
    tell!(
        run.signal(Signal::<String>::new("go"), "text".to_owned()),
        run.signal(Signal::<u32>::new("stop"), 1)
    );
    let admin = engine.admin();
    let amend = Repair::amend::<Sum>(|sum| *sum *= 10);
    tell!(
        admin.act(run.address(), Action::Pause, Some("why")),
        run.request(ADD, 1),
        admin.act(run.address(), Action::Resume, None)
    );
    tell!(
        admin.repair(run.address(), &amend),
        run.signal_once("k2", GO, 5),
        engine.keyed("payment").signal(PAID, 100),
        run.outcome(),
        run.cancel()
    );
    let other = engine.saga::<Sum>("b");
    tell!(other.start_or_signal(1, GO, 1), other.cancel(), other.outcome());

    for command in ["one", "refuse", "ignore", "be silent", "panic"] {
        tell!(moody.ask(command.to_owned()));
    }
    tell!(
        moody.tell("two".to_owned()),
        moody.tell("three".to_owned()),
        moody.inspect(|heard, sequence| (heard.clone(), sequence))
    );
    tell!(
        moody.ask_once("k", "four".to_owned()),
        moody.ask_once("k", "four".to_owned()),
        moody.erase(),
        moody.inspect(|heard, sequence| (heard.len(), sequence))
    );
    tell!(
        moody.inspect(|_, _| -> () { std::panic::resume_unwind(Box::new("as asked")) }),
        engine.entity::<Moody>("").ask(String::new())
    );

    tell!(
        scores.get("a"),
        scores.put("a", &Score(1), 0),
        scores.put("a", &Score(1), 0),
        scores.update("a", |score| score.0 += 1)
    );
    tell!(
        scores.update("a", |_| std::panic::resume_unwind(Box::new("as asked"))),
        scores.get("a"),
        scores.delete("a", 2),
        scores.erase("a")
    );

    let at = "2030-01-01T00:00:00Z".parse::<redrive::Timestamp>().unwrap();
    tell!(
        timers.set("t", at, to::entity::<Moody>("a").command("ring".to_owned())),
        timers.pause("t"),
        timers.get("t"),
        timers.cancel("t"),
        timers.resume("t")
    );
    told
}

#[tokio::test(start_paused = true)]
async fn a_client_and_each_node_get_the_answers_and_errors_that_an_engine_alone_gives() {
    let site = Site::default();
    let expected =
        tour(&application().clock(site.clock.clone()).open_store(site.memory).await.unwrap()).await;
    assert!(expected.iter().any(|told| told.contains("Completed(175)")), "{expected:#?}");
    for caller in 0..3 {
        let site = Site::default();
        let nodes = [
            site.join("one", application()).await,
            site.join("other", application()).await,
            site.join_as("client", NodeOptions::default().build("web").client(true), Engine::builder()).await,
        ];
        for (told, expected) in tour(&nodes[caller]).await.iter().zip(&expected) {
            assert_eq!(told, expected, "node {caller}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn updates_of_one_record_from_every_node_all_count() {
    let site = Site::default();
    let nodes = join_all(["a", "b", "c"].map(|name| site.join(name, application()))).await;
    let update =
        async |turn: usize| nodes[turn % 3].records::<Score>().update("hot", |score| score.0 += 1).await;
    let mut revisions = try_join_all((0..300).map(update)).await.unwrap();
    revisions.sort();
    assert!(revisions.into_iter().eq(1..=300));
    assert_eq!(nodes[0].records::<Score>().get("hot").await.unwrap().value, Some(Score(300)));
}

#[tokio::test(start_paused = true)]
async fn an_update_whose_lock_has_expired_fails_and_stores_nothing() {
    let site = Site::default();
    let (owner, caller) = (site.join("owner", application()).await, site.join("caller", application()).await);
    let id = owner.own_id(|id| Address::new(Family::Record, Score::NAME, id));
    let (near, far) = (owner.records::<Score>(), caller.records::<Score>());
    let mut slow = std::pin::pin!(far.update(&id, |score| score.0 += 1));
    // The caller is not polled again for a while, so it has the lock and does nothing with it.
    assert!(futures::future::poll_immediate(&mut slow).await.is_none());
    site.clock.advance(SECOND).await;
    let began = site.clock.now();
    assert_eq!(near.update(&id, |score| score.0 += 10).await.unwrap(), 1);
    assert!((3..=4).contains(&site.clock.now().since(began).as_secs()));
    assert!(matches!(slow.await, Err(Error::Conflict { revision: 1, .. })));
    assert_eq!(far.get(&id).await.unwrap().value, Some(Score(10)));
}

#[tokio::test(start_paused = true)]
async fn updates_that_their_callers_drop_are_made_and_hold_up_nobody() {
    let site = Site::default();
    let (owner, caller) = (site.join("owner", application()).await, site.join("caller", application()).await);
    let (scores, id) =
        (caller.records::<Score>(), owner.own_id(|id| Address::new(Family::Record, Score::NAME, id)));
    for _ in 0..10 {
        assert!(futures::FutureExt::now_or_never(scores.update(&id, |score| score.0 += 1)).is_none());
    }
    let began = site.clock.now();
    assert_eq!(scores.update(&id, |score| score.0 += 1).await.unwrap(), 11);
    assert_eq!(site.clock.now(), began);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_with_a_node_when_that_dies_has_an_unknown_outcome_and_a_wait_goes_on() {
    let site = Site::default();
    let (caller, owner) = (site.join("caller", application()).await, site.join("owner", application()).await);
    let run = caller.saga::<Sum>(owner.own_id(|id| caller.saga::<Sum>(id).address().clone()));
    assert_eq!(run.start(1).await.unwrap(), Started::Created);
    let hold = redrive_testkit::Hold::default();
    owner.store.next_commits(1, Fault::HoldAfterLanding(hold.clone()));
    let kill = async {
        hold.reached(1).await;
        owner.store.kill();
    };
    let (outcome, cancelled, ()) = tokio::join!(run.outcome(), run.cancel(), kill);
    assert!(matches!(cancelled, Err(Error::OutcomeUnknown(_))), "{cancelled:?}");
    crate::common::assert_mentions(cancelled.unwrap_err(), &["\"owner\"", "lost its lease"]);
    assert!(matches!(outcome.unwrap(), Outcome::Compensated(_)));
}

#[tokio::test(start_paused = true)]
async fn a_live_query_and_a_view_hear_of_every_node_at_once_and_in_one_order() {
    let site = Site::default();
    let nodes = join_all(["a", "b", "c"].map(|name| site.join(name, application()))).await;
    let mut live = nodes[0].events::<Rare>().by_tag("all").live();
    let began = site.clock.now();
    for id in 0..200 {
        let (event, ()) = tokio::join!(live.next(), Rare::add(&nodes[id % 3], id, 1));
        assert_eq!(event.unwrap().unwrap().id, id.to_string());
    }
    for node in &nodes {
        node.view::<Counts>().projection().caught_up().await.unwrap();
        assert_eq!(node.view::<Counts>().list("", None, 1000).await.unwrap().len(), 200);
    }
    assert_eq!(site.clock.now().since(began), Duration::ZERO, "something waited for a poll");
}

#[tokio::test(start_paused = true)]
async fn a_live_query_does_not_skip_an_event_whose_node_is_slow_to_announce_it() {
    let site = Site::default();
    let build = || application().entity(Common {});
    let (reader, slow) = (site.join("reader", build()).await, site.join("slow", build()).await);
    let rare = slow.own_id(|id| Address::new(Family::Entity, Rare::NAME, id));
    let common = reader.own_id(|id| Address::new(Family::Entity, Common::NAME, id));
    let mut live = reader.events::<Rare>().all().live();
    let hold = redrive_testkit::Hold::default();
    let overtake = async {
        hold.reached(1).await;
        // Enough events for a milestone, to which a reader on one node would skip.
        for _ in 0..3 {
            Common::add(&reader, &common, 2048).await;
        }
        site.clock.advance(SECOND).await;
        hold.release();
    };
    let write = async {
        site.clock.advance(SECOND).await;
        slow.store.next_commits(1, Fault::HoldAfterLanding(hold.clone()));
        Rare::add(&slow, &rare, 1).await;
    };
    let (event, (), ()) = tokio::join!(tokio::time::timeout(MINUTE, live.next()), write, overtake);
    assert_eq!(event.expect("the event was skipped").unwrap().unwrap().id, rare);
}

#[tokio::test(start_paused = true)]
async fn an_action_that_a_tool_leaves_reaches_its_owner_and_an_idle_cluster_commits_nothing() {
    let site = Site::default();
    let nodes = [site.join("a", application()).await, site.join("b", application()).await];
    let tool = redrive::admin::Admin::of_store(site.memory.clone());
    for node in &nodes {
        let run = node.saga::<Sum>(node.own_id(|id| node.saga::<Sum>(id).address().clone()));
        run.start(1).await.unwrap();
        tool.act(run.address(), Action::Pause, None).await.unwrap();
        site.clock.advance(SECOND).await;
        assert_eq!(run.view().await.unwrap().status, Status::Paused);
    }
    site.clock.advance(MINUTE).await;
    let traffic = || Vec::from_iter(nodes.iter().map(|node| node.store.traffic().commits));
    let before = traffic();
    site.clock.advance(HOUR / 6).await;
    assert_eq!(traffic(), before);
}
