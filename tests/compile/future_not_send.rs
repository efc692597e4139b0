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
    async fn charge(&self, _: &StepContext, cents: &u64) -> Result<u64, StepError> {
        let shared = std::rc::Rc::new(*cents);
        std::future::ready(()).await;
        Ok(*shared)
    }
}

fn main() {}
