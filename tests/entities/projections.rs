//! Projections to the outside, and views in the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redrive::admin::Action;
use redrive::store::Read;
use redrive::{BoxError, Builder, Envelope, Projection, Snapshots, View};
use redrive_testkit::{CrashTest, Fault, Operation};

use crate::app::{App, Log, assert_mentions};
use crate::counter::Command::{Add, AddAll};
use crate::counter::Event::{self, Added};
use crate::counter::{Counter, configure};

/// Says, from the number of the call and the event, whether the handler fails.
#[derive(Clone)]
struct Trouble(fn(usize, &Event) -> bool, Arc<AtomicUsize>);

impl Trouble {
    fn check(&self, event: &Event) -> Result<(), BoxError> {
        if self.0(self.1.fetch_add(1, Ordering::SeqCst) + 1, event) {
            Err("it is down".into())
        } else {
            Ok(())
        }
    }
}

/// Takes a millisecond for each event.
#[derive(Clone)]
struct Sink(Trouble, Log<Envelope<Event>>);

impl Projection for Sink {
    const NAME: &str = "sink";
    type Source = Counter;

    async fn handle(&self, event: &Envelope<Event>) -> Result<(), BoxError> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.0.check(&event.event)?;
        self.1.push(event.clone());
        Ok(())
    }
}

/// The sum for each id, and for `all`. Adding 0 deletes an id's row.
#[derive(Clone)]
struct Sums(Trouble);

impl View for Sums {
    const NAME: &str = "sums";
    type Source = Counter;
    type Row = u64;

    fn keys(&self, event: &Envelope<Event>) -> Vec<String> {
        vec![format!("id/{}", event.id), "all".to_owned()]
    }

    fn fold(&self, key: &str, sum: &mut Option<u64>, event: &Envelope<Event>) -> Result<(), BoxError> {
        match event.event {
            Added(0) if key != "all" => *sum = None,
            Added(amount) => *sum.get_or_insert(0) += amount,
            _ => {}
        }
        if key == "all" { self.0.check(&event.event) } else { Ok(()) }
    }
}

fn world(fails: fn(usize, &Event) -> bool) -> (Sink, Sums) {
    (Sink(Trouble(fails, Arc::default()), Log::default()), Sums(Trouble(fails, Arc::default())))
}

fn builder((sink, sums): &(Sink, Sums)) -> Builder {
    Counter::default().builder().projection(sink.clone()).view(sums.clone())
}

async fn open(fails: fn(usize, &Event) -> bool) -> (App, Log<Envelope<Event>>) {
    let world = world(fails);
    let seen = world.0.1.clone();
    (App::open(move || builder(&world)).await, seen)
}

async fn catch_up(app: &App) -> Option<u64> {
    app.engine.projection::<Sink>().caught_up().await.unwrap();
    app.engine.view::<Sums>().projection().caught_up().await.unwrap();
    app.engine.view::<Sums>().get("all").await.unwrap()
}

