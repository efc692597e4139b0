//! Each limit refuses what exceeds it, with its name and its setting, and stores nothing.

use redrive::{Context, Effect, Engine, Entity, Error, Limit, Record, to};
use serde::{Deserialize, Serialize};

use crate::app::{App, assert_mentions};
use crate::common::HOUR;
use crate::counter::Command::{Add, AddAll, Custom, Get, Pause};
use crate::counter::Event::Added;
use crate::counter::{Counter, configure};

#[track_caller]
fn assert_exceeds(error: Option<Error>, expected: Limit, setting: usize) {
    let error = error.expect("it was accepted");
    let named = matches!(error, Error::Limit { limit, found, max, .. } if (limit, max) == (expected, setting) && found > max);
    assert!(named, "{error}");
    assert_mentions(error, &[&expected.to_string(), &format!("the limit is {setting};"), "Builder::limit"]);
}

#[derive(Clone, Default, Serialize, Deserialize)]
enum Tree {
    #[default]
    Nothing,
    Text(String),
    Wrapped(Box<Tree>),
    /// Two levels in JSON: the variant, and its fields.
    Named {
        inner: Box<Tree>,
    },
}

impl Record for Tree {
    const NAME: &str = "tree";
}

fn nested(levels: usize) -> Tree {
    (0..levels).fold(Tree::Nothing, |tree, _| Tree::Wrapped(Box::new(tree)))
}

/// Stores the tree that it is given, in the place that its id names.
struct Planter;

impl Entity for Planter {
    const NAME: &str = "planter";
    type Command = Tree;
    type Event = Tree;
    type State = ();
    type Reply = Tree;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, (): &(), tree: Tree) -> Effect<Self> {
        match cx.id() {
            "event" => cx.persist(tree),
            "timer" => cx.none().timer("t", HOUR, tree),
            "message" => cx.none().send(to::entity::<Self>("reply").command(tree)),
            _ => return cx.none().reply(tree),
        }
        .reply(Tree::Nothing)
    }

    fn apply((): &mut (), _: &Tree) {}
}

async fn planter(limit: Limit, setting: usize) -> App {
    App::open(move || Engine::builder().entity(Planter).limit(limit, setting)).await
}

/// What comes of storing `tree` in each place that a value can go.
async fn store_everywhere(app: &App, tree: &Tree) -> Vec<Option<Error>> {
    let (planter, update) = (|id| app.engine.entity::<Planter>(id), tree.clone());
    vec![
        planter("event").ask(tree.clone()).await.err(),
        planter("timer").ask(tree.clone()).await.err(),
        planter("message").ask(tree.clone()).await.err(),
        planter("reply").ask_once("key", tree.clone()).await.err(),
        app.engine.records().put("put", tree, 0).await.err(),
        app.engine.records().update("update", |tree| *tree = update).await.err(),
        app.engine.timers().set("t", HOUR, to::entity::<Planter>("reply").command(tree.clone())).await.err(),
    ]
}

/// `at` fits everywhere, and each of `over` nowhere.
async fn check_bound(limit: Limit, setting: usize, at: Tree, over: &[Tree]) {
    let app = planter(limit, setting).await;
    let commits = app.commits();
    for tree in over {
        store_everywhere(&app, tree)
            .await
            .into_iter()
            .for_each(|error| assert_exceeds(error, limit, setting));
    }
    assert_eq!(app.commits(), commits);
    let errors = store_everywhere(&app, &at).await;
    assert!(errors.iter().all(Option::is_none), "{errors:?}");
}

#[tokio::test(start_paused = true)]
async fn deep_nesting_is_refused_wherever_a_value_is_stored() {
    for setting in [8, 64, 120] {
        check_bound(Limit::Nesting, setting, nested(setting), &[nested(setting + 1), nested(2000)]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_variant_with_fields_counts_as_the_two_levels_that_json_gives_it() {
    let named = |count| (0..count).fold(Tree::Nothing, |tree, _| Tree::Named { inner: Box::new(tree) });
    check_bound(Limit::Nesting, 120, named(60), &[named(61), named(100)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_value_that_never_ends_is_refused_before_the_stack_does() {
    #[derive(Deserialize)]
    struct Endless;
    impl Serialize for Endless {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_some(self)
        }
    }
    impl Record for Endless {
        const NAME: &str = "endless";
    }
    let app = App::open(Engine::builder).await;
    assert_exceeds(app.engine.records().put("a", &Endless, 0).await.err(), Limit::Nesting, 64);
}

#[tokio::test(start_paused = true)]
async fn a_large_value_is_refused_wherever_it_is_stored() {
    let of_bytes = |bytes: usize| Tree::Text("x".repeat(bytes - r#"{"Text":""}"#.len()));
    check_bound(Limit::PayloadBytes, 1000, of_bytes(1000), &[of_bytes(1001)]).await;
}

#[tokio::test(start_paused = true)]
async fn too_many_events_in_one_command_store_none() {
    let app = Counter::default().open().await;
    assert_exceeds(
        app.counter("a").ask(AddAll(vec![1; 10_001])).await.err(),
        Limit::EventsPerCommand,
        10_000,
    );
    assert_eq!(app.ask("a", AddAll(vec![1; 10_000])).await, 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_full_stash_names_its_limit() {
    let app = Counter::default().open().await;
    app.ask("a", Pause).await;
    for _ in 0..4096 {
        app.counter("a").tell(Add(1)).await.unwrap();
    }
    assert_exceeds(app.counter("a").ask(Add(1)).await.err(), Limit::Stash, 4096);
}

#[tokio::test(start_paused = true)]
async fn the_names_and_texts_in_an_effect_are_bounded_too() {
    configure(|options| {
        options.tags(|_, event| vec!["x".repeat(if *event == Added(9) { 513 } else { 512 })])
    });
    let counter = Counter::custom(|cx, _, case| match case {
        0 => cx.persist(Added(1)).timer("x".repeat(513), HOUR, Get).reply(0),
        _ => cx.persist(Added(1)).metadata("note", "x".repeat(1000)).reply(0),
    });
    let app = counter.open_with(|builder| builder.limit(Limit::PayloadBytes, 1000)).await;
    assert_exceeds(app.counter("a").ask(Custom(0)).await.err(), Limit::IdBytes, 512);
    assert_exceeds(app.counter("a").ask(Custom(1)).await.err(), Limit::PayloadBytes, 1000);
    assert_exceeds(app.counter("a").ask(Add(9)).await.err(), Limit::IdBytes, 512);
    assert_eq!(app.ask("a", Add(1)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_cannot_be_honoured_is_refused_at_open() {
    for (limit, setting) in [(Limit::Mailbox, 0), (Limit::Nesting, 121), (Limit::Recoveries, usize::MAX)] {
        let opened = Engine::builder().limit(limit, setting).open_store(redrive::MemoryStore::new()).await;
        assert_mentions(opened.unwrap_err(), &[&limit.to_string(), &setting.to_string()]);
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_pipes_at_once_are_refused() {
    let piping = Counter::custom(|cx, _, _| cx.none().then_pipe(std::future::pending()).reply(0));
    let app = piping.open_with(|builder| builder.limit(Limit::Pipes, 2)).await;
    app.ask("a", Custom(0)).await;
    let mut answers = app.ask_together("a", [Custom(0), Custom(0)]).await.unwrap();
    assert_exceeds(answers.pop().unwrap().err(), Limit::Pipes, 2);
    assert!(answers[0].is_ok());
}
