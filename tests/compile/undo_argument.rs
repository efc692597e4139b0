use redrive::{Plan, Saga, StepContext, StepError};

struct Checkout;

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("charge", Self::charge).undo(Self::refund);
    }
}

impl Checkout {
    async fn charge(&self, _: &StepContext, _: &u64) -> Result<String, StepError> {
        Ok("charge-1".to_owned())
    }

    async fn refund(&self, _: &StepContext, _: &u64, _charge: String) -> Result<(), StepError> {
        Ok(())
    }
}

fn main() {}
