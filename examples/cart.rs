//! A shopping cart as durable state, with a timer that abandons it.
//!
//! ```sh
//! cargo run --example cart
//! ```

use std::time::Duration;

use redrive::{DurableState, Engine, StateContext, StateEffect};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Command {
    Add(String),
    CheckOut,
    Abandon,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Empty;

struct Cart {
    patience: Duration,
}

impl DurableState for Cart {
    const NAME: &str = "cart";
    type Command = Command;
    type State = Vec<String>;
    type Reply = Vec<String>;
    type Refusal = Empty;

    fn decide(
        &self,
        cx: &StateContext<'_, Self>,
        items: &Vec<String>,
        command: Command,
    ) -> StateEffect<Self> {
        match command {
            // A timer of the same name is replaced, so each item renews the cart's life.
            Command::Add(item) => cx
                .store([&items[..], &[item]].concat())
                .timer("idle", self.patience, Command::Abandon)
                .reply_with(Vec::clone),
            Command::CheckOut if items.is_empty() => cx.refuse(Empty),
            Command::CheckOut => cx.delete().cancel_timer("idle").reply(items.clone()),
            Command::Abandon => cx.delete().no_reply(),
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let open = || {
        Engine::builder()
            .state(Cart { patience: Duration::from_millis(300) })
            .open(folder.path().join("carts.redrive"))
    };

    let engine = open().await?;
    for item in ["tea", "milk"] {
        println!(
            "the cart holds {:?}",
            engine.state::<Cart>("ada").ask(Command::Add(item.to_owned())).await?
        );
    }
    engine.shutdown(Duration::from_secs(10)).await?;

    println!("the engine restarts, and nobody comes back to the cart");
    let engine = open().await?;
    let mut changes = engine.states::<Cart>().changes().live();
    while let Some(change) = changes.next().await.transpose()? {
        if change.event.is_none() {
            println!("the cart of {} was abandoned at revision {}", change.id, change.sequence);
            break;
        }
    }
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive::{Error, Latest};
    use redrive_testkit::{Answer, EntityTest};

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);
    const CART: Latest<Cart> = Latest(Cart { patience: Duration::from_hours(24) });

    #[tokio::test(start_paused = true)]
    async fn a_cart_is_abandoned_a_day_after_its_last_item_through_a_restart() -> Result<(), Error> {
        let mut test = EntityTest::new(CART).await?;
        for item in ["tea", "milk"] {
            test.command(Command::Add(item.to_owned())).await?;
            test.advance(HOUR * 23).await?;
        }
        assert_eq!(test.restart(CART).await?.state, ["tea", "milk"]);
        assert_eq!(test.advance(HOUR).await?.events, [None]);
        assert_eq!(test.command(Command::CheckOut).await?.answer, Answer::Refusal(Empty));
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn checking_out_cancels_the_timer() -> Result<(), Error> {
        let mut test = EntityTest::new(CART).await?;
        test.command(Command::Add("tea".to_owned())).await?;
        let bought = test.command(Command::CheckOut).await?;
        assert_eq!((bought.answer, bought.timers), (Answer::Reply(vec!["tea".to_owned()]), vec![]));
        Ok(())
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
