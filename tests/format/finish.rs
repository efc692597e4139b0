//! Checking that a filled store is whole, and taking all its work to the end.

use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::store::Store;
use redrive::{Builder, Engine, Outcome, Status};
use redrive_testkit::VirtualClock;

use crate::app::{
    APPROVAL, Account, Cart, Checkout, Command, DAY, Event, Outside, Prefs, Subscription, Totals,
};
use crate::depot::Depot;
use crate::fill::{AGE, RUNS};
use crate::vault::Vault;

pub async fn open_mended(
    store: impl Store,
    outside: &Outside,
) -> Result<(Engine, VirtualClock), redrive::Error> {
    open_later(store, outside.builder()).await
}

async fn open_later(store: impl Store, builder: Builder) -> Result<(Engine, VirtualClock), redrive::Error> {
    let clock = VirtualClock::at(VirtualClock::default().now() + AGE + Duration::from_mins(1));
    Ok((builder.clock(clock.clone()).open_store(store).await?, clock))
}

/// `keys` has a line for each call that was made while the store was filled.
pub async fn finish(store: impl Store, format: u64, keys: &str) {
    let outside = Outside { mended: true, ..Outside::default() };
    let vault = Vault::default();
    let builder = Depot { is_mended: true, is_later: true }.register(vault.register(outside.builder()));
    let (engine, clock) = open_later(store, builder).await.unwrap();
    if format > 1 {
        vault.finish(&engine).await;
        Depot::mend(&engine).await;
    }
    let (run, admin) = (|id| engine.saga::<Checkout>(id), engine.admin());
    clock.advance(DAY * 2).await;
    assert_eq!(run("paused").view().await.unwrap().status, Status::Paused);
    admin.act(run("paused").address(), Action::Resume, None).await.unwrap();
    run("paused").signal(APPROVAL, "bob".to_owned()).await.unwrap();
    for stuck in admin.runs(&Filter::default().status(Status::Stuck), None, 10).await.unwrap() {
        // A parent shows its child's trouble, and is mended with it.
        let _ = admin.act(&stuck.address, Action::Retry, None).await;
    }
    clock.advance(DAY).await;

    check_runs(&engine).await;
    check_entities(&engine).await;
    if format > 1 {
        Depot::check(&engine).await;
    }
    let calls = outside.calls.lock().unwrap().clone();
    for call in ["mail nightly", "mail often", "mail timed is done", "feed Added(200)"] {
        assert!(calls.contains(call), "{call} is missing from {calls:#?}");
    }
    for call in [
        "mail paused",
        "feed Added(100)",
        "sleeping charge",
        "completed ship",
        "skipped charge",
        "forked pack",
    ] {
        assert!(!calls.contains(call), "{call} should not have run");
    }
    for call in ["in-flight charge ", "retrying charge ", "compensating refund ", "stuck refund "] {
        let key = outside.keys.lock().unwrap().iter().find(|key| key.starts_with(call)).cloned();
        assert!(keys.lines().any(|line| Some(line) == key.as_deref()), "{call}changed its key to {key:?}");
    }
    assert_eq!(admin.verify(|_| {}).await.unwrap().damage, [""; 0]);
    engine.shutdown(Duration::ZERO).await.unwrap();
}

async fn check_runs(engine: &Engine) {
    for id in RUNS.into_iter().chain(["timed"]) {
        let undone =
            ["cancelled", "child-stuck", "compensated", "compensating", "settling", "stuck"].contains(&id);
        match engine.saga::<Checkout>(id).outcome().await.unwrap() {
            Outcome::Completed(order) if !undone => {
                let notes: &[&str] = match id {
                    "signalled" => &["in the tail", "ada"],
                    "waiting" => &["a timer"],
                    "paused" => &["bob"],
                    _ => &[],
                };
                assert_eq!(
                    (order.charge, &order.notes[..]),
                    (
                        (id != "skipped").then_some(42),
                        &notes.iter().map(|note| (*note).to_owned()).collect::<Vec<_>>()[..]
                    ),
                    "{id}"
                );
            }
            Outcome::Compensated(cause) if id == "compensated" => {
                assert_eq!(cause.failure().unwrap().detail(), Some(7));
            }
            Outcome::Compensated(_) if undone => {}
            other => panic!("{id} is {other:?}"),
        }
    }
    assert_eq!(engine.saga::<Subscription>("yearly").outcome().await.unwrap(), Outcome::Completed(48));
}

async fn check_entities(engine: &Engine) {
    let account =
        async |id| engine.entity::<Account>(id).inspect(|cents, count| (*cents, count)).await.unwrap();
    assert_eq!(engine.entity::<Account>("ada").ask_once("a key", Command::Add(100)).await.unwrap(), Ok(165));
    assert_eq!(
        [account("ada").await, account("fussy").await, account("erased").await],
        [(360, 69), (13, 3), (0, 1)]
    );
    assert_eq!(account("till").await.0, 12 * 5);
    let large = engine.events::<Account>().by_tag("large").current().to_vec().await.unwrap();
    assert_eq!(
        Vec::from_iter(large.iter().map(|large| &large.event)),
        [&Event::Added(100), &Event::Added(200)]
    );
    assert_eq!(large[0].metadata, [("by".to_owned(), "the till".to_owned())]);
    assert_eq!(engine.view::<Totals>().get("ada").await.unwrap(), Some(300));

    let cart = async |id| {
        engine.state::<Cart>(id).inspect(|items, revision| (items.join(" "), revision)).await.unwrap()
    };
    assert_eq!([cart("full").await, cart("deleted").await], [("tea jam".to_owned(), 2), (String::new(), 2)]);
    let prefs = async |id| {
        let found = engine.records::<Prefs>().get(id).await.unwrap();
        (found.value.map(|prefs| prefs.theme), found.revision)
    };
    assert_eq!([prefs("ada").await, prefs("deleted").await], [(Some("dark".to_owned()), 1), (None, 2)]);
    assert_eq!(prefs("erased").await.0, None);
}
