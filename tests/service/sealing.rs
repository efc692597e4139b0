//! Keys that change, go missing or fail.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::TryStreamExt;
use redrive::admin::{Admin, Filter};
use redrive::store::{Item, dump};
use redrive::{
    Address, BoxError, Engine, Family, Keyring, MemoryStore, NodeOptions, Outcome, Plan, Retry, Saga, Sealer,
    Status,
};
use redrive_testkit::{DeployCheck, Rig, VirtualClock};

use crate::common::{HOUR, MINUTE, assert_mentions};
use crate::vault::{Diary, GO, Memo, SORTS, Vault, keyring, keys, planted, sorts_in};

async fn stop(engine: Engine) {
    engine.shutdown(Duration::ZERO).await.unwrap();
}

async fn plain_sorts(admin: &Admin) -> Vec<&'static str> {
    let items = dump(admin.freeze().await.unwrap()).try_concat().await.unwrap();
    let bytes = |item| match item {
        Item::Stream(_, head) => head.note,
        Item::Event(event) => {
            [event.data.payload.bytes(), format!("{:?}", event.data.metadata).as_bytes()].concat()
        }
        Item::Row(row) => [row.key, row.value].concat(),
        Item::Position(_) => Vec::new(),
    };
    sorts_in(&items.into_iter().flat_map(bytes).collect::<Vec<_>>())
}

