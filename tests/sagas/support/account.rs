//! An entity for sagas to ask.

use redrive::{Context, Effect, Engine, Entity};

/// Adds each command to its balance. It refuses to go below zero, and says by how much it would.
pub struct Account;

impl Entity for Account {
    const NAME: &str = "account";
    type Command = i64;
    type Event = i64;
    type State = i64;
    type Reply = i64;
    type Refusal = i64;

    fn decide(&self, cx: &Context<Self>, balance: &i64, change: i64) -> Effect<Self> {
        match balance + change {
            short @ ..0 => cx.refuse(-short),
            balance => cx.persist(change).reply(balance),
        }
    }

    fn apply(balance: &mut i64, change: &i64) {
        *balance += change;
    }
}

impl Account {
    pub async fn balance(engine: &Engine, id: &str) -> Result<i64, redrive::Error> {
        engine.entity::<Self>(id).inspect(|balance, _| *balance).await
    }
}
