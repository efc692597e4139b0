//! Entities that store only their latest state.

use std::time::Duration;

use futures::future::join_all;
use redrive::{DurableState, Engine, Lifecycle, Query, StateContext, StateEffect, StateOptions};

use crate::app::{App, Log};
use crate::counter::Command::{self, Add, Custom, Get, Pause, Resume, Stop};
use crate::counter::{CAP, Count, OverCap, describe, totals};

const DELETE: Command = Stop;

#[derive(Clone, Default)]
pub struct Tally(Log);

impl DurableState for Tally {
    const NAME: &str = "tally";
    type Command = Command;
    type State = Count;
    type Reply = u64;
    type Refusal = OverCap;

    fn decide(&self, cx: &StateContext<'_, Self>, count: &Count, command: Command) -> StateEffect<Self> {
        let effect = match command {
            Add(_) if count.paused => return cx.stash(command),
            Add(amount) if amount > CAP => return cx.refuse(OverCap),
            Add(amount) => {
                let (log, seen) = (self.0.clone(), cx.revision());
                cx.store(Count { total: count.total + amount, ..count.clone() })
                    .then_run(move |count| log.push(format!("saw {seen}, stored {}", count.total)))
            }
            Pause => cx.store(Count { paused: true, ..count.clone() }),
            Resume => cx.store(Count { paused: false, ..count.clone() }).unstash_all(),
            Stop => cx.delete(),
            Custom(amount) => cx.none().timer("later", Duration::from_hours(1), Add(amount)),
            Get => cx.none(),
            _ => return cx.unhandled(),
        };
        effect.reply_with(|count| count.total)
    }

    fn options() -> StateOptions<Self> {
        // The empty state would get an empty tag, which is refused.
        StateOptions::<Self>::default()
            .tags(|count| vec!["i".repeat(count.total.min(3) as usize + usize::from(count.paused))])
    }

    fn on_lifecycle(&self, _: &str, event: &Lifecycle) {
        self.0.push(describe(event));
    }
}

async fn open() -> (App, Log) {
    let tally = Tally::default();
    let log = tally.0.clone();
    (App::open(move || Engine::builder().state(tally.clone())).await, log)
}

async fn ask(app: &App, id: &str, commands: impl IntoIterator<Item = Command>) -> Vec<u64> {
    let tally = app.engine.state::<Tally>(id);
    totals(join_all(commands.into_iter().map(|command| tally.ask(command))).await)
}

async fn revision(app: &App, id: &str) -> u64 {
    app.engine.state::<Tally>(id).inspect(|_, revision| revision).await.unwrap()
}

async fn changes(query: Query<Option<Count>>) -> Vec<(String, u64, Option<u64>)> {
    let changes = query.current().to_vec().await.unwrap().into_iter();
    changes.map(|change| (change.id, change.sequence, change.event.map(|count| count.total))).collect()
}

#[tokio::test(start_paused = true)]
async fn each_write_raises_the_revision_by_one_across_restarts() {
    let (mut app, log) = open().await;
    ask(&app, "a", [Add(1), Add(1)]).await;
    app.reopen().await;
    ask(&app, "a", [Add(1)]).await;
    let heard = [
        "at 0, replayed 0",
        "saw 0, stored 1",
        "saw 1, stored 2",
        "stopped",
        "at 2, replayed 1",
        "saw 2, stored 3",
    ];
    assert_eq!(log.take(), heard);
    assert_eq!(revision(&app, "a").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_takes_a_revision_and_leaves_the_empty_state() {
    for reopen in [false, true] {
        let (mut app, _) = open().await;
        ask(&app, "a", vec![Add(1); 3]).await;
        assert_eq!(ask(&app, "a", [Add(1), Add(1), DELETE, Get]).await, [4, 5, 0, 0]);
        if reopen {
            app.reopen().await;
        }
        assert_eq!((ask(&app, "a", [Get]).await, revision(&app, "a").await), (vec![0], 6));
        assert!(app.engine.states::<Tally>().ids("", None, 9).await.unwrap().is_empty());
        assert_eq!((ask(&app, "a", [Add(1)]).await, revision(&app, "a").await), (vec![1], 7));
        assert_eq!(app.engine.states::<Tally>().ids("", None, 9).await.unwrap(), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_stashes_refuses_remembers_and_sets_timers_as_an_entity_does() {
    let (mut app, _) = open().await;
    assert_eq!(ask(&app, "a", [Add(1), Pause, Add(2), Get, Resume, Custom(10)]).await, [1, 1, 3, 1, 1, 3]);
    assert_eq!(app.engine.state::<Tally>("a").ask(Add(CAP + 1)).await.unwrap(), Err(OverCap));
    for _ in 0..2 {
        assert_eq!(app.engine.state::<Tally>("a").ask_once("key", Add(4)).await.unwrap(), Ok(7));
        app.crash().await;
    }
    app.advance(Duration::from_hours(1)).await;
    assert_eq!(ask(&app, "a", [Get]).await, [17]);
}

#[tokio::test(start_paused = true)]
async fn changes_hold_the_latest_of_each_id_and_a_deletion_keeps_its_tags() {
    let (app, _) = open().await;
    for (id, command) in
        [("a", Add(1)), ("b", Add(2)), ("c", Add(2)), ("a", Add(2)), ("b", DELETE), ("d", DELETE)]
    {
        ask(&app, id, [command]).await;
    }
    let states = app.engine.states::<Tally>();
    let [c, a, b, d] = [("c", 1, Some(2)), ("a", 2, Some(3)), ("b", 2, None), ("d", 1, None)]
        .map(|(id, revision, total)| (id.to_owned(), revision, total));
    assert_eq!(changes(states.changes()).await, [c.clone(), a, b.clone(), d]);
    assert_eq!(changes(states.changes_by_tag("ii")).await, [c, b]);
}

#[tokio::test(start_paused = true)]
async fn erasing_keeps_the_revision_and_nothing_else() {
    let (mut app, _) = open().await;
    ask(&app, "a", [Add(1), Add(1), Custom(10)]).await;
    app.engine.state::<Tally>("a").erase().await.unwrap();
    app.reopen().await;
    app.advance(Duration::from_hours(2)).await;
    assert_eq!(changes(app.engine.states::<Tally>().changes()).await, []);
    assert_eq!((ask(&app, "a", [Add(1)]).await, revision(&app, "a").await), (vec![1], 3));
    app.reopen().await;
    assert_eq!(ask(&app, "a", [Get]).await, [1]);
}
