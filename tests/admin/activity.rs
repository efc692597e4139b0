//! Following the log through long runs, page by page.

use redrive::admin::{Action, Activity};
use redrive::{Engine, Format, Offset, Plan, Saga, SagaOptions, Signal};
use redrive_testkit::Rig;

use crate::common::{SECOND, paused_runtime};

/// Handles as many items as its input says, `AT_ONCE` at a time.
struct Batch<const AT_ONCE: u32>;

impl<const AT_ONCE: u32> Saga for Batch<AT_ONCE> {
    const NAME: &str = "batch";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        let handle = |plan: &mut Plan<Self, u32>| _ = plan.step("handle", async |_, _, _| Ok(()));
        plan.for_each("items", |count| (0..*count).collect(), handle).concurrency(AT_ONCE as _);
    }
}

const GO: Signal<()> = Signal::new("go");

/// Holds its text, and begins again at each signal.
struct Holder;

impl Saga for Holder {
    const NAME: &str = "holder";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.wait("told", GO);
        plan.restart_if("again", |text| text == "again");
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().input_format(Format::postcard()).data_format(Format::postcard())
    }
}

/// Reads to the end as an application would, with a new `Admin` for each page.
async fn follow(engine: &Engine, after: &mut Offset) -> Vec<Activity> {
    let mut all = Vec::new();
    loop {
        let (happened, reached) = engine.admin().activity(*after).await.unwrap();
        all.extend(happened);
        if std::mem::replace(after, reached) == reached {
            return all;
        }
    }
}

fn events(happened: &[Activity]) -> Vec<&str> {
    happened.iter().map(|activity| &*activity.event).collect()
}

/// Runs a batch, and follows the whole log. Returns the reads and the bytes read for each 1,000 items.
async fn cost_of_following<const AT_ONCE: u32>(items: u32) -> [usize; 2] {
    let rig = Rig::default();
    let engine = rig.open(Engine::builder().saga(Batch::<AT_ONCE>)).await.unwrap();
    let run = engine.saga::<Batch<AT_ONCE>>("all");
    run.start(items).await.unwrap();
    run.outcome().await.unwrap();

    let before = rig.store().traffic();
    let happened = follow(&engine, &mut Offset::from(0)).await;
    let after = rig.store().traffic();
    let told = events(&happened);
    for event in ["started", "confirmed"] {
        assert_eq!(told.iter().filter(|other| **other == event).count(), items as usize, "{event}");
    }
    let detail = engine.admin().run(run.address()).await.unwrap();
    assert_eq!(told.len() as u64, detail.earlier_history + detail.history.len() as u64);
    assert!(told.ends_with(&Vec::from_iter(detail.history.iter().map(|entry| entry.event))));
    [after.reads - before.reads, after.bytes_read - before.bytes_read]
        .map(|cost| cost * 1000 / items as usize)
}

#[tokio::test(start_paused = true)]
async fn a_long_run_is_told_whole_and_read_in_proportion_to_its_length() {
    let (small, large) = (cost_of_following::<1>(2500).await, cost_of_following::<1>(10_000).await);
    println!("reads and bytes for each 1,000 items: {small:?} of 2,500, {large:?} of 10,000");
    assert!(large[0] <= small[0] && large[1] * 10 <= small[1] * 11, "{small:?}, then {large:?}");
}

#[tokio::test(start_paused = true)]
async fn a_decision_with_more_entries_than_a_history_holds_is_told_whole() {
    cost_of_following::<1024>(1024).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_may_begin_anywhere_beside_another() {
    let engine = Rig::default().open(Engine::builder().saga(Batch::<1>)).await.unwrap();
    let run = engine.saga::<Batch<1>>("all");
    run.start(1500).await.unwrap();
    run.outcome().await.unwrap();
    let (first_page, mut reached) = engine.admin().activity(Offset::START).await.unwrap();
    let late = follow(&engine, &mut Offset::from(700)).await;
    let whole = [first_page, follow(&engine, &mut reached).await].concat();
    assert!(late.len() > 1500 && late.len() < whole.len() && whole.ends_with(&late));
}

#[tokio::test(start_paused = true)]
async fn a_run_is_followed_through_a_restart_and_a_new_run_under_its_id() {
    let rig = Rig::default();
    let engine = rig.open(Engine::builder().saga(Holder)).await.unwrap();
    let (run, mut after) = (engine.saga::<Holder>("a"), Offset::START);
    run.start("again".to_owned()).await.unwrap();
    assert_eq!(events(&follow(&engine, &mut after).await), ["run started", "waiting"]);
    run.signal(GO, ()).await.unwrap();
    rig.clock().settle().await;
    assert_eq!(events(&follow(&engine, &mut after).await), ["run restarted", "waiting"]);

    run.cancel().await.unwrap();
    run.outcome().await.unwrap();
    engine.admin().act(run.address(), Action::Forget, None).await.unwrap();
    run.start("once".to_owned()).await.unwrap();
    assert_eq!(events(&follow(&engine, &mut after).await), ["run started", "waiting"]);
}

#[test]
fn following_many_large_runs_keeps_only_some_in_memory() {
    const MIB: usize = 1 << 20;
    let runtime = paused_runtime();
    let _context = runtime.enter();
    let (rig, mut after) = (Rig::default(), Offset::START);
    let engine = runtime.block_on(rig.open(Engine::builder().saga(Holder))).unwrap();
    let mut held = 0;
    for number in 0..256 {
        runtime.block_on(async {
            engine.saga::<Holder>(&number.to_string()).start("x".repeat(MIB / 2)).await.unwrap();
            rig.clock().advance(SECOND).await;
        });
        let read = || assert_eq!(runtime.block_on(follow(&engine, &mut after)).len(), 2);
        held += allocation_counter::measure(read).bytes_current;
        assert!(held < 70 * MIB as i64, "{held} bytes after {number} runs");
    }
}
