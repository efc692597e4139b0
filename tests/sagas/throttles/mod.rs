//! Throttles: whom they admit and when, and that a permit always comes back.

mod backlogs;
mod declarations;
mod endings;
mod faults;
mod gauges;
mod operators;
mod rates;
mod turns;
mod whole_runs;

use std::time::Duration;

use redrive::admin::{Action, ThrottleInfo};
use redrive::{Run, Throttle};

use crate::support::*;

const ONE: Throttle = Throttle::new("one").at_once(1);

/// An application whose one step takes a second, under `throttle` and by tenant.
async fn throttled(throttle: Throttle) -> App {
    let app = app(move |plan| _ = plan.work("s").throttle_by(throttle, Data::tenant)).await;
    app.world.always("s", Answer::Take(SECOND));
    app
}

impl<const TYPE: usize> App<TYPE> {
    fn run_of(&self, id: &str) -> Run<Flow<TYPE>> {
        self.engine.saga(id)
    }

    /// Starts runs, one after another. The first letter of an id is the run's tenant.
    async fn start_each(&self, ids: &str) {
        for id in ids.split(' ') {
            self.run_of(id).start(Data { n: 0, notes: vec![id[..1].to_owned()] }).await.unwrap();
            self.pass(Duration::ZERO).await;
        }
    }

    /// Starts `count` runs of `tenant` together.
    async fn start_many(&self, tenant: &str, count: usize) {
        let start = async |number| {
            let data = Data { n: 0, notes: vec![tenant.to_owned()] };
            self.run_of(&format!("{tenant}{number}")).start(data).await.unwrap();
        };
        futures::future::join_all((0..count).map(start)).await;
        self.pass(Duration::ZERO).await;
    }

    /// The runs that have made `action`, in order.
    fn callers(&self, action: &str) -> String {
        Vec::from_iter(self.world.calls_of(action).into_iter().map(|call| call.run)).join(" ")
    }

    async fn act_on(&self, throttle: Throttle, action: Action) -> Result<(), Error> {
        let answer = self.engine.admin().act(&throttle.address(), action, None).await;
        self.pass(Duration::ZERO).await;
        answer
    }

    async fn tell(&self, id: &str, action: Action) {
        self.engine.admin().act(self.run_of(id).address(), action, None).await.unwrap();
        self.pass(Duration::ZERO).await;
    }

    async fn info(&self, throttle: Throttle) -> ThrottleInfo {
        let throttles = self.engine.admin().throttles().await.unwrap();
        throttles.into_iter().find(|info| info.address == throttle.address()).unwrap()
    }

    /// No permit is out, nobody waits, and the store is sound.
    async fn assert_drained(&self) {
        for info in self.engine.admin().throttles().await.unwrap() {
            assert_eq!((info.holders.unwrap_or(0), info.waiters), (0, 0), "{info:?}");
        }
        let verification = self.engine.admin().verify(|_| {}).await.unwrap();
        assert!(verification.damage.is_empty(), "{verification:?}");
    }
}
