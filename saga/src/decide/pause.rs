//! Pausing a run, and with it every run below it.
//!
//! A paused run starts no child and does not finish. So it is enough to tell the children that are
//! in flight: they tell theirs, and are still in flight when the pause ends.

use redrive_core::{Address, Error};

use super::Decider;
use crate::machine::{Course, Machine};
use crate::stored::control::Control;
use crate::stored::journal::Entry;

/// Refuses an action that would do nothing until the run is resumed.
pub(crate) fn check_unpaused(machine: &Machine, address: &Address) -> Result<(), Error> {
    if machine.is_paused() {
        return Err(Error::refused(address, format!("it is paused; first {}", machine.how_to_resume())));
    }
    Ok(())
}

impl Decider<'_> {
    /// Records a change to the pause, and passes it on.
    pub(super) fn change_pause(&mut self, change: Entry) {
        self.record(change);
        self.tell_children(&Control::ParentPaused(self.machine.is_paused()));
    }

    /// Ends every pause of this run and of those below it, whoever began it.
    pub(super) fn end_pauses(&mut self) {
        if self.machine.pause.own {
            self.record(Entry::Paused(false));
        }
        if self.machine.pause.by_parent {
            self.record(Entry::ParentPaused(false));
        }
        self.tell_children(&Control::EndPauses);
    }

    fn tell_children(&mut self, control: &Control) {
        for id in Vec::from_iter(self.machine.threads.keys().copied()) {
            // A child that heard of the pause's end first could start another step.
            if self.machine.course(self.thread(id)) == Course::Draining {
                self.abort_child(id);
            }
            if self.thread(id).work.as_ref().is_some_and(|work| work.flight.is_some()) {
                self.tell_child(id, control);
            }
        }
    }
}
