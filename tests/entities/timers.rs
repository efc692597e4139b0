//! Entities' own timers when they fail, and when many come due at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use redrive::store::Read;
use redrive::{Context, Limit, MemoryStore, Outcome, Plan, Saga, Timestamp};
use redrive_testkit::{Rig, VirtualClock};

use crate::app::{App, assert_mentions};
use crate::common::HOUR;
use crate::counter::Command::{Add, Custom, Panic};
use crate::counter::Event::Added;
use crate::counter::{Count, Counter, configure};
use crate::tampered::Tampered;

async fn failures(app: &App, id: &str) -> u32 {
    let mut timers = app.engine.admin().timers_of(app.counter(id).address()).await.unwrap();
    assert_mentions(timers[0].error.take().unwrap(), &["the handler broke"]);
    timers[0].failures
}

#[tokio::test(start_paused = true)]
async fn a_timer_whose_handler_panics_backs_off_visibly_and_the_others_fire() {
    let counter = Counter::custom(|cx, _, _| {
        cx.none()
            .timer("bad", HOUR, Panic)
            .timer("good", HOUR, Add(1))
            .timer("later", 3 * HOUR, Add(2))
            .reply(0)
    });
    let mut app = counter.open().await;
    app.ask("a", Custom(0)).await;
    app.advance(2 * HOUR).await;
    let before = failures(&app, "a").await;
    assert!((10..30).contains(&before), "{before} failures");
    app.reopen().await;
    app.advance(HOUR).await;
    assert!((10..15).contains(&(failures(&app, "a").await - before)));
    assert_eq!(app.amounts("a").await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_timer_keeps_its_backoff_when_each_recovery_sets_it_again() {
    let recovered = Arc::new(|cx: &Context<Counter>, _: &Count, _| {
        cx.none().timer("overdue", Timestamp::from_unix_micros(0), Panic).no_reply()
    });
    let app = Counter { recovered: Some(recovered), ..Counter::default() }.open().await;
    app.ask("a", Add(1)).await;
    app.advance(Duration::from_secs(1)).await;
    assert_eq!(failures(&app, "a").await, 3);
}

/// Its one step ends only in a build that is `finishing`.
struct Errand {
    finishing: bool,
}

impl Saga for Errand {
    const NAME: &str = "errand";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("run", async |errand, _, ()| {
            if !errand.finishing {
                std::future::pending::<()>().await;
            }
            Ok(())
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_timers_and_sagas_keeps_to_the_permits_and_lets_new_work_by() {
    const ENTITIES: usize = 3000;
    const SAGAS: usize = 300;
    const REPLAY: Duration = Duration::from_secs(1);
    // Shorter than the wait for a permit, which must not count.
    configure(|options| options.recovery_timeout(2 * REPLAY));
    let counter = Counter::custom(|cx, _, _| cx.persist(Added(1)).timer("t", HOUR, Add(2)).reply(0));
    let (memory, ids) = (MemoryStore::new(), |count| (0..count).map(|id: usize| id.to_string()));
    let rig = Rig::on(memory.clone());
    let engine = rig.open(counter.builder().saga(Errand { finishing: false })).await.unwrap();
    join_all(ids(ENTITIES).map(async |id| engine.entity::<Counter>(id).ask(Custom(0)).await.unwrap())).await;
    join_all(ids(SAGAS).map(async |id| engine.saga::<Errand>(id).start(()).await.unwrap())).await;
    engine.shutdown(Duration::ZERO).await.unwrap();
    counter.lifecycle.take();

    let replays = Arc::new([0, 0].map(AtomicUsize::new));
    let counts = replays.clone();
    let slow = Tampered(memory, move |read, found| {
        let counts = counts.clone();
        async move {
            if let (Read::Events { .. }, [running, most]) = (read, &*counts) {
                most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                tokio::time::sleep(REPLAY).await;
                running.fetch_sub(1, Ordering::SeqCst);
            }
            found
        }
    });
    let clock = VirtualClock::at(rig.clock().now() + 2 * HOUR);
    let builder = counter.builder().saga(Errand { finishing: true }).limit(Limit::Recoveries, 64);
    let engine = builder.clock(clock.clone()).open_store(slow).await.unwrap();
    clock.settle().await;
    assert_eq!(engine.entity::<Counter>("new").ask(Add(7)).await.unwrap(), Ok(7));
    assert_eq!(counter.lifecycle.take(), ["new at 0, replayed 0"]);

    clock.advance(Duration::from_mins(1)).await;
    assert_eq!(replays[1].load(Ordering::SeqCst), 64);
    let recoveries = counter.lifecycle.take();
    assert!(recoveries.len() == ENTITIES && recoveries.iter().all(|news| news.ends_with("at 1, replayed 1")));
    for id in ids(ENTITIES) {
        assert_eq!(
            engine.entity::<Counter>(id).inspect(|count, _| count.amounts.clone()).await.unwrap(),
            [1, 2]
        );
    }
    for id in ids(SAGAS) {
        assert!(matches!(engine.saga::<Errand>(id).outcome().await.unwrap(), Outcome::Completed(())));
    }
}
