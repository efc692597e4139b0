//! What a run costs as its data, its signals and its family grow: at one size, and at ten times that.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use redrive::admin::{Action, Filter, Repair};
use redrive::store::{StoreError, dump, load};
use redrive::{Format, MemoryStore, Saga, SagaOptions};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

use crate::support::*;

const MEGABYTE: usize = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Ledger {
    turns: usize,
    done: usize,
    list: Vec<String>,
    flags: Vec<bool>,
    map: HashMap<String, HashSet<usize>>,
    last: String,
}

type Change = fn(&mut Ledger, String);

/// A loop whose step gives an id of 24 bytes, which is kept by the `Change`.
struct Collect<const POSTCARD: bool>(Change);

impl<const POSTCARD: bool> Saga for Collect<POSTCARD> {
    const NAME: &str = "collect";
    type Input = Ledger;
    type Data = Ledger;

    fn plan(&self, plan: &mut Plan<Self>) {
        let change = self.0;
        plan.repeat(
            "turns",
            |ledger| ledger.done < ledger.turns,
            |plan| {
                plan.step("next", async |_, cx, _| Ok(cx.key()[..24].to_owned())).keep(move |ledger, id| {
                    ledger.done += 1;
                    ledger.last.clone_from(&id);
                    change(ledger, id);
                });
            },
        );
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().data_format(if POSTCARD { Format::postcard() } else { Format::json() })
    }
}

/// The bytes that the run writes. Its data must come out whole from a copy of the store.
async fn written<const POSTCARD: bool>(change: Change, input: Ledger) -> usize {
    let (rig, builder) = (Rig::default(), || Engine::builder().saga(Collect::<POSTCARD>(change)));
    let engine = rig.open(builder()).await.unwrap();
    let run = engine.saga::<Collect<POSTCARD>>("run");
    run.start(input).await.unwrap();
    let (data, written) = (completed(&run).await, rig.store().traffic().bytes_written);

    let copy = MemoryStore::new();
    load::<StoreError>(&copy, dump(Arc::new(rig.store())).into_stream()).await.unwrap();
    let engine = Rig::on(copy).open(builder()).await.unwrap();
    assert_eq!(engine.admin().run(run.address()).await.unwrap().data.decode::<Ledger>().unwrap(), data);
    assert_eq!(completed(&engine.saga::<Collect<POSTCARD>>("run")).await, data);
    written
}

