//! Random sets, cancels, clock moves, store faults and crashes, against a simple model.

use std::collections::BTreeMap;
use std::time::Duration;

use redrive::Timestamp;
use redrive_testkit::Fault;

use crate::app::*;

/// What may become of one setting of a timer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Fires,
    Silent,
    /// A call that bears on it had an unknown outcome, or replaced it when it was already due.
    Either,
}

#[derive(Default)]
struct Model {
    /// Each setting's instant and fate. Its index is the label that it rings.
    settings: Vec<(Timestamp, Fate)>,
    /// For each name, the settings that may be pending, and whether the clock has reached each.
    pending: BTreeMap<String, Vec<(usize, bool)>>,
}

impl Model {
    fn observe(&mut self, now: Timestamp) {
        for (setting, reached) in self.pending.values_mut().flatten() {
            *reached |= self.settings[*setting].0 <= now;
        }
    }

    /// The name was set again or cancelled. Without `certain`, that may not have been stored.
    fn displace(&mut self, name: &str, certain: bool) {
        let pending = self.pending.entry(name.to_owned()).or_default();
        for (setting, reached) in pending.iter() {
            self.settings[*setting].1 = if certain && !reached { Fate::Silent } else { Fate::Either };
        }
        pending.retain(|_| !certain);
    }

    fn set(&mut self, name: &str, due: Timestamp, certain: bool) {
        self.displace(name, certain);
        self.pending.entry(name.to_owned()).or_default().push((self.settings.len(), false));
        self.settings.push((due, if certain { Fate::Fires } else { Fate::Either }));
    }

    fn cancel(&mut self, name: &str, in_time: Option<bool>) {
        match (self.pending.get(name).map(Vec::as_slice), in_time) {
            (Some(&[(setting, _)]), Some(in_time)) if in_time || self.settings[setting].1 == Fate::Fires => {
                self.settings[setting].1 = if in_time { Fate::Silent } else { Fate::Fires };
                self.pending.remove(name);
            }
            (None | Some([]), Some(true)) => panic!("{name} was not set, and its cancel was in time"),
            _ => self.displace(name, in_time.is_some()),
        }
    }
}

async fn play(seed: u64) -> Vec<Fate> {
    let (mut app, mut model) = (App::at("03-01 08:00").await, Model::default());
    let (mut rng, mut latest) = (fastrand::Rng::with_seed(seed), app.now());
    for _ in 0..120 {
        let (name, span) = (format!("t{}", rng.u8(..5)), SECOND * rng.u32(..20));
        match rng.u8(..12) {
            0..4 => {
                let (due, label) = (app.now() + span - SECOND * 2, model.settings.len().to_string());
                let stored = app.timers().set(&name, due, ring(&label)).await.is_ok();
                model.observe(app.now());
                model.set(&name, due, stored);
            }
            4..6 => {
                let in_time = app.timers().cancel(&name).await.ok();
                model.observe(app.now());
                model.cancel(&name, in_time);
            }
            6..8 => app.pass(span).await,
            // With no pause after it, so that the next call races the firings.
            8 => app.rig.clock().jump_to(app.now() + span * 2 - SECOND * 15),
            9 => app
                .rig
                .store()
                .next_commits(1, if rng.bool() { Fault::io() } else { Fault::io_after_landing() }),
            10 => app.crash().await,
            _ => app.pass(Duration::ZERO).await,
        }
        model.observe(app.now());
        let fired = app.rings().await.into_iter().map(|ring| ring.scheduled_for);
        latest = latest.max(app.now());
        assert!(fired.max() <= Some(latest), "seed {seed}: a timer was early");
    }
    app.rig.store().heal();
    app.pass(HOUR).await;

    let rings = app.rings().await;
    for (setting, (due, fate)) in model.settings.iter().enumerate() {
        let own = rings.iter().filter(|ring| ring.label == setting.to_string());
        let count = own.inspect(|ring| assert_eq!(ring.scheduled_for, *due, "seed {seed}")).count();
        let allowed = match fate {
            Fate::Fires => 1..=1,
            Fate::Silent => 0..=0,
            Fate::Either => 0..=1,
        };
        assert!(allowed.contains(&count), "seed {seed}: setting {setting}, {fate:?}, fired {count} times");
    }
    assert_eq!(app.timers().list("", None, 9).await.unwrap(), [], "seed {seed}");
    model.settings.into_iter().map(|(_, fate)| fate).collect()
}

#[tokio::test(start_paused = true)]
async fn a_timer_is_never_early_doubled_lost_or_fired_after_a_cancel_in_time() {
    let seeds =
        std::env::var("REDRIVE_TIMER_SEEDS").map_or(100, |count| count.parse().expect("a whole number"));
    let mut fates = Vec::new();
    for seed in 0..seeds {
        fates.extend(play(seed).await);
    }
    let count = |wanted| fates.iter().filter(|fate| **fate == wanted).count();
    assert!(count(Fate::Fires).min(count(Fate::Silent)) > fates.len() / 10, "the model demands too little");
}
