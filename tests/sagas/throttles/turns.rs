//! The order in which waiters are admitted.

use redrive::{Job, JobOptions, StepContext, StepError};

use super::*;

#[tokio::test(start_paused = true)]
async fn keys_take_turns_and_each_is_first_come_first_served() {
    let app = throttled(ONE).await;
    app.start_each("a9 a3 a7 a1 b5 b2 c1").await;
    app.pass(MINUTE).await;
    let callers = app.callers("s");
    let of = |tenant| Vec::from_iter(callers.split(' ').filter(|id| id.starts_with(tenant))).join(" ");
    assert_eq!((of('a'), of('b')), ("a9 a3 a7 a1".into(), "b5 b2".into()));
    let mut first_round = Vec::from_iter(callers.split(' ').skip(1).take(3));
    first_round.sort_unstable();
    assert_eq!(first_round, ["a3", "b5", "c1"]);
    assert_eq!(app.world.millis("s"), [0, 1000, 2000, 3000, 4000, 5000, 6000]);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn behind_2000_runs_of_one_tenant_another_waits_at_most_one_turn() {
    for other in ["a1", "z1"] {
        let app = throttled(ONE).await;
        app.start_many("m", 2000).await;
        app.pass(SECOND * 3 + MILLISECOND).await;
        let before = app.world.calls().len();
        app.start_each(other).await;
        app.pass(SECOND * 2).await;
        assert!(app.world.calls()[before..].iter().take(2).any(|call| call.run == other));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_at_its_limit_delays_no_other() {
    let app = throttled(Throttle::new("tenant").at_once(4).at_once_per_key(2)).await;
    app.start_many("a", 500).await;
    app.start_each("b1 c1 d1").await;
    assert_eq!(app.callers("s").split(' ').skip(2).collect::<Vec<_>>(), ["b1", "c1"]);
    app.pass(SECOND * 300).await;
    let times = Vec::from_iter(app.world.calls().into_iter().filter(|call| call.run.starts_with('a')));
    assert_eq!(times.len(), 500);
    assert!(times.windows(3).all(|three| three[2].time.since(three[0].time) >= SECOND));
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_key_at_its_limit_holds_no_permit_of_a_wider_throttle() {
    const ALL: Throttle = Throttle::new("all").at_once(4);
    const TENANT: Throttle = Throttle::new("tenant").at_once_per_key(1);
    for tenant in [TENANT, TENANT.rate(100, SECOND)] {
        let app = app(move |plan| _ = plan.work("s").throttle(ALL).throttle_by(tenant, Data::tenant)).await;
        app.world.always("s", Answer::Take(SECOND));
        app.start_each("a1 a2 a3 a4 a5 a6 b1").await;
        assert_eq!(app.callers("s"), "a1 b1");
        app.pass(MINUTE).await;
        app.assert_drained().await;
    }
}

#[tokio::test(start_paused = true)]
async fn more_keys_than_are_hinted_are_all_served() {
    let app = throttled(Throttle::new("tenant").at_once(100).at_once_per_key(1)).await;
    let start = async |number: usize| {
        let data = Data { n: 0, notes: vec![(number % 1500).to_string()] };
        app.run_of(&number.to_string()).start(data).await.unwrap();
    };
    futures::future::join_all((0..3000).map(start)).await;
    app.pass(SECOND * 32).await;
    assert_eq!(app.world.calls().len(), 3000);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_priority_is_a_head_start_and_so_starves_nobody() {
    let head_start = |data: &Data| if data.tenant() == "v" { MINUTE } else { Duration::ZERO };
    let app = app(move |plan| _ = plan.work("s").throttle(ONE).priority(head_start)).await;
    let hold = app.world.hold("s");
    app.start_each("a1 a2").await;
    app.pass(SECOND * 50).await;
    app.start_each("v1").await;
    app.pass(SECOND * 20).await;
    app.start_each("v2").await;
    hold.release();
    app.pass(SECOND).await;
    assert_eq!(app.callers("s"), "a1 v1 a2 v2");
}

#[tokio::test(start_paused = true)]
async fn undos_go_ahead_of_new_work() {
    let app = app(|plan| {
        plan.work("s").throttle(ONE);
        plan.wait("go", GO);
    })
    .await;
    app.start_each("z1").await;
    app.world.always("s", Answer::Take(SECOND));
    app.start_each("a1 a2 a3").await;
    app.run_of("z1").cancel().await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!(app.world.actions(), ["s", "s", "undo s", "s", "s"]);
    assert_eq!(app.world.millis("undo s"), [1000]);
}

#[tokio::test(start_paused = true)]
async fn all_undos_of_one_key_go_ahead_after_many_keys_shared_the_permits() {
    const FOUR: Throttle = Throttle::new("four").at_once(4);
    let app = app(|plan| {
        plan.work("s").throttle_by(FOUR, Data::tenant);
        plan.wait("go", GO);
    })
    .await;
    app.start_each("a1 b1 c1 d1 z1 z2 z3 z4").await;
    app.world.always("s", Answer::Take(SECOND));
    app.world.always("undo s", Answer::Take(SECOND));
    for (undone, new) in [("a1 b1 c1 d1", "m1"), ("z1 z2 z3 z4", "n1 n2 n3")] {
        app.act_on(FOUR, Action::Pause).await.unwrap();
        app.start_each(new).await;
        for id in undone.split(' ') {
            app.tell(id, Action::Cancel).await;
        }
        let before = app.world.calls().len();
        app.act_on(FOUR, Action::Resume).await.unwrap();
        assert_eq!(app.world.actions()[before..], ["undo s"; 4]);
        app.tell(&new[..2], Action::Pause).await;
        app.pass(MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn two_throttles_written_in_either_order_do_not_deadlock() {
    const OTHER: Throttle = Throttle::new("other").at_once(1);
    let app = App::<PLAIN>::with_child(
        |plan| _ = plan.work("s").throttle(ONE).throttle(OTHER),
        |plan| _ = plan.work("s").throttle(OTHER).throttle(ONE),
    )
    .await;
    app.world.always("s", Answer::Take(SECOND));
    for id in 0..10 {
        app.start_each(&format!("a{id}")).await;
        app.engine.saga::<Child>(id.to_string()).start(Data::default()).await.unwrap();
    }
    app.pass(MINUTE).await;
    assert_eq!(app.world.millis("s"), Vec::from_iter((0..20).map(|second| second * 1000)));
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn the_items_of_one_run_queue_one_by_one() {
    let app = app(|plan| {
        plan.for_each("each", Data::items, |plan| _ = plan.work("s").throttle(ONE)).concurrency(8);
    })
    .await;
    app.world.always("s", Answer::Take(SECOND));
    app.start(20).await;
    app.completed().await;
    assert_eq!(app.world.millis("s"), Vec::from_iter((0..20).map(|second| second * 1000)));
    app.assert_drained().await;
}

struct Mail(World);

impl Job for Mail {
    const NAME: &str = "mail";
    type Input = Data;

    async fn run(&self, cx: &StepContext, data: &Data) -> Result<(), StepError> {
        self.0.call("s".into(), cx, data, None).await.map(drop)
    }

    fn options() -> JobOptions<Self> {
        JobOptions::default().throttle_by(ONE, Data::tenant)
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_shares_a_throttle_with_a_saga() {
    let mut app = throttled(ONE).await;
    app.reopen_with(app.builder().job(Mail(app.world.clone()))).await;
    app.start_each("a1").await;
    app.engine.job::<Mail>("mail").start(Data::default()).await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!((app.callers("s"), app.world.millis("s")), ("a1 mail".into(), vec![0, 1000]));
}
