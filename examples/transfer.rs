//! Money moves between two accounts with `ask`, which takes effect exactly once.
//!
//! ```sh
//! cargo run --example transfer
//! ```

use std::time::Duration;

use redrive::{Builder, Context, Effect, Engine, Entity, Error, Outcome, Plan, Saga};
use serde::{Deserialize, Serialize};

const LARGEST_BALANCE: i64 = 1000;

struct Account;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Refusal {
    Overdrawn,
    TooRich,
}

#[derive(Serialize, Deserialize)]
enum Command {
    Change(i64),
    /// An undo must not be refused, so this is held to no limit.
    Restore(i64),
}

impl Entity for Account {
    const NAME: &str = "account";
    type Command = Command;
    type Event = i64;
    type State = i64;
    type Reply = ();
    type Refusal = Refusal;

    fn decide(&self, cx: &Context<Self>, balance: &i64, command: Command) -> Effect<Self> {
        match command {
            Command::Change(cents) if balance + cents < 0 => cx.refuse(Refusal::Overdrawn),
            Command::Change(cents) if balance + cents > LARGEST_BALANCE => cx.refuse(Refusal::TooRich),
            Command::Change(cents) | Command::Restore(cents) => cx.persist(cents).reply(()),
        }
    }

    fn apply(balance: &mut i64, cents: &i64) {
        *balance += cents;
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Order {
    from: String,
    to: String,
    cents: i64,
}

struct Transfer;

impl Saga for Transfer {
    const NAME: &str = "transfer";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.ask::<Account>("debit", |order| (order.from.clone(), Command::Change(-order.cents)))
            .undo(|order, _| (order.from.clone(), Command::Restore(order.cents)));
        plan.ask::<Account>("credit", |order| (order.to.clone(), Command::Change(order.cents)));
    }
}

fn builder() -> Builder {
    Engine::builder().entity(Account).saga(Transfer)
}

/// Makes three transfers from Ada to Bo. Returns each one's refusal, and the balances at the end.
async fn story(engine: &Engine) -> Result<(Vec<Option<Refusal>>, [i64; 2]), Error> {
    let [ada, bo] = ["ada", "bo"].map(|id| engine.entity::<Account>(id));
    for account in [&ada, &bo] {
        account.ask_once("opening", Command::Restore(700)).await?.ok();
    }
    let mut refusals = Vec::new();
    for (id, cents) in [("rent", 200), ("car", 900), ("gift", 200)] {
        let run = engine.saga::<Transfer>(id);
        run.start(Order { from: "ada".to_owned(), to: "bo".to_owned(), cents }).await?;
        refusals.push(match run.outcome().await? {
            Outcome::Compensated(cause) => cause.failure().and_then(|failure| failure.detail()),
            _ => None,
        });
    }
    Ok((refusals, [ada.inspect(|balance, _| *balance).await?, bo.inspect(|balance, _| *balance).await?]))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let engine = builder().open(folder.path().join("transfer.redrive")).await?;
    let (refusals, [ada, bo]) = story(&engine).await?;
    println!("the transfers were refused as {refusals:?}; Ada has {ada}, and Bo has {bo}");
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive_testkit::CrashTest;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_crash_makes_or_loses_money() {
        let scenario = async |engine: &Engine, (): &()| {
            let refusals = vec![None, Some(Refusal::Overdrawn), Some(Refusal::TooRich)];
            assert_eq!(story(engine).await?, (refusals, [500, 900]));
            Ok(())
        };
        CrashTest::new(|| (), |()| builder()).run(scenario).await;
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
