//! A process manager written by hand, as in Pekko or FCQRS: when recovery completes, it drives an
//! unconfirmed effect again and schedules its delay again. A saga does both for you.
//!
//! ```sh
//! cargo run --example process_manager
//! ```

use std::time::Duration;

use redrive::{Context, Effect, Engine, Entity, NeedsReply, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Command {
    Begin,
    Booked,
    Remind,
}

/// Each event is the stage that was reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    #[default]
    New,
    Booking,
    Waiting {
        until: Timestamp,
    },
    Reminded,
}

struct Booking {
    /// How long the hotel takes to answer.
    hotel: Duration,
    reminder: Duration,
}

impl Booking {
    /// Adds what `stage` still needs. The live path and recovery share it.
    fn drive(&self, cx: &Context<Self>, effect: NeedsReply<Self>, stage: Stage) -> NeedsReply<Self> {
        let (key, hotel) = (cx.id().to_owned(), self.hotel);
        match stage {
            Stage::Booking => effect.then_pipe(async move {
                println!("asking the hotel, with the key {key}");
                tokio::time::sleep(hotel).await;
                Command::Booked
            }),
            Stage::Waiting { until } => effect.timer("reminder", until, Command::Remind),
            Stage::New | Stage::Reminded => effect,
        }
    }
}

impl Entity for Booking {
    const NAME: &str = "booking";
    type Command = Command;
    type Event = Stage;
    type State = Stage;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, stage: &Stage, command: Command) -> Effect<Self> {
        let next = match (stage, command) {
            (Stage::New, Command::Begin) => Stage::Booking,
            (Stage::Booking, Command::Booked) => Stage::Waiting { until: cx.now() + self.reminder },
            (Stage::Waiting { .. }, Command::Remind) => Stage::Reminded,
            // An effect that ran twice answers twice.
            _ => return cx.none().reply(()),
        };
        self.drive(cx, cx.persist(next), next).reply(())
    }

    fn apply(stage: &mut Stage, next: &Stage) {
        *stage = *next;
    }

    fn has_unconfirmed_work(stage: &Stage) -> bool {
        *stage == Stage::Booking
    }

    fn recovery_completed(&self, cx: &Context<Self>, stage: &Stage) -> Effect<Self> {
        self.drive(cx, cx.none(), *stage).no_reply()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let open = |hotel| {
        let booking = Booking { hotel, reminder: Duration::from_millis(200) };
        Engine::builder().entity(booking).open(folder.path().join("bookings.redrive"))
    };

    let engine = open(Duration::from_hours(1)).await?;
    engine.entity::<Booking>("trip-3").ask(Command::Begin).await?.ok();
    println!("the engine stops before the hotel has answered");
    engine.shutdown(Duration::ZERO).await?;

    let engine = open(Duration::from_millis(10)).await?;
    for stage in engine.events::<Booking>().by_id("trip-3", ..=3).live().to_vec().await? {
        println!("{} at {}: {:?}", stage.id, stage.time, stage.event);
    }
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}

#[cfg(test)]
mod tests {
    use redrive::Error;
    use redrive_testkit::{EntityTest, Rig};

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);
    const BOOKING: Booking = Booking { hotel: HOUR, reminder: Duration::from_hours(24) };

    #[tokio::test(start_paused = true)]
    async fn an_unconfirmed_booking_goes_on_after_a_crash_with_no_call() -> Result<(), Error> {
        let rig = Rig::default();
        let engine = rig.open(Engine::builder().entity(BOOKING)).await?;
        engine.entity::<Booking>("trip").ask(Command::Begin).await?.ok();
        rig.kill(&engine).await;

        let engine = rig.open(Engine::builder().entity(BOOKING)).await?;
        rig.clock().advance(HOUR * 26).await;
        let stages = engine.events::<Booking>().all().current().to_vec().await?;
        assert_eq!((stages.len(), stages[2].event), (3, Stage::Reminded));
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_delay_is_scheduled_again_for_its_recorded_instant() -> Result<(), Error> {
        let until = "2027-06-01T00:00:00Z".parse()?;
        let mut test = EntityTest::given(BOOKING, [Stage::Booking, Stage::Waiting { until }]).await?;
        assert_eq!(test.advance(HOUR).await?.timers, [("reminder".to_owned(), until, Command::Remind)]);
        Ok(())
    }

    #[test]
    fn the_program_runs() -> anyhow::Result<()> {
        main()
    }
}
