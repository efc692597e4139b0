//! Waking the owner of each timer when it comes due.
//!
//! The scheduler holds one page of the due index and a cursor, whatever the number of timers. It
//! decides nothing and writes nothing: an owner that is woken for no reason does nothing.

use super::Tenure;
use super::waker::{Waker, next_with_retries};
use crate::Timestamp;
use crate::host::activation::Wake;
use crate::rows::{self, Space};
use crate::scan::{Damage, Scan};
use crate::store::KeyRange;

/// Mostly one or two timers are due.
const FIRST_PAGE: usize = 4;

struct Scheduler<'a> {
    tenure: &'a Tenure,
    waker: Waker<'a>,
    /// The part of the due index whose owners have not been woken.
    unseen: KeyRange,
}

/// Runs until it is dropped.
pub(super) async fn run(tenure: &Tenure) {
    let unseen = KeyRange::prefix(&rows::key(Space::Due));
    let mut scheduler = Scheduler { tenure, waker: Waker::new(tenure), unseen };
    loop {
        let next = scheduler.wake_due().await;
        scheduler.sleep_until(next).await;
    }
}

impl Scheduler<'_> {
    /// Wakes the owners of all that is due, in due order, and returns when the next timer is.
    async fn wake_due(&mut self) -> Timestamp {
        let (alarm, resources) = (&self.tenure.term.alarm, &self.tenure.term.resources);
        if let Some(reported) = alarm.begin_look() {
            self.unseen.start = self.unseen.start.clone().min(rows::key(Space::Due).time(reported).into());
        }
        // Fixed for this look, so that the look ends and the alarm is heard again.
        let now = resources.surroundings.clock.now();
        let on_damage = |damage| resources.monitor.note_damage("the schedule of timers", damage);
        let mut timers = Scan::rows(resources.reader(), self.unseen.clone())
            .first_page(FIRST_PAGE)
            .passing_damage(&on_damage);
        while let Some(row) = next_with_retries(&mut timers).await {
            match rows::parse_due(&row.key) {
                Ok((due, ..)) if due > now => return due,
                Ok((_, owner, _)) => {
                    self.waker.wake(&owner, Wake::ToLook).await;
                    self.unseen.start = [&row.key[..], &[0]].concat();
                }
                Err(error) => on_damage(Damage::Row(error)),
            }
        }
        Timestamp::MAX
    }

    async fn sleep_until(&self, next_timer: Timestamp) {
        let (alarm, clock) = (&self.tenure.term.alarm, &self.tenure.term.resources.surroundings.clock);
        loop {
            tokio::select! {
                biased;
                () = clock.sleep_until(alarm.next_look(next_timer)) => return,
                () = alarm.rung() => {}
            }
        }
    }
}
