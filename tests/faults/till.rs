//! A small application in which each request leaves a known set of events.

use std::time::Duration;

use redrive::{Builder, Context, Effect, Engine, Entity, Plan, Saga, StepContext, StepError, to};
use redrive_testkit::Hold;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Deed {
    Deposit,
    /// It sends `Received` to another till, and sets a timer for `Lapsed`.
    Pay,
    Received,
    Lapsed,
    Reminded,
    Held,
    Released,
}

pub struct Till;

pub fn till_of(request: u64) -> String {
    (request % 7).to_string()
}

impl Entity for Till {
    const NAME: &str = "till";
    type Command = (u64, Deed);
    type Event = (u64, Deed);
    /// How many events it has.
    type State = u64;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u64, (request, deed): (u64, Deed)) -> Effect<Self> {
        let effect = cx.persist((request, deed));
        match deed {
            Deed::Pay => effect
                .send(to::entity::<Self>(till_of(request + 1)).command((request, Deed::Received)))
                .timer(request.to_string(), Duration::from_millis(3), (request, Deed::Lapsed))
                .reply(()),
            _ => effect.reply(()),
        }
    }

    fn apply(count: &mut u64, _: &(u64, Deed)) {
        *count += 1;
    }
}

/// Its last step rejects multiples of three, and first waits to be let go, if it is held.
#[derive(Default)]
pub struct Sale(pub Option<Hold>);

impl Sale {
    pub fn is_doomed(request: u64) -> bool {
        request.is_multiple_of(3)
    }

    async fn deliver(&self, _: &StepContext, request: &u64) -> Result<(), StepError> {
        if let Some(hold) = &self.0 {
            hold.wait().await;
        }
        if Self::is_doomed(*request) { Err(StepError::reject("doomed")) } else { Ok(()) }
    }
}

impl Saga for Sale {
    const NAME: &str = "sale";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.ask::<Till>("hold", |&request| (till_of(request), (request, Deed::Held)))
            .undo(|&request, _| (till_of(request), (request, Deed::Released)));
        plan.sleep("a moment", Duration::from_millis(2));
        plan.step("deliver", Self::deliver);
    }
}

pub fn builder(sale: Sale) -> Builder {
    Engine::builder().entity(Till).saga(sale).socket(false)
}