#[tokio::test(start_paused = true)]
async fn a_step_stores_what_changed_wherever_in_the_value_that_is() {
    let changes: [(&str, Change); 4] = [
        ("the end of a list", |ledger, id| ledger.list.push(id)),
        ("the start of a list", |ledger, id| ledger.list.insert(0, id)),
        ("both ends", |ledger, id| {
            ledger.list.insert(0, id[..12].to_owned());
            ledger.list.push(id[12..].to_owned());
        }),
        ("a hash map", |ledger, id| drop(ledger.map.insert(id, HashSet::from([1, 2, 3])))),
    ];
    let turns = |turns| Ledger { turns, ..Ledger::default() };
    for (place, change) in changes {
        let json = [written::<false>(change, turns(25)).await, written::<false>(change, turns(250)).await];
        let postcard = [written::<true>(change, turns(25)).await, written::<true>(change, turns(250)).await];
        println!("{place}: {json:?} bytes as JSON, {postcard:?} as postcard");
        assert!(
            json[1] <= 12 * json[0] && postcard[1] <= 12 * postcard[0],
            "{place}: {json:?}, {postcard:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn changes_around_data_that_repeats_itself_stay_small() {
    let mut rng = fastrand::Rng::with_seed(1);
    let input = |turns, flags: &[bool]| Ledger { turns, flags: flags.to_vec(), ..Ledger::default() };
    for flags in [vec![true; 10_000], Vec::from_iter((0..10_000).map(|_| rng.bool()))] {
        let flip: Change = |ledger, _| ledger.flags[ledger.done * 300] ^= true;
        let added =
            written::<false>(flip, input(30, &flags)).await - written::<false>(flip, input(21, &flags)).await;
        assert!(added < 9 * 1000, "nine turns took {added} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_counter_beside_a_megabyte_takes_under_ten_for_two_hundred_steps() {
    let input = Ledger { turns: 200, list: vec!["x".repeat(MEGABYTE)], ..Ledger::default() };
    let bytes = written::<true>(|_, _| {}, input).await;
    println!("{bytes} bytes");
    assert!(bytes < 10 * MEGABYTE, "{bytes} bytes");
}

#[tokio::test(start_paused = true)]
async fn a_rewind_and_an_undo_see_the_whole_data_of_their_moment() {
    let mut app = app(|plan| {
        plan.set("grow", |data| data.note("x".repeat(5000)));
        plan.line(&["s1", "s2", "s3"]);
    })
    .await;
    app.start(0).await;
    let data = app.completed().await;
    app.crash().await;
    app.repair(Repair::rewind_to("s3")).await;
    assert_eq!(app.completed().await, data);
    assert_eq!(app.world.calls_of("undo s3")[0].data, data);
    assert_eq!(app.world.calls_of("s3")[1].data.notes, data.notes[..3]);
}

/// The bytes that are read for `count` signals, which come a second apart.
async fn read_for_signals(layout: fn(&mut Plan<Flow>), count: i64) -> usize {
    let app = app(layout).await;
    app.start(0).await;
    for value in 0..count {
        app.signal(ADD, value).await;
        app.pass(SECOND).await;
    }
    app.rig.store().traffic().bytes_read
}

#[tokio::test(start_paused = true)]
async fn signals_cost_reads_in_proportion_to_their_number() {
    let unread: fn(&mut Plan<Flow>) = |plan| {
        plan.wait("go", GO);
        plan.wait("add", ADD);
    };
    let large: fn(&mut Plan<Flow>) = |plan| {
        plan.set("grow", |data| data.note("x".repeat(100_000)));
        plan.repeat("ever", |_| true, |plan| _ = plan.wait("add", ADD));
    };
    for (layout, few) in [(unread, 200), (large, 40)] {
        let read = [read_for_signals(layout, few).await, read_for_signals(layout, 10 * few).await];
        println!("{few} signals and ten times as many: {read:?} bytes");
        assert!(read[1] <= 2 * read[0], "{read:?}");
    }
}

/// The bytes that the result of `work` holds, and the most that were in use.
fn memory_of<T>(work: impl Future<Output = T>) -> (i64, u64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let (runtime, mut kept) = (runtime.unwrap(), None);
    let memory = allocation_counter::measure(|| kept = Some(runtime.block_on(work)));
    (memory.bytes_current, memory.bytes_max)
}

/// An engine on a file with a small cache, so that what is stored takes little memory.
async fn on_file(flow: Flow, folder: &tempfile::TempDir) -> Engine {
    let options = redrive::FileOptions::default().cache_bytes(1 << 20).inline(true);
    let store = redrive::store::FileStore::open(folder.path().join("store"), options).await.unwrap();
    Engine::builder().saga(flow).open_store(store).await.unwrap()
}

#[test]
fn a_loop_with_no_wait_keeps_no_outputs_in_memory_even_to_be_undone() {
    let peak = |turns: i64| {
        let flow = Flow::new(&World::default(), move |plan| {
            plan.repeat(
                "turns",
                move |data| data.n < turns,
                |plan| {
                    _ = plan.step("read", async |_, _, _| Ok("x".repeat(20_000))).keep(|data, _| data.n += 1)
                },
            );
            plan.ensure("undo it all", |_| false);
        });
        let folder = tempfile::tempdir().unwrap();
        let work = async {
            let engine = on_file(flow, &folder).await;
            let run = engine.saga::<Flow>("run");
            run.start(Data::of(0)).await.unwrap();
            assert!(matches!(outcome(&run).await, Outcome::Compensated(_)));
        };
        memory_of(work).1
    };
    let peaks = [peak(60), peak(600)];
    assert!(peaks[1] < 3 * peaks[0], "{peaks:?}");
}

#[tokio::test(start_paused = true)]
async fn a_loop_with_no_wait_is_recovered_from_a_snapshot_and_can_still_be_undone() {
    let mut read = Vec::new();
    for turns in [60, 600] {
        let mut app = app(|plan| {
            plan.repeat("turns", |_| true, |plan| _ = plan.work("turn").keep(|data, _| data.n += 1));
        })
        .await;
        let answers = std::iter::repeat_n(Answer::Bytes(10_000), turns);
        app.world.next("turn", answers.chain([Answer::Hang, Answer::Held(Default::default())]));
        app.start(0).await;
        let before = app.rig.store().traffic().bytes_read;
        app.crash().await;
        read.push(app.rig.store().traffic().bytes_read - before);

        app.run.cancel().await.unwrap();
        app.order(Action::Interrupt).await.unwrap();
        app.compensated().await;
        let undos = app.world.calls_of("undo turn");
        assert_eq!(undos.iter().filter(|undo| undo.output.is_some()).count(), turns);
    }
    assert!(read.iter().all(|read| *read < 400_000), "{read:?}");
}

#[test]
fn large_runs_that_rest_take_bounded_memory() {
    let flow = Flow::new(&World::default(), |plan| _ = plan.wait("go", GO));
    let folder = tempfile::tempdir().unwrap();
    let (kept, _) = memory_of(async {
        let engine = on_file(flow, &folder).await;
        for id in 0..150 {
            let input = Data { n: 0, notes: vec!["x".repeat(200_000)] };
            engine.saga::<Flow>(id.to_string()).start(input).await.unwrap();
        }
        engine
    });
    assert!(kept < 20 * MEGABYTE as i64, "30 MB of runs take {kept} bytes");
}

#[tokio::test(start_paused = true)]
async fn forgetting_a_large_family_is_paced() {
    let parent = |plan: &mut Plan<Flow>| {
        plan.for_each("all", Data::items, |plan| _ = plan.child::<Child>("kid", Data::clone))
            .concurrency(100);
    };
    let app = App::with_child(parent, |plan| plan.set("nothing", |_| {})).await;
    app.start(2000).await;
    app.completed().await;
    app.order(Action::Forget).await.unwrap();
    let hold = app.rig.store().hold_next_commit();
    hold.reached(1).await;
    app.settle().await;
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    assert!(tasks < 1000, "{tasks} tasks");
    hold.release();
    app.settle().await;
    assert_eq!(app.engine.admin().runs(&Filter::default(), None, 1).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_whole_history_is_read_in_pages_of_level_cost_and_names_every_child() {
    let parent = |plan: &mut Plan<Flow>| {
        plan.for_each("all", Data::items, |plan| _ = plan.child::<Child>("kid", Data::clone)).concurrency(2);
    };
    let app = App::with_child(parent, |plan| plan.set("nothing", |_| {})).await;
    app.start(1100).await;
    app.completed().await;
    let (admin, run) = (app.engine.admin(), app.run.address());
    let (mut history, mut costs) = (Vec::new(), Vec::new());
    loop {
        let before = app.rig.store().traffic().bytes_read;
        let page = admin.history(run, history.last(), 100).await.unwrap();
        costs.push(app.rig.store().traffic().bytes_read - before);
        if page.is_empty() {
            break;
        }
        history.extend(page);
    }
    assert!(costs[2..].iter().all(|cost| *cost <= 2 * costs[1]), "{costs:?}");
    let detail = admin.run(run).await.unwrap();
    assert_eq!(history[detail.earlier_history as usize..], detail.history);
    assert_eq!(HashSet::<_>::from_iter(history.iter().filter_map(|entry| entry.child.clone())).len(), 1100);

    let middle =
        history.windows(2).skip(500).position(|pair| pair[0].sequence < pair[1].sequence).unwrap() + 500;
    assert_eq!(admin.history(run, Some(&history[middle]), usize::MAX).await.unwrap(), history[middle + 1..]);
}
