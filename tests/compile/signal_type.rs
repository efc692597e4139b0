use redrive::{Engine, Plan, Saga, Signal};

struct Checkout;

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.wait("payment", PAID);
    }
}

const PAID: Signal<u64> = Signal::new("paid");

async fn pay(engine: &Engine) {
    engine.saga::<Checkout>("order-17").signal(PAID, "4200").await.unwrap();
}

fn main() {}
