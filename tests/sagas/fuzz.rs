//! Shapes, journals, snapshots and messages that are stored intact and make no sense.
//!
//! `REDRIVE_MUTATIONS=50000 cargo test --test sagas fuzz` tries more of them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;
use std::{env, panic};

use fastrand::Rng;
use futures::{TryStreamExt, stream};
use redrive::admin::{Action, Admin, Filter};
use redrive::store::{Item, StoreError, dump, load};
use redrive::{Family, MemoryStore, Payload, to};
use redrive_testkit::{DeployCheck, Rig};

use crate::support::*;

thread_local!(static PANICS: Cell<u32> = const { Cell::new(0) });

fn every_node(plan: &mut Plan<Flow>) {
    plan.on_signal(ADD, Data::note);
    plan.work("first").retry(Retry::never()).or_else(|_, _| {});
    plan.repeat(
        "turns",
        |data| data.notes.len() < 6,
        |plan| {
            plan.work("turn");
            plan.sleep("nap", SECOND);
        },
    );
    plan.parallel("both").branch(|plan| _ = plan.child::<Child>("kid", Data::clone)).branch(|plan| {
        plan.for_each(
            "items",
            |data| data.items().into_iter().take(3).collect(),
            |plan| {
                plan.ask::<Account>("pay", |_| ("ada".into(), 1)).undo(|_, _| ("ada".into(), -1));
                plan.wait("go", GO).within(MINUTE).or_else(|_| {});
            },
        );
    });
    plan.when("odd", |data| data.n % 2 == 1, |plan| plan.ensure("never", |_| false))
        .otherwise(|plan| plan.point_of_no_return("paid"));
    plan.wait_until("noted", |data| data.notes.len() > 9).within(MINUTE);
}

fn build(world: &World) -> Builder {
    let child = Child::new(world, |plan| plan.line(&["c1", "c2"]));
    Engine::builder().saga(Flow::new(world, every_node)).saga(child).entity(Account)
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(work)
}

/// The store as it is at several moments of a run that gets stuck going forward, and of one that
/// is undone.
async fn originals() -> Vec<Vec<Item>> {
    let mut stores = Vec::new();
    for n in [2, 3] {
        let app = app(every_node).await;
        app.world.next("first", [Answer::Fail]);
        app.world.next("c2", [Answer::Take(SECOND * 30)]);
        app.world.next("undo turn", [Answer::Fail, Answer::Reject]);
        // So much data is stored as its changes.
        let notes = Vec::from_iter((n == 3).then(|| "x".repeat(300)));
        app.run.start(Data { n, notes }).await.unwrap();
        for time in [SECOND, SECOND * 10, MINUTE * 5] {
            // As a message, since the last is refused, which the journal then holds too.
            app.engine
                .timers()
                .set("go", Duration::ZERO, to::saga::<Flow>("run").signal(GO, 1))
                .await
                .unwrap();
            app.pass(time).await;
            stores.push(dump(Arc::new(app.rig.store())).try_concat().await.unwrap());
        }
    }
    stores
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let place = rng.usize(..bytes.len().max(1)).min(bytes.len());
    let byte = place..(place + 1).min(bytes.len());
    match rng.u8(..8) {
        0 => bytes.truncate(place),
        1 => drop(bytes.drain(byte)),
        // Huge lengths and counts, as postcard writes them.
        2 => drop(bytes.splice(byte, [0xFF, 0xFF, 0xFF, 0xFF, 0x0F])),
        3 => drop(bytes.splice(byte, [0xFF; 9].into_iter().chain([1]))),
        // Small numbers often decode, as another variant, thread or node.
        4 | 5 => drop(bytes.splice(byte, [rng.u8(..4)])),
        _ => drop(bytes.splice(byte, [rng.u8(..32)])),
    }
}

