//! Making a store that holds every kind of record.

use std::time::Duration;

use redrive::admin::{Action, Admin};
use redrive::store::FileStore;
use redrive::{Engine, FileOptions, Headers, Missed, Overlap, Schedule, to};
use redrive_testkit::{FakeDisk, SeededEntropy, VirtualClock};

use crate::app::{
    APPROVAL, Account, Cart, Checkout, Command, DAY, Mail, NOTE, Order, Outside, Prefs, Subscription,
};

use crate::depot::Depot;
use crate::vault::Vault;

pub const RUNS: [&str; 18] = [
    "asking",
    "blocked",
    "cancelled",
    "child-stuck",
    "compensated",
    "compensating",
    "completed",
    "forked",
    "in-flight",
    "paused",
    "retrying",
    "settling",
    "signalled",
    "skipped",
    "sleeping",
    "stuck",
    "waiting",
    "ünïcode\0 <id>",
];

/// The clock's time when the store was made is within a minute of this long after its default.
pub const AGE: Duration = Duration::from_hours(40);

pub async fn open_file(disk: &FakeDisk) -> FileStore {
    FileStore::open_on(disk.clone(), FileOptions::default().inline(true)).await.unwrap()
}

/// The file as a power cut leaves it, with some of its index flushed, some in the tail and some in the ring.
pub async fn fill(outside: &Outside) -> Vec<u8> {
    let (disk, clock, entropy) = (FakeDisk::new(0), VirtualClock::default(), SeededEntropy::new(1));
    let open = async |is_later| {
        let builder =
            Depot { is_mended: false, is_later }.register(Vault::default().register(outside.builder()));
        let builder = builder
            .attention_after_silence(Duration::from_mins(5))
            .clock(clock.clone())
            .entropy(entropy.clone());
        builder.open_store(open_file(&disk).await).await.unwrap()
    };
    let engine = open(false).await;
    engine.saga::<Subscription>("yearly").start(0).await.unwrap();
    Depot::begin(&engine).await;
    clock.advance(AGE - Duration::from_mins(10)).await;
    fill_entities(&engine, &clock).await;
    fill_timers(&engine).await;
    fill_runs(&engine, &clock).await;
    Depot::fill(&engine, &clock).await;
    Headers::new().with("by", "ada").scope(Vault::fill(&engine)).await;
    clock.advance(Duration::from_secs(570)).await;
    engine.shutdown(Duration::ZERO).await.unwrap();

    let (admin, paused) = (Admin::of_store(open_file(&disk).await), engine.saga::<Checkout>("paused"));
    admin.act(paused.address(), Action::Pause, Some("left in a closed file")).await.unwrap();
    drop(admin);
    let engine = open(true).await;
    engine.saga::<Checkout>("signalled").signal(NOTE, "in the tail".to_owned()).await.unwrap();
    clock.advance(Duration::from_secs(1)).await;
    let bytes = disk.bytes();
    engine.shutdown(Duration::ZERO).await.unwrap();
    bytes
}

async fn fill_entities(engine: &Engine, clock: &VirtualClock) {
    let ask = async |id, command| engine.entity::<Account>(id).ask(command).await.unwrap().unwrap();
    for _ in 0..65 {
        ask("ada", Command::Add(1)).await;
    }
    engine.entity::<Account>("ada").ask_once("a key", Command::Add(100)).await.unwrap().unwrap();
    clock.advance(Duration::from_secs(5)).await;
    ask("ada", Command::Add(200)).await;
    ask("ada", Command::AddIn(DAY, 1)).await;
    ask("ada", Command::Give("fussy".to_owned(), 6)).await;
    ask("fussy", Command::AddIn(Duration::ZERO, 2)).await;
    ask("erased", Command::Add(9)).await;
    engine.entity::<Account>("erased").erase().await.unwrap();

    for (id, item) in
        [("full", Some("tea")), ("full", Some("jam")), ("deleted", Some("tea")), ("deleted", None)]
    {
        engine.state::<Cart>(id).ask(item.map(str::to_owned)).await.unwrap().unwrap();
    }
    let records = engine.records::<Prefs>();
    for id in ["ada", "deleted", "erased"] {
        records.put(id, &Prefs { theme: "dark".to_owned() }, 0).await.unwrap();
    }
    records.delete("deleted", 1).await.unwrap();
    records.erase("erased").await.unwrap();
}

async fn fill_timers(engine: &Engine) {
    let (timers, mail) = (engine.timers(), |subject: &str| to::job::<Mail>(subject.to_owned()));
    let nightly = Schedule::cron("0 2 * * *", "Europe/Berlin").unwrap();
    let often = Schedule::every(Duration::from_hours(5)).unwrap().missed(Missed::Skip).overlap(Overlap::Skip);
    timers.set("nightly", nightly, mail("nightly")).await.unwrap();
    timers.set("often", often.clone(), mail("often")).await.unwrap();
    timers.set("paused", often, mail("paused")).await.unwrap();
    timers.pause("paused").await.unwrap();
    let start = to::saga::<Checkout>("timed").start(Order::new("timed")).on_completed(mail("timed is done"));
    timers.set("start", DAY, start).await.unwrap();
    let approve = to::saga::<Checkout>("waiting").signal(APPROVAL, "a timer".to_owned()).once("once");
    timers.set("signal", DAY, approve).await.unwrap();
}

async fn fill_runs(engine: &Engine, clock: &VirtualClock) {
    let (run, admin) = (|id| engine.saga::<Checkout>(id), engine.admin());
    for id in RUNS {
        run(id).start(Order::new(id)).await.unwrap();
    }
    clock.settle().await;
    run("signalled").signal_once("a key", APPROVAL, "ada".to_owned()).await.unwrap();
    run("cancelled").cancel().await.unwrap();
    admin.act(run("skipped").address(), Action::Skip, Some("charged by hand")).await.unwrap();
    admin.act(run("stuck").address(), Action::Retry, None).await.unwrap();
}
