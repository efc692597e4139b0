//! Event-sourced accounts, with a view that counts each event once and a projection to the outside.
//!
//! ```sh
//! cargo run --example bank
//! ```

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{
    BoxError, Builder, Context, Effect, Engine, Entity, EntityOptions, Envelope, Error, Projection, View,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Command {
    Deposit(u64),
    Withdraw(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    Deposited(u64),
    Withdrawn(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct NoFunds;

struct Account;

impl Entity for Account {
    const NAME: &str = "account";
    type Command = Command;
    type Event = Event;
    type State = u64;
    type Reply = u64;
    type Refusal = NoFunds;

    fn decide(&self, cx: &Context<Self>, balance: &u64, command: Command) -> Effect<Self> {
        let event = match command {
            Command::Withdraw(cents) if cents > *balance => return cx.refuse(NoFunds),
            Command::Withdraw(cents) => Event::Withdrawn(cents),
            Command::Deposit(cents) => Event::Deposited(cents),
        };
        cx.persist(event).reply_with(|balance| *balance)
    }

    fn apply(balance: &mut u64, event: &Event) {
        match event {
            Event::Deposited(cents) => *balance += cents,
            Event::Withdrawn(cents) => *balance -= cents,
        }
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default()
            .tags(|balance, _| if *balance < 100 { vec!["low".to_owned()] } else { vec![] })
    }
}

/// The sums that went in and out, over all accounts.
struct Turnover;

impl View for Turnover {
    const NAME: &str = "turnover";
    type Source = Account;
    type Row = u64;

    fn keys(&self, envelope: &Envelope<Event>) -> Vec<String> {
        vec![if matches!(envelope.event, Event::Deposited(_)) { "in" } else { "out" }.to_owned()]
    }

    fn fold(&self, _: &str, sum: &mut Option<u64>, envelope: &Envelope<Event>) -> Result<(), BoxError> {
        let (Event::Deposited(cents) | Event::Withdrawn(cents)) = envelope.event;
        *sum.get_or_insert(0) += cents;
        Ok(())
    }
}

/// Stands in for a mail service. It may get an event twice, so it goes by id and number.
#[derive(Clone, Default)]
struct LowBalanceMail(Arc<Mutex<BTreeSet<(String, u64)>>>);

impl Projection for LowBalanceMail {
    const NAME: &str = "low-balance-mail";
    const TAG: Option<&str> = Some("low");
    type Source = Account;

    async fn handle(&self, envelope: &Envelope<Event>) -> Result<(), BoxError> {
        if self.0.lock().unwrap().insert((envelope.id.clone(), envelope.sequence)) {
            println!("mail to {}: your balance is low", envelope.id);
        }
        Ok(())
    }
}

fn builder(mail: &LowBalanceMail) -> Builder {
    Engine::builder().entity(Account).view(Turnover).projection(mail.clone())
}

/// A day at the bank. Returns its turnover.
async fn day(engine: &Engine) -> Result<Vec<(String, u64)>, Error> {
    use Command::{Deposit, Withdraw};
    let slips = [("ada", Deposit(500)), ("bo", Deposit(200)), ("ada", Withdraw(450)), ("bo", Withdraw(900))];
    for (number, (id, command)) in slips.into_iter().enumerate() {
        let answer = engine.entity::<Account>(id).ask_once(format!("slip-{number}"), command).await?;
        println!("slip {number}, for {id}: {answer:?}");
    }
    engine.projection::<LowBalanceMail>().caught_up().await?;
    let turnover = engine.view::<Turnover>();
    turnover.projection().caught_up().await?;
    turnover.list("", None, 10).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let engine = builder(&LowBalanceMail::default()).open(folder.path().join("bank.redrive")).await?;
    println!("turnover: {:?}", day(&engine).await?);
    for envelope in engine.events::<Account>().by_id("ada", ..).current().to_vec().await? {
        println!("Ada's statement, line {}: {:?}", envelope.sequence, envelope.event);
    }
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive_testkit::{Answer, CrashTest, EntityTest};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_account_cannot_be_overdrawn() -> Result<(), Error> {
        let mut test = EntityTest::given(Account, [Event::Deposited(50)]).await?;
        assert_eq!(test.command(Command::Withdraw(51)).await?.answer, Answer::Refusal(NoFunds));
        assert_eq!(test.command(Command::Withdraw(50)).await?.events, [Event::Withdrawn(50)]);
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn the_turnover_and_the_mail_are_right_wherever_a_crash_falls() {
        let scenario = async |engine: &Engine, mail: &LowBalanceMail| {
            assert_eq!(day(engine).await?, [("in".to_owned(), 700), ("out".to_owned(), 450)]);
            assert_eq!(*mail.0.lock().unwrap(), [("ada".to_owned(), 2)].into());
            Ok(())
        };
        CrashTest::new(LowBalanceMail::default, builder).run(scenario).await;
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