/// Changes a row's value, a head's note or a decision, or puts one decision in the place of another.
fn mutant(mut items: Vec<Item>, rng: &mut Rng) -> Vec<Item> {
    let places =
        |wanted: fn(&Item) -> bool| Vec::from_iter((0..items.len()).filter(|place| wanted(&items[*place])));
    let events =
        places(|item| matches!(item, Item::Event(event) if event.address.kind().family() == Family::Saga));
    let others = places(|item| matches!(item, Item::Row(_) | Item::Stream(..)));
    let donor = items[*rng.choice(&events).unwrap()].clone();
    let among = if rng.bool() { events } else { others };
    match (&mut items[rng.choice(among).unwrap()], donor) {
        (Item::Event(event), Item::Event(donor)) if rng.u8(..3) == 0 => event.data = donor.data,
        (Item::Event(event), _) => {
            let payload = &mut event.data.payload;
            let mut bytes = payload.bytes().to_vec();
            mutate(&mut bytes, rng);
            *payload = Payload::new(payload.codec(), payload.version(), bytes);
        }
        (Item::Row(row), _) => mutate(&mut row.value, rng),
        (Item::Stream(_, head), _) => mutate(&mut head.note, rng),
        (Item::Position(_), _) => unreachable!(),
    }
    items
}

/// Reads the store as an operator would, then runs an engine on it. Says if damage was reported.
async fn exercise(items: Vec<Item>, actions: [Action; 2]) -> bool {
    let (memory, world) = (MemoryStore::new(), World::default());
    load::<StoreError>(&memory, stream::iter([Ok(items)])).await.unwrap();
    let admin = Admin::of_store(memory.clone());
    let damaged = admin.verify(|_| {}).await.map_or(true, |found| !found.damage.is_empty());
    let _ = DeployCheck::new(build(&world)).run(&admin).await;
    let runs = admin.runs(&Filter::default(), None, 100).await.unwrap_or_default();
    let rig = Rig::on(memory);
    let Ok(engine) = rig.open(build(&world)).await else { return true };
    for action in actions.into_iter().chain([Action::Forget]) {
        for run in &runs {
            let _ = engine.admin().act(&run.address, action.clone(), None).await;
        }
        rig.clock().advance(MINUTE * 3).await;
    }
    engine.shutdown(Duration::ZERO).await.unwrap();
    damaged
}

/// Returns whether damage was reported, and the most memory that was in use.
fn measured(items: Vec<Item>, rng: &mut Rng) -> (bool, u64) {
    let actions =
        [(); 2].map(|()| rng.choice([Action::Retry, Action::Skip, Action::Cancel, Action::Resume]).unwrap());
    let mut damaged = false;
    let memory = allocation_counter::measure(|| damaged = block_on(exercise(items, actions)));
    (damaged, memory.bytes_max)
}

#[test]
fn nonsense_causes_no_panic_and_no_allocation_out_of_proportion() {
    // The engine catches panics, so only the hook can tell that there was one.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.set(PANICS.get() + 1);
        print(info);
    }));
    let originals = block_on(originals());
    for original in &originals {
        assert!(!measured(original.clone(), &mut Rng::with_seed(0)).0);
    }
    let count = env::var("REDRIVE_MUTATIONS").map_or(400, |count| count.parse().expect("a whole number"));
    let (mut reported, mut most) = (0, 0);
    // The last gives a state that replays, and from which no move is possible.
    for seed in (0..count - 1).chain([4822]) {
        let rng = &mut Rng::with_seed(seed);
        let original = rng.choice(&originals).unwrap().clone();
        let (damaged, memory) = measured(mutant(original, rng), rng);
        assert_eq!(PANICS.get(), 0, "seed {seed} panicked");
        // serde reserves at most a mebibyte on the word of a length, and lists nest.
        assert!(memory < 4 << 20, "seed {seed} took {memory} bytes");
        (reported, most) = (reported + u64::from(damaged), most.max(memory));
    }
    println!("{reported} of {count} mutations were reported as damage; the most memory was {most} bytes");
    assert!(reported > count / 3);
}
