//! Reminders that outlive the process, and a digest every night at two, Berlin time.
//!
//! ```sh
//! cargo run --example reminders
//! ```

use std::time::Duration;

use redrive::{Engine, Error, Job, JobOptions, Overlap, Schedule, StepContext, StepError, to};
use tokio::sync::mpsc;

/// The channel stands in for a mail service, which would be given `cx.key()` to drop repeats.
struct Mail(mpsc::UnboundedSender<String>);

impl Job for Mail {
    const NAME: &str = "mail";
    type Input = String;

    async fn run(&self, _: &StepContext, text: &String) -> Result<(), StepError> {
        Ok(self.0.send(text.clone())?)
    }

    fn options() -> JobOptions<Self> {
        JobOptions::default().max_concurrent(4).forget_after(Duration::from_hours(24 * 7))
    }
}

/// Called at every start. An unchanged schedule keeps its place, so a restart loses no night.
async fn schedule_digest(engine: &Engine) -> Result<(), Error> {
    let nightly = Schedule::cron("0 2 * * *", "Europe/Berlin")?.overlap(Overlap::Skip);
    engine.timers().set("digest", nightly, to::job::<Mail>("the nightly digest".to_owned())).await
}

async fn remind(engine: &Engine, who: &str, delay: Duration) -> Result<(), Error> {
    engine
        .timers()
        .set(&format!("remind/{who}"), delay, to::job::<Mail>(format!("{who}, your trial ends soon")))
        .await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (folder, (outbox, mut inbox)) = (tempfile::tempdir()?, mpsc::unbounded_channel());
    let open = || Engine::builder().job(Mail(outbox.clone())).open(folder.path().join("reminders.redrive"));

    let engine = open().await?;
    schedule_digest(&engine).await?;
    remind(&engine, "ada", Duration::from_millis(300)).await?;
    remind(&engine, "bo", Duration::from_hours(72)).await?;
    println!("Bo has paid; was the cancel in time? {}", engine.timers().cancel("remind/bo").await?);
    engine.shutdown(Duration::from_secs(10)).await?;

    let engine = open().await?;
    schedule_digest(&engine).await?;
    for timer in engine.timers().list("", None, 10).await? {
        println!("after a restart, {} fires at {:?}", timer.name, timer.upcoming(2));
    }
    println!("mail: {}", inbox.recv().await.unwrap_or_default());
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive_testkit::Rig;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_crash_each_day_loses_and_repeats_no_mail() -> Result<(), Error> {
        let (rig, (outbox, mut inbox)) = (Rig::default(), mpsc::unbounded_channel());
        for day in 0..3 {
            let engine = rig.open(Engine::builder().job(Mail(outbox.clone()))).await?;
            schedule_digest(&engine).await?;
            if day == 0 {
                remind(&engine, "ada", Duration::from_hours(36)).await?;
            }
            rig.clock().advance(Duration::from_hours(24)).await;
            rig.kill(&engine).await;
        }
        let (mail, digest): (Vec<_>, _) =
            (std::iter::from_fn(|| inbox.try_recv().ok()).collect(), "the nightly digest");
        assert_eq!(mail, [digest, digest, "ada, your trial ends soon", digest]);
        Ok(())
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
