//! The saga: reserve, charge, wait a moment, ship.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redrive::{Plan, Saga, StepContext, StepError};
use serde::{Deserialize, Serialize};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub number: u64,
}

/// The outside world is a log, with one line for each call that reaches it.
pub struct Checkout {
    pub world: File,
}

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("reserve", Self::reserve).undo(Self::release);
        plan.step("charge", Self::charge).undo(Self::refund);
        plan.sleep("cooling-off", Duration::from_millis(200));
        plan.step("ship", Self::ship);
    }
}

impl Checkout {
    async fn reserve(&self, cx: &StepContext, _: &Order) -> Result<(), StepError> {
        self.call(cx, "reserve")
    }

    async fn release(&self, cx: &StepContext, _: &Order, _: Option<()>) -> Result<(), StepError> {
        self.call(cx, "release")
    }

    async fn charge(&self, cx: &StepContext, order: &Order) -> Result<(), StepError> {
        self.call(cx, "charge")?;
        if order.number.is_multiple_of(10) { Err(StepError::reject("the card was declined")) } else { Ok(()) }
    }

    async fn refund(&self, cx: &StepContext, _: &Order, _: Option<()>) -> Result<(), StepError> {
        self.call(cx, "refund")
    }

    async fn ship(&self, cx: &StepContext, order: &Order) -> Result<(), StepError> {
        self.call(cx, "ship")?;
        if order.number.is_multiple_of(7) { Err(StepError::reject("no carrier goes there")) } else { Ok(()) }
    }

    fn call(&self, cx: &StepContext, action: &str) -> Result<(), StepError> {
        let millis = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis();
        // One write, so that lines from steps that run at once do not mix.
        Ok((&self.world).write_all(format!("{millis} {} {action} {}\n", cx.id(), cx.key()).as_bytes())?)
    }
}
