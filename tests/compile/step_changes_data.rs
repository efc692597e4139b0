use redrive::{Plan, Saga, StepContext, StepError};

struct Checkout;

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("charge", Self::charge);
    }
}

impl Checkout {
    async fn charge(&self, _: &StepContext, cents: &mut u64) -> Result<(), StepError> {
        *cents = 0;
        Ok(())
    }
}

fn main() {}
