//! What a plan promises about telling attempts to stop, and about their heartbeats.

use std::time::Duration;

use redrive::Stop;

use super::model::Model;
use super::route::{Part, Work};
use super::saga::STOP_GRACE;
use super::scenario::Ending;
use super::world::{Beat, Stamp};

const INTERRUPT_GRACE: Duration = Duration::from_secs(5);
/// Timers fire on whole milliseconds.
const SLACK: Duration = Duration::from_millis(10);

pub fn check(ending: &Ending, model: &Model<'_>, whole: &Part) {
    let losers =
        Vec::from_iter(whole.races().into_iter().flat_map(|race| race.losers()).flat_map(Part::works));
    for work in whole.works() {
        check_stops(ending, model, work, losers.iter().any(|loser| loser.label == work.label));
        check_heartbeats(model, work);
    }
    for race in whole.races() {
        if let Some(verdict) = race.verdict {
            race.losers().for_each(|loser| check_halt(ending, model, loser, verdict.stamp));
        }
    }
    if let Some(stamp) = ending.cancelled {
        check_halt(ending, model, whole, stamp);
    }
    assert_eq!(ending.detail.heartbeats.len(), 0, "a heartbeat outlives its step");
}

fn check_stops(ending: &Ending, model: &Model<'_>, work: &Work, has_lost: bool) {
    let (label, is_in_root) = (&work.label, work.level == 0);
    for (_, call) in model.calls(work) {
        let Some((stop, told_at)) = call.told else { continue };
        let has_cause = match stop {
            Stop::Operator => ending.interrupts > 0,
            Stop::Shutdown => ending.trace.upsets > call.upsets,
            _ if call.undo => false,
            // The last verdict of its race may be one that an upset lost.
            Stop::LostRace => has_lost || ending.trace.upsets > 0,
            Stop::Cancelled => ending.cancel_sent || !is_in_root,
            Stop::Failed => has_lost || !is_in_root || ending.detail.trigger.is_some(),
            _ => false,
        };
        assert!(has_cause, "{label} was told {stop:?} for nothing");
        let grace = match stop {
            _ if work.options.stop_grace => STOP_GRACE,
            Stop::Operator => INTERRUPT_GRACE,
            _ => continue,
        };
        assert!(call.ended_at <= Some(told_at + grace + SLACK), "{label} outlived its grace");
    }
}

/// From `stamp` on, `part` begins no step, and those in flight have been told. An upset may delay that.
fn check_halt(ending: &Ending, model: &Model<'_>, part: &Part, stamp: Stamp) {
    if ending.trace.upsets > stamp.upsets {
        return;
    }
    let due = stamp.time + SLACK;
    for work in part.works().into_iter().filter(|work| !work.is_ask) {
        for (_, call) in model.calls(work).iter().filter(|(_, call)| !call.undo && call.ended_at > Some(due))
        {
            assert!(call.began_at <= due, "{} began when it should have stopped", work.label);
            assert!(call.told.is_some_and(|(_, at)| at <= due), "{} was not told to stop", work.label);
        }
    }
}

/// An attempt gets the last heartbeat under its key. Only an upset may lose one, and none that was on disk.
fn check_heartbeats(model: &Model<'_>, work: &Work) {
    let calls = model.calls(work);
    for (index, (_, call)) in calls.iter().enumerate() {
        let mut possible = vec![None];
        for (number, earlier) in calls[..index].iter().filter(|(_, earlier)| earlier.key == call.key) {
            match earlier.beat {
                Beat::None => continue,
                Beat::Sent if earlier.upsets < call.upsets => {}
                Beat::Sent | Beat::OnDisk => possible.clear(),
            }
            possible.push(Some(*number));
        }
        assert!(possible.contains(&call.resumed), "{} resumed from the wrong heartbeat", work.label);
    }
}
