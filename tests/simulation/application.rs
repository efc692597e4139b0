//! All that the simulated application registers.

use redrive::{Builder, Engine, Limit};

use super::ledger::{Account, Feed, Nonces, Tally, Tick};
use super::lockers::Locker;
use super::shop::{Build, Checkout, Packing, STEPS_AT_ONCE};
use super::subscriptions::Subscription;
use super::world::World;

pub fn builder(world: &World, build: Build) -> Builder {
    let builder = Engine::builder()
        .saga(Packing(world.clone()))
        .saga(Subscription(world.clone()))
        .entity(Account(world.clone()))
        .entity(Locker(world.clone()))
        .state(Tally)
        .job(Tick(world.clone()))
        .view(Nonces(world.clone()))
        .projection(Feed(world.clone()))
        .limit(Limit::Steps, STEPS_AT_ONCE)
        .limit(Limit::Mailbox, 2)
        .limit(Limit::Recoveries, 2)
        .clock(world.clock());
    if build == Build::Absent { builder } else { builder.saga(Checkout(world.clone(), build)) }
}
