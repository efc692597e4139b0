use redrive::{Context, Effect, Entity};

struct Counter;

impl Entity for Counter {
    const NAME: &str = "counter";
    type Command = u64;
    type Event = u64;
    type State = u64;
    type Reply = u64;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u64, amount: u64) -> Effect<Self> {
        cx.persist(amount)
    }

    fn apply(total: &mut u64, amount: &u64) {
        *total += amount;
    }
}

fn main() {}
