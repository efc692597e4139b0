//! Callers that ask random things of the engine, and note what they are told.

use redrive::{Engine, Error, Run, to};

use super::engines::Engines;
use super::ledger::{ACCOUNTS, Account, Deed, Notes, TIMERS, Tally};
use super::shop::{ANNOTATION, APPROVAL, Checkout, Order};
use super::subscriptions;
use super::world::{Fate, Intent, Op, World};

pub fn run_of(engine: &Engine, order: Op) -> Run<Checkout> {
    engine.saga(format!("order-{order}"))
}

pub async fn work(engines: Engines, world: World) {
    for _ in 0..world.below(14) {
        if world.chance(60) {
            world.pause(80).await;
        }
        let client = Client(engines.any(), world.clone());
        match world.below(21) {
            0..8 => client.book().await,
            8 => client.look().await,
            9..11 => client.write().await,
            11..14 => client.start().await,
            14..17 => client.disturb_order().await,
            17..19 => client.set_timer().await,
            19 => client.cancel_timer().await,
            _ => subscriptions::subscribe(&client.0, &world).await,
        }
    }
}

struct Client(Engine, World);

impl Client {
    fn account(&self) -> &'static str {
        ACCOUNTS[self.1.below(ACCOUNTS.len() as u64) as usize]
    }

    async fn book(&self) {
        let Self(engine, world) = self;
        let (id, timer) = (self.account(), TIMERS[world.below(2) as usize].to_owned());
        let deed = match world.below(6) {
            0 => Deed::Deposit,
            1..3 => Deed::Send(self.account().to_owned()),
            3..5 => Deed::Arm(timer, world.clock().now() + world.millis(200)),
            _ => Deed::Disarm(timer),
        };
        let (op, account) = (world.begin(Intent::Book), engine.entity::<Account>(id));
        let answer = if world.chance(70) {
            account.ask((op, deed)).await
        } else {
            let ask = || account.ask_once(op.to_string(), (op, deed.clone()));
            match ask().await {
                Err(unknown @ Error::OutcomeUnknown(_)) => ask().await.or(Err(unknown)),
                answer => answer,
            }
        };
        if let Some(Ok((place, nonce))) = world.end(op, answer) {
            world.see("a reply", id, place, nonce);
        }
    }

    async fn look(&self) {
        let (Self(engine, world), id) = (self, self.account());
        let last =
            engine.entity::<Account>(id).inspect(|facts, place| Some((place, facts.last()?.nonce))).await;
        if let Ok(Some((place, nonce))) = last {
            world.see("a look at the state", id, place, nonce);
        }
        let facts = engine.events::<Account>().by_id(id, ..).current().to_vec().await;
        if let Some(last) = facts.unwrap_or_default().pop() {
            world.see("a query", id, last.sequence, last.event.nonce);
        }
    }

    async fn write(&self) {
        let Self(engine, world) = self;
        if world.chance(50) {
            let op = world.begin(Intent::Count);
            world.end(op, engine.state::<Tally>("all").ask(op).await);
        } else {
            let op = world.begin(Intent::Note);
            world.end(op, engine.records::<Notes>().update("all", move |notes| notes.0.push(op)).await);
        }
    }

    async fn start(&self) {
        let Self(engine, world) = self;
        let (op, doomed_at) = (world.begin(Intent::Start), world.below(24) as u8);
        let ship_at = world.clock().now() + world.millis(800);
        let order = Order { op, part: 0, doomed_at, ship_at, reservation: None, annotations: Vec::new() };
        world.end(op, run_of(engine, op).start(order).await);
    }

    async fn disturb_order(&self) {
        let Self(engine, world) = self;
        let Some(order) = world.recent(|intent| intent == Intent::Start) else { return };
        let run = run_of(engine, order);
        let intent = match world.below(7) {
            0 => Intent::Cancel(order),
            1..4 => Intent::Approve(order),
            _ => Intent::Annotate(order),
        };
        let op = world.begin(intent);
        let answer = match intent {
            Intent::Cancel(_) => run.cancel().await,
            Intent::Approve(_) => run.signal(APPROVAL, ()).await,
            _ => run.signal(ANNOTATION, op).await,
        };
        world.end(op, answer);
    }

    async fn set_timer(&self) {
        let Self(engine, world) = self;
        let due = world.clock().now() + world.millis(400);
        let op = world.begin(Intent::SetTimer(due));
        let chime = to::entity::<Account>(self.account()).command((op, Deed::Chime(due)));
        world.end(op, engine.timers().set(&op.to_string(), due, chime).await);
    }

    async fn cancel_timer(&self) {
        let Self(engine, world) = self;
        let Some(timer) = world.recent(|intent| matches!(intent, Intent::SetTimer(_))) else { return };
        let op = world.begin(Intent::CancelTimer(timer));
        if world.end(op, engine.timers().cancel(&timer.to_string()).await) == Some(false) {
            world.facts().requests[op].1 = Fate::Rejected;
        }
    }
}
