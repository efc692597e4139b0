use redrive::{Plan, Saga, StepContext};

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
    async fn charge(&self, _: &StepContext, _: &u64) -> anyhow::Result<()> {
        Ok(())
    }
}

fn main() {}
