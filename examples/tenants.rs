//! Tenants share a mail service that takes ten requests a second, and one's newsletter does not
//! hold up another's receipts.
//!
//! ```sh
//! cargo run --example tenants
//! ```

use std::time::Duration;

use redrive::{Engine, Error, Job, JobOptions, StepContext, StepError, Throttle};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

/// Ten a second at an even pace, and no tenant has more than two requests open.
const MAIL_SERVICE: Throttle = Throttle::new("mail").rate(1, GAP).at_once_per_key(2);
const GAP: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Letter {
    tenant: String,
    subject: String,
    is_urgent: bool,
}

impl Letter {
    fn id(&self) -> String {
        format!("{}/{}", self.tenant, self.subject)
    }

    /// An urgent letter passes what its own tenant has queued in the last hour.
    fn head_start(&self) -> Duration {
        if self.is_urgent { Duration::from_hours(1) } else { Duration::ZERO }
    }
}

/// The channel stands in for the service, which would be given `cx.key()` to drop repeats.
struct Mail(mpsc::UnboundedSender<String>);

impl Job for Mail {
    const NAME: &str = "mail";
    type Input = Letter;

    async fn run(&self, _: &StepContext, letter: &Letter) -> Result<(), StepError> {
        Ok(self.0.send(letter.id())?)
    }

    fn options() -> JobOptions<Self> {
        JobOptions::<Self>::default()
            .throttle_by(MAIL_SERVICE, |letter| letter.tenant.clone())
            .priority(Letter::head_start)
    }
}

async fn post(engine: &Engine, tenant: &str, subject: &str, is_urgent: bool) -> Result<(), Error> {
    let letter = Letter { tenant: tenant.to_owned(), subject: subject.to_owned(), is_urgent };
    engine.job::<Mail>(&letter.id()).start(letter).await.map(drop)
}

/// Returns how many letters it has posted.
async fn post_the_days_mail(engine: &Engine) -> Result<usize, Error> {
    const READERS: usize = 10;
    for reader in 0..READERS {
        post(engine, "acme", &format!("news-{reader}"), false).await?;
    }
    post(engine, "acme", "password", true).await?;
    post(engine, "bolt", "receipt-1", false).await?;
    post(engine, "bolt", "receipt-2", false).await?;
    Ok(READERS + 3)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (folder, (outbox, mut inbox)) = (tempfile::tempdir()?, mpsc::unbounded_channel());
    let engine = Engine::builder().job(Mail(outbox)).open(folder.path().join("tenants.redrive")).await?;

    let posted = post_the_days_mail(&engine).await?;
    for throttle in engine.admin().throttles().await? {
        if throttle.address == MAIL_SERVICE.address() {
            println!("{} letters wait: {:?}", throttle.waiters, throttle.busiest_keys);
        }
    }
    for _ in 0..posted {
        println!("sent {}", inbox.recv().await.unwrap_or_default());
    }
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive_testkit::Rig;

    use super::*;

    fn sent(inbox: &mut mpsc::UnboundedReceiver<String>) -> Vec<String> {
        std::iter::from_fn(|| inbox.try_recv().ok()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn tenants_take_turns_at_the_rate_and_a_crash_keeps_the_queue() -> Result<(), Error> {
        let (rig, (outbox, mut inbox)) = (Rig::default(), mpsc::unbounded_channel());
        let engine = rig.open(Engine::builder().job(Mail(outbox.clone()))).await?;
        post_the_days_mail(&engine).await?;
        rig.clock().advance(GAP * 4 + GAP / 2).await;
        let turns = ["acme/news-0", "acme/password", "bolt/receipt-1", "acme/news-1", "bolt/receipt-2"];
        assert_eq!(sent(&mut inbox), turns);

        rig.kill(&engine).await;
        let _engine = rig.open(Engine::builder().job(Mail(outbox))).await?;
        assert_eq!(sent(&mut inbox), [""; 0], "a restart gives no burst");
        rig.clock().advance(Duration::from_secs(2)).await;
        assert_eq!(sent(&mut inbox), Vec::from_iter((2..10).map(|reader| format!("acme/news-{reader}"))));
        Ok(())
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
