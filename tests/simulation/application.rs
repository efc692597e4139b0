//! All that the simulated application registers.

use redrive::{Builder, Engine, Limit};

use super::auctions::{self, Auction, PAYMENT};
use super::cases;
use super::cipher::Scramble;
use super::ledger::{Account, Feed, Nonces, Tally, Tick};
use super::lockers::Locker;
use super::renders::Render;
use super::shop::{Build, Checkout, Packing};
use super::subscriptions::Subscription;
use super::transfers::{CopyBack, Export, Import, Mail};
use super::world::World;

pub fn builder(world: &World, build: Build) -> Builder {
    let steps_at_once = world.facts().steps_at_once;
    let builder = Engine::builder()
        .saga(Packing(world.clone()))
        .saga(Subscription(world.clone()))
        .entity(Account(world.clone()))
        .entity(Locker(world.clone()))
        .state(Tally)
        .job(Tick(world.clone()))
        .job(Mail(world.clone()))
        .view(Nonces(world.clone()))
        .projection(Feed(world.clone()))
        .limit(Limit::Steps, steps_at_once)
        .limit(Limit::Mailbox, 2)
        .limit(Limit::Recoveries, 2)
        .clock(world.clock());
    let builder = if world.facts().is_sealed { builder.sealer(Scramble) } else { builder };
    if build == Build::Absent {
        return builder;
    }
    cases::register(builder, world, build)
        .saga(Checkout(world.clone(), build))
        .saga(Import(world.clone()))
        .saga(Export(world.clone()))
        .saga(CopyBack(world.clone()))
        .saga(Auction(world.clone()))
        .on_unclaimed(PAYMENT, auctions::on_unclaimed)
        .saga(Render(world.clone()))
}
