//! Crashing a scenario at each of its commits in turn.

use std::fmt;
use std::time::Duration;

use redrive::{Builder, Engine, Error};

use crate::{Fault, Hold, Operation, Rig};

/// Longer than any scenario, so that on a paused clock a hang becomes a failure at once.
const PATIENCE: Duration = Duration::from_hours(24 * 365);
const MOST_COMMITS: usize = 10_000;

/// Where a [`CrashTest`] crashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crash {
    /// The number of the commit, from 1.
    pub commit: usize,
    /// Whether that commit reached the disk.
    pub landed: bool,
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a crash just {} commit {}", if self.landed { "after" } else { "before" }, self.commit)
    }
}

type Build<W> = Box<dyn Fn(&W) -> Builder>;
type Change<W> = Box<dyn Fn(&W, Crash)>;

/// Runs a scenario again and again, and crashes it just before and just after each commit.
///
/// Each time it makes a new outside world `W` and a new store, and runs the scenario until the
/// crash. Then it opens the store again and runs the scenario from its top, as an application that
/// restarts would, this time to its end. So the scenario must be safe to repeat: use `start`
/// and the calls that end in `_once`, and put the assertions last.
pub struct CrashTest<W> {
    world: Box<dyn Fn() -> W>,
    before: Build<W>,
    after: Option<Build<W>>,
    meanwhile: Change<W>,
}

/// Says where a scenario was when one of its assertions fails.
struct Witness(Crash);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the crash test failed in the round with {}", self.0);
        }
    }
}

impl<W> CrashTest<W> {
    /// A test with worlds made by `world`, and engines built by `build`.
    pub fn new(world: impl Fn() -> W + 'static, build: impl Fn(&W) -> Builder + 'static) -> Self {
        Self { world: Box::new(world), before: Box::new(build), after: None, meanwhile: Box::new(|_, _| {}) }
    }

    /// Changes the outside world while the process is down.
    #[must_use]
    pub fn meanwhile(self, change: impl Fn(&W, Crash) + 'static) -> Self {
        Self { meanwhile: Box::new(change), ..self }
    }

    /// Opens the store with another build after each crash, which checks a deploy at every point.
    #[must_use]
    pub fn then_deploy(self, build: impl Fn(&W) -> Builder + 'static) -> Self {
        Self { after: Some(Box::new(build)), ..self }
    }

    /// Runs every round, and returns how many crashed. The last has no crash.
    ///
    /// # Panics
    ///
    /// If the scenario panics, fails, or does not end within a year on the virtual clock.
    pub async fn run(&self, scenario: impl AsyncFn(&Engine, &W) -> Result<(), Error>) -> usize {
        let crashes =
            (1..=MOST_COMMITS).flat_map(|commit| [false, true].map(|landed| Crash { commit, landed }));
        for (round, crash) in crashes.enumerate() {
            let _witness = Witness(crash);
            match self.round(crash, &scenario).await {
                Ok(true) => {}
                Ok(false) => return round,
                Err(error) => panic!("the scenario failed: {error}"),
            }
        }
        panic!("the scenario makes more than {MOST_COMMITS} commits; test a shorter one");
    }

    /// Returns whether the scenario reached the commit to crash at.
    async fn round(
        &self,
        crash: Crash,
        scenario: &impl AsyncFn(&Engine, &W) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let (rig, world, hold) = (Rig::default(), (self.world)(), Hold::default());
        let finish = async |engine: &Engine| {
            let ended = tokio::time::timeout(PATIENCE, scenario(engine, &world)).await;
            ended.unwrap_or_else(|_| panic!("the scenario waits for something that never happens"))
        };
        let engine = rig.open_unsettled((self.before)(&world)).await?;
        let fault =
            if crash.landed { Fault::HoldAfterLanding(hold.clone()) } else { Fault::Hold(hold.clone()) };
        let mut commits = 0;
        rig.store().set_policy(move |operation| {
            commits += usize::from(matches!(operation, Operation::Commit(_)));
            (matches!(operation, Operation::Commit(_)) && commits == crash.commit).then(|| fault.clone())
        });
        let crashed = tokio::select! {
            biased;
            () = hold.reached(1) => true,
            ended = finish(&engine) => ended.map(|()| false)?,
        };
        rig.kill(&engine).await;
        if crashed {
            rig.store().heal();
            (self.meanwhile)(&world, crash);
            let engine = rig.open(self.after.as_ref().unwrap_or(&self.before)(&world)).await?;
            finish(&engine).await?;
            engine.shutdown(Duration::ZERO).await?;
        }
        Ok(crashed)
    }
}

redrive::internal::core::opaque_debug!(CrashTest<W>);