#[tokio::test(start_paused = true)]
async fn every_sort_of_value_is_plain_without_a_sealer_and_none_with_one() {
    for (is_sealed, expected) in [(false, &SORTS[..]), (true, &[])] {
        let (rig, vault) = (Rig::on(MemoryStore::new()), Vault::default());
        let builder = if is_sealed { vault.builder().sealer(keyring("a")) } else { vault.builder() };
        let engine = rig.open(builder).await.unwrap();
        Vault::fill(&engine).await;
        assert_eq!(plain_sorts(&engine.admin()).await, expected);
        vault.finish(&engine).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_is_sealed_from_some_day_on_and_its_keys_are_rotated() {
    let (rig, vault) = (Rig::on(MemoryStore::new()), Vault::default());
    let engine = rig.open(vault.builder()).await.unwrap();
    Vault::fill(&engine).await;
    stop(engine).await;
    for (id, ids) in [("first", "a"), ("second", "ba")] {
        let engine = rig.open(vault.builder().sealer(keyring(ids))).await.unwrap();
        engine.records::<Memo>().put(id, &Memo(id.to_owned()), 0).await.unwrap();
        engine.saga::<Vault>("stuck").signal(GO, String::new()).await.unwrap();
        stop(engine).await;
    }
    let engine = rig.open(vault.builder().sealer(keyring("b"))).await.unwrap();
    assert!(engine.records::<Memo>().get("second").await.is_ok());
    assert_mentions(engine.records::<Memo>().get("first").await.unwrap_err(), &["sealed", "key-a"]);
    stop(engine).await;
    vault.finish(&rig.open(vault.builder().sealer(keyring("cba"))).await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn a_missing_key_blocks_a_run_and_loses_nothing() {
    let (memory, vault) = (MemoryStore::new(), Vault::default());
    let rig = Rig::on(memory.clone());
    let engine = rig.open(vault.builder().sealer(keyring("a"))).await.unwrap();
    Vault::fill(&engine).await;
    stop(engine).await;

    let same_id_other_key = format!("key-a:{}", "0".repeat(64)).parse::<Keyring>().unwrap();
    for builder in
        [vault.builder(), vault.builder().sealer(keyring("b")), vault.builder().sealer(same_id_other_key)]
    {
        let engine = rig.open(builder).await.unwrap();
        let (run, admin) = (engine.saga::<Vault>("stuck"), engine.admin());
        let Outcome::Blocked(reason) = run.outcome().await.unwrap() else { panic!("it is not blocked") };
        assert_mentions(reason, &["sealed", "key-a"]);
        assert!(
            run.cancel().await.is_err() && engine.entity::<Diary>("ada").ask(String::new()).await.is_err()
        );
        rig.clock().advance(HOUR).await;
        assert_eq!(admin.runs(&Filter::default().status(Status::Blocked), None, 9).await.unwrap().len(), 1);
        let verified = admin.verify(|_| {}).await.unwrap();
        assert!(
            verified.damage.is_empty() && verified.sealed > 0 && engine.health().is_healthy(),
            "{verified:?}"
        );
        assert_eq!(plain_sorts(&admin).await, [""; 0]);
        stop(engine).await;
    }

    let check =
        async |builder| DeployCheck::new(builder).run(&Admin::of_store(memory.clone())).await.unwrap();
    assert!(check(vault.builder().sealer(keyring("a"))).await.is_empty());
    assert_mentions(&check(vault.builder().sealer(keyring("b"))).await[0], &["key-a"]);

    vault.mend();
    let engine = rig.open(vault.builder().sealer(keyring("ab"))).await.unwrap();
    rig.clock().advance(MINUTE).await;
    assert_eq!(
        engine.admin().runs(&Filter::default().status(Status::Stuck), None, 9).await.unwrap().len(),
        1
    );
    vault.finish(&engine).await;
}

/// Reads the memo that its input names.
struct Reading(Arc<OnceLock<Engine>>);

impl Saga for Reading {
    const NAME: &str = "reading";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("read", async |reading: &Self, _, id: &String| {
            Ok(reading.0.get().unwrap().records::<Memo>().get(id).await?.revision)
        })
        .retry(Retry::never());
    }
}

async fn open_reading(rig: &Rig, ids: &str) -> Engine {
    let slot = Arc::new(OnceLock::new());
    let engine = rig.open(Engine::builder().saga(Reading(slot.clone())).sealer(keyring(ids))).await.unwrap();
    slot.get_or_init(|| engine).clone()
}

#[tokio::test(start_paused = true)]
async fn a_step_that_reads_what_its_engine_cannot_open_waits_for_the_key_and_is_not_undone() {
    let rig = Rig::on(MemoryStore::new());
    let engine = open_reading(&rig, "a").await;
    engine.records::<Memo>().put("ada", &Memo(String::new()), 0).await.unwrap();
    stop(engine).await;

    let engine = open_reading(&rig, "b").await;
    let run = engine.saga::<Reading>("run");
    run.start("ada".to_owned()).await.unwrap();
    rig.clock().advance(HOUR).await;
    assert!(!run.view().await.unwrap().status.is_finished());
    stop(engine).await;
    let engine = open_reading(&rig, "ba").await;
    engine.saga::<Reading>("run").outcome().await.unwrap().into_result().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_outcome_of_a_finished_run_whose_key_is_gone_is_an_error() {
    let rig = Rig::on(MemoryStore::new());
    let engine = open_reading(&rig, "a").await;
    engine.saga::<Reading>("run").start_and_wait("nobody".to_owned()).await.unwrap().into_result().unwrap();
    stop(engine).await;
    let error = open_reading(&rig, "b").await.saga::<Reading>("run").outcome().await.unwrap_err();
    assert_mentions(error, &["reading", "sealed", "key-a"]);
}

/// It fails, or panics, for one run.
struct Moody(Keyring, Arc<AtomicBool>);

impl Sealer for Moody {
    fn seal(&self, owner: &Address, plain: &[u8]) -> Result<(String, Vec<u8>), BoxError> {
        match owner.id() {
            "refused" if self.1.load(Ordering::SeqCst) => Err("the vault is shut".into()),
            "panicking" => panic!("the vault is on fire"),
            _ => self.0.seal(owner, plain),
        }
    }

    fn open(&self, owner: &Address, key_id: &str, sealed: &[u8]) -> Result<Vec<u8>, BoxError> {
        self.0.open(owner, key_id, sealed)
    }
}

#[tokio::test(start_paused = true)]
async fn a_sealer_that_fails_stores_nothing_of_that_decision_and_holds_up_no_other() {
    let (rig, vault, fails) =
        (Rig::on(MemoryStore::new()), Vault::default(), Arc::new(AtomicBool::new(true)));
    vault.mend();
    let engine = rig.open(vault.builder().sealer(Moody(keyring("a"), fails.clone()))).await.unwrap();
    let start = async |id| engine.saga::<Vault>(id).start(Vec::new()).await;
    let (refused, panicking, other) = tokio::join!(start("refused"), start("panicking"), start("other"));
    assert_mentions(refused.unwrap_err(), &["sealer", "refused", "the vault is shut"]);
    assert_mentions(panicking.unwrap_err(), &["the vault is on fire"]);
    other.unwrap();

    // The engine's own work waits for it, and is not undone.
    fails.store(false, Ordering::SeqCst);
    let run = engine.saga::<Vault>("refused");
    run.start_or_signal(Vec::new(), GO, String::new()).await.unwrap();
    fails.store(true, Ordering::SeqCst);
    rig.clock().advance(MINUTE).await;
    fails.store(false, Ordering::SeqCst);
    rig.clock().advance(MINUTE).await;
    run.outcome().await.unwrap().into_result().unwrap();
}

#[tokio::test(start_paused = true)]
async fn nodes_with_a_sealer_serve_each_other() {
    let (memory, clock, vault) = (MemoryStore::new(), VirtualClock::default(), Vault::default());
    let join = async |ids| {
        let builder = vault.builder().sealer(keyring(ids)).clock(clock.clone());
        builder.node_options(NodeOptions::default().build("one")).join_store(memory.clone()).await.unwrap()
    };
    let (old, new) = (join("ab").await, join("ba").await);
    clock.advance(MINUTE).await;
    Vault::fill(&old).await;
    assert_eq!(plain_sorts(&Admin::of_store(memory.clone())).await, [""; 0]);
    vault.finish(&new).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_cannot_join_unless_it_and_the_others_can_open_what_each_seals() {
    for (first, second, cause) in
        [("a", "", "key-a"), ("a", "b", "key-a"), ("a", "ba", "key-b"), ("", "a", "key-a")]
    {
        for is_client in [false, true] {
            let memory = MemoryStore::new();
            let join = async |ids: &str, options| {
                let builder = Engine::builder().node_options(options);
                let builder = if ids.is_empty() { builder } else { builder.sealer(keyring(ids)) };
                builder.join_store(memory.clone()).await
            };
            let options = NodeOptions::default().build("one");
            let elder = join(first, options.clone().name("elder")).await.unwrap();
            assert_mentions(
                join(second, options.clone().client(is_client)).await.unwrap_err(),
                &["elder", cause],
            );
            assert_eq!(elder.admin().nodes().await.unwrap().len(), 1);
            stop(elder).await;
            join(second, options).await.unwrap();
        }
    }
}

#[test]
fn a_keyring_opens_a_value_only_unchanged_and_for_its_owner() {
    let (keys, owner) = (keyring("a"), |id| Address::new(Family::Saga, "vault", id));
    let (id, mut sealed) = keys.seal(&owner("ada"), planted("input").as_bytes()).unwrap();
    assert_ne!(keys.seal(&owner("ada"), planted("input").as_bytes()).unwrap().1, sealed);
    assert_eq!(keys.open(&owner("ada"), &id, &sealed).unwrap(), planted("input").as_bytes());
    assert!(
        keys.open(&owner("eve"), &id, &sealed).is_err()
            && keys.open(&owner("ada"), &id, &sealed[..9]).is_err()
    );
    sealed[30] ^= 1;
    assert!(keys.open(&owner("ada"), &id, &sealed).is_err());
}

#[test]
fn keys_are_read_as_people_write_them_and_no_error_shows_one() {
    let untidy = format!("\u{feff} key-a : {} \r\nkey-b:{},\n", "A".repeat(64), "b".repeat(64));
    assert_eq!(format!("{:?}", untidy.parse::<Keyring>().unwrap()), r#"{"key-a", "key-b"}"#);
    for (text, cause) in [
        ("a".repeat(64), "a colon"),
        (format!("k:{}", "a".repeat(63)), "64 hex"),
        (keys("aa"), "its id"),
        (" ".to_owned(), "none"),
    ] {
        let error = text.parse::<Keyring>().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("aaaa"), "{error}");
    }
}
