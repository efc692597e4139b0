//! What is done once for the whole cluster: timers, projections, throttles and expiry.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use redrive::admin::Action;
use redrive::{
    Address, BoxError, Builder, Engine, Envelope, Family, Job, JobOptions, Limit, Projection, Schedule,
    StepContext, StepError, Throttle, to,
};
use tokio::time::{Instant, sleep};

use crate::common::{HOUR, MINUTE, SECOND, Score};
use crate::tally::Rare;
use crate::{Node, Site};

#[derive(Clone, Default)]
struct Meter {
    live: Arc<AtomicUsize>,
    most: Arc<AtomicUsize>,
    starts: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Meter {
    async fn work(&self, what: &str) {
        self.starts.lock().unwrap().push((Instant::now(), what.to_owned()));
        self.most.fetch_max(self.live.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        sleep(SECOND).await;
        self.live.fetch_sub(1, Ordering::SeqCst);
    }

    fn started(&self) -> Vec<String> {
        self.starts.lock().unwrap().iter().map(|(_, what)| what.clone()).collect()
    }
}

const FREE: u8 = 0;
const FEW: u8 = 1;
const SLOW: u8 = 2;

struct Chore<const SORT: u8>(Meter);

impl<const SORT: u8> Job for Chore<SORT> {
    const NAME: &str = "chore";
    type Input = ();

    async fn run(&self, cx: &StepContext, _: &()) -> Result<(), StepError> {
        self.0.work(cx.id()).await;
        Ok(())
    }

    fn options() -> JobOptions<Self> {
        match SORT {
            FEW => JobOptions::default().throttle(Throttle::new("few").at_once(3)),
            SLOW => JobOptions::default().throttle(Throttle::new("slow").rate(4, 2 * SECOND)),
            _ => JobOptions::default(),
        }
    }
}

struct Feed(Meter);

impl Projection for Feed {
    const NAME: &str = "feed";
    type Source = Rare;

    async fn handle(&self, event: &Envelope<String>) -> Result<(), BoxError> {
        self.0.work(&event.id).await;
        Ok(())
    }
}

async fn three(site: &Site, application: &impl Fn() -> Builder) -> Vec<Node> {
    join_all(["a", "b", "c"].map(|name| site.join(name, application()))).await
}

/// Replaces each node in turn, twice over.
async fn deploy(site: &Site, nodes: &mut [Node], application: &impl Fn() -> Builder) {
    for turn in 0..6 {
        let next = site.join(&turn.to_string(), application()).await;
        std::mem::replace(&mut nodes[turn % 3], next).shutdown(MINUTE).await.unwrap();
    }
}

async fn start<const SORT: u8>(engine: &Engine, count: usize) {
    try_join_all((0..count).map(async |id| engine.job::<Chore<SORT>>(id.to_string()).start(()).await))
        .await
        .unwrap();
}

async fn through_a_deploy<const SORT: u8>(count: usize) -> Meter {
    let (site, meter) = (Site::default(), Meter::default());
    let application = || Engine::builder().job(Chore::<SORT>(meter.clone()));
    let mut nodes = three(&site, &application).await;
    start::<SORT>(&nodes[0], count).await;
    deploy(&site, &mut nodes, &application).await;
    site.clock.advance(2 * MINUTE).await;
    assert_eq!(meter.started().len(), count);
    let throttles = nodes[0].admin().throttles().await.unwrap();
    assert!(throttles.iter().all(|throttle| throttle.waiters == 0 && throttle.holders.unwrap_or(0) == 0));
    meter
}

#[tokio::test(start_paused = true)]
async fn a_throttle_bounds_the_whole_cluster_through_a_deploy() {
    assert_eq!(through_a_deploy::<FEW>(90).await.most.load(Ordering::SeqCst), 3);
}

#[tokio::test(start_paused = true)]
async fn a_rate_holds_for_the_whole_cluster_through_a_deploy() {
    let starts = through_a_deploy::<SLOW>(90).await.starts.lock().unwrap().clone();
    assert!(starts.windows(5).all(|five| five[4].0 - five[0].0 >= 2 * SECOND - Duration::from_millis(5)));
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_steps_is_each_nodes_own_and_an_operator_pauses_it_on_all() {
    let (site, meter) = (Site::default(), Meter::default());
    let nodes =
        three(&site, &|| Engine::builder().job(Chore::<FREE>(meter.clone())).limit(Limit::Steps, 2)).await;
    let (steps, admin) = (Address::new(Family::Throttle, "limit", "steps"), nodes[0].admin());
    admin.act(&steps, Action::Pause, None).await.unwrap();
    site.clock.advance(SECOND).await;
    start::<FREE>(&nodes[0], 60).await;
    site.clock.advance(MINUTE).await;
    assert_eq!(meter.started().len(), 0);
    admin.act(&steps, Action::Resume, None).await.unwrap();
    site.clock.advance(MINUTE).await;
    assert_eq!((meter.started().len(), meter.most.load(Ordering::SeqCst)), (60, 6));
}

#[tokio::test(start_paused = true)]
async fn a_schedule_fires_each_tick_once_through_a_deploy() {
    let (site, meter) = (Site::default(), Meter::default());
    let application = || Engine::builder().job(Chore::<FREE>(meter.clone()));
    let mut nodes = three(&site, &application).await;
    let began = site.clock.now();
    for node in &nodes {
        node.timers()
            .set("often", Schedule::every(2 * SECOND).unwrap(), to::job::<Chore<FREE>>(()))
            .await
            .unwrap();
    }
    deploy(&site, &mut nodes, &application).await;
    site.clock.advance_to(began + 61 * SECOND).await;
    let ticks = meter.started();
    assert!(ticks.len() == 30 && ticks.windows(2).all(|two| two[0] != two[1]), "{ticks:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_projection_handles_each_event_once_and_in_order_through_a_deploy() {
    let (site, meter) = (Site::default(), Meter::default());
    let application = || Engine::builder().entity(Rare {}).projection(Feed(meter.clone()));
    let mut nodes = three(&site, &application).await;
    for id in 0..40 {
        Rare::add(&nodes[id % 3], id, 1).await;
    }
    deploy(&site, &mut nodes, &application).await;
    nodes[0].projection::<Feed>().caught_up().await.unwrap();
    assert_eq!(meter.started(), Vec::from_iter((0..40).map(|id| id.to_string())));
    assert_eq!(meter.most.load(Ordering::SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn records_expire_on_every_node_and_no_revision_goes_back() {
    let site = Site::default();
    let nodes = three(&site, &|| Engine::builder().expire_records_after::<Score>(HOUR / 60)).await;
    let (scores, ids) = (nodes[1].records::<Score>(), Vec::from_iter((0..30).map(|id| id.to_string())));
    try_join_all(ids.iter().map(|id| scores.put(id, &Score(1), 0))).await.unwrap();
    site.clock.advance(3 * MINUTE).await;
    let space = nodes[0].admin().space(u64::MAX).await.unwrap().unwrap();
    assert!(space.iter().all(|used| used.records != "heads"), "{space:?}");
    for id in &ids {
        assert_eq!(scores.put(id, &Score(2), 0).await.unwrap(), 3);
    }
}