fn sequences(seen: &Log<Envelope<Event>>) -> Vec<u64> {
    seen.take().iter().map(|event| event.sequence).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_and_a_crash_skip_nothing_and_repeat_only_from_the_stored_offset() {
    configure(|options| options.snapshots(Snapshots::never()));
    let (mut app, seen) = open(|call, _| call == 1000).await;
    let append = |app: &App| {
        Vec::from_iter((0..16).map(|id| {
            let counter = app.counter(&id.to_string());
            tokio::spawn(async move {
                while counter.inspect(|count, _| count.total).await? < 250 {
                    counter.ask(Add(1)).await?.unwrap();
                    tokio::time::sleep(Duration::from_millis(15)).await;
                }
                Ok::<_, redrive::Error>(())
            })
        }))
    };
    append(&app);
    while seen.count() < 2500 {
        app.advance(Duration::from_millis(10)).await;
    }
    let saved = app.engine.projection::<Sink>().progress().await.unwrap().offset;
    app.rig.kill(&app.engine).await;
    let before = seen.take();
    assert!(saved <= before.last().unwrap().offset);
    app.start().await;
    for task in append(&app) {
        task.await.unwrap().unwrap();
    }
    assert_eq!(catch_up(&app).await, Some(4000));

    let stored = app.engine.events::<Counter>().all().current().to_vec().await.unwrap();
    let resumed = stored.iter().position(|event| event.offset > saved).unwrap();
    assert!(before == stored[..before.len()] && seen.take() == stored[resumed..]);
    let mut last = BTreeMap::new();
    assert!(
        stored.iter().all(|event| last.insert(&event.id, event.sequence).unwrap_or(0) + 1 == event.sequence)
    );
}

#[tokio::test(start_paused = true)]
async fn a_view_counts_each_event_once_wherever_a_crash_falls() {
    let test = CrashTest::new(|| world(|call, _| call == 2), builder);
    let crashes = test.run(async |engine, _| {
        for (id, amount) in [("a", 1), ("b", 10), ("a", 100)] {
            engine.entity::<Counter>(id).ask_once(amount.to_string(), Add(amount)).await?.unwrap();
            engine.view::<Sums>().projection().caught_up().await?;
        }
        let rows = engine.view::<Sums>().list("", None, 9).await?;
        assert_eq!(rows, [("all", 111), ("id/a", 101), ("id/b", 10)].map(|(key, sum)| (key.to_owned(), sum)));
        Ok(())
    });
    assert!(crashes.await >= 12);
}

#[tokio::test(start_paused = true)]
async fn a_failing_event_backs_off_shows_and_is_never_passed() {
    let (app, seen) = open(|_, event| *event == Added(13)).await;
    app.ask("a", Add(1)).await;
    app.ask("b", Add(13)).await;
    app.ask("a", Add(2)).await;
    app.advance(Duration::from_mins(10)).await;
    for projection in [&app.engine.projection::<Sink>(), app.engine.view::<Sums>().projection()] {
        let progress = projection.progress().await.unwrap();
        assert!((10..25).contains(&progress.failures), "{progress:?}");
        assert_mentions(progress.error.unwrap(), &["event 1", "\"b\"", "it is down"]);
    }
    assert_eq!(sequences(&seen), [1]);
    app.counter("b").erase().await.unwrap();
    assert_eq!(catch_up(&app).await, Some(3));
    assert_eq!(app.engine.projection::<Sink>().progress().await.unwrap().error, None);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_gets_the_event_again() {
    let (app, seen) = open(|call, _| call == 2 && panic!("the handler broke")).await;
    app.ask("a", AddAll(vec![1, 2, 3])).await;
    assert_eq!((catch_up(&app).await, sequences(&seen)), (Some(6), vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_read_error_that_has_passed_is_cleared_without_a_new_event() {
    let (mut app, _) = open(|_, _| false).await;
    app.rig
        .store()
        .set_policy(|operation| matches!(operation, Operation::Read(Read::Log { .. })).then(Fault::io));
    app.reopen().await;
    assert!(app.engine.projection::<Sink>().progress().await.unwrap().error.is_some());
    app.rig.store().heal();
    app.advance(Duration::from_mins(1)).await;
    assert_eq!(app.engine.projection::<Sink>().progress().await.unwrap().error, None);
}

#[tokio::test(start_paused = true)]
async fn a_clean_shutdown_in_the_middle_of_a_page_repeats_nothing() {
    let (mut app, seen) = open(|_, _| false).await;
    app.ask("a", AddAll(vec![1; 500])).await;
    app.advance(Duration::from_millis(50)).await;
    app.engine.shutdown(Duration::from_millis(20)).await.unwrap();
    assert!((1..500).contains(&seen.count()));
    app.start().await;
    catch_up(&app).await;
    assert!(sequences(&seen).into_iter().eq(1..=500));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_starts_again_from_the_first_event_with_an_empty_view() {
    let (app, seen) = open(|_, _| false).await;
    for (id, amount) in [("a", 1), ("b", 2), ("c", 4), ("c", 0)] {
        app.ask(id, Add(amount)).await;
    }
    assert_eq!((catch_up(&app).await, seen.take().len()), (Some(7), 4));
    let sums = app.engine.view::<Sums>();
    assert_eq!(sums.list("id/", Some("id/a"), 9).await.unwrap(), [("id/b".to_owned(), 2)]);

    app.counter("b").erase().await.unwrap();
    sums.projection().rebuild().await.unwrap();
    app.engine.projection::<Sink>().rebuild().await.unwrap();
    assert_eq!((catch_up(&app).await, seen.take().len()), (Some(5), 3));
    assert_eq!(sums.get("id/b").await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_a_restart_and_an_idle_projection_makes_no_commits() {
    let (mut app, seen) = open(|_, _| false).await;
    let sink = app.engine.projection::<Sink>().address().clone();
    app.engine.admin().act(&sink, Action::Pause, None).await.unwrap();
    app.ask("a", Add(1)).await;
    app.reopen().await;
    let commits = app.commits();
    app.advance(Duration::from_hours(1)).await;
    assert_eq!((seen.count(), app.commits()), (0, commits));
    app.engine.admin().act(&sink, Action::Resume, None).await.unwrap();
    assert_eq!((catch_up(&app).await, seen.count()), (Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_view_added_later_reads_its_tag_from_the_start() {
    struct Large;
    impl View for Large {
        const NAME: &str = "large";
        const TAG: Option<&str> = Some("large");
        type Source = Counter;
        type Row = Vec<u64>;

        fn keys(&self, event: &Envelope<Event>) -> Vec<String> {
            vec![event.id.clone(), event.id.clone()]
        }

        fn fold(&self, _: &str, row: &mut Option<Vec<u64>>, event: &Envelope<Event>) -> Result<(), BoxError> {
            row.get_or_insert_default().push(event.sequence);
            Ok(())
        }
    }
    configure(|options| {
        options.tags(|_, event| vec![if *event == Added(1) { "small" } else { "large" }.to_owned()])
    });
    let app = Counter::default().open().await;
    app.ask("a", AddAll(vec![1, 50, 1, 60])).await;
    app.stop().await;
    let app = App::open_on(app.rig, || Counter::default().builder().view(Large)).await;
    let large = app.engine.view::<Large>();
    large.projection().caught_up().await.unwrap();
    assert_eq!(large.get("a").await.unwrap(), Some(vec![2, 4]), "a key that is named twice counts once");
}

#[tokio::test(start_paused = true)]
async fn a_view_that_was_never_registered_says_so_instead_of_looking_empty() {
    let app = Counter::default().open().await;
    let sums = app.engine.view::<Sums>();
    let errors = [
        sums.get("all").await.err(),
        sums.list("", None, 9).await.err(),
        sums.projection().progress().await.err(),
    ];
    for error in errors {
        assert_mentions(error.unwrap(), &["\"sums\"", "not registered"]);
    }
}
