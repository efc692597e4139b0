//! Putting a request to a run's data.

use redrive_core::{Error, Payload, panic};

use super::{Decider, check_unpaused};
use crate::machine::ROOT;
use crate::stored::journal::Entry;
use crate::stored::new_data::NewData;

impl Decider<'_> {
    /// The reply or the refusal. The run must have been advanced, so that the data has all that came before.
    pub(crate) fn request(&mut self, name: &str, value: &Payload) -> Result<Result<Payload, Payload>, Error> {
        let machine = &*self.machine;
        self.check_forward("requests")?;
        if let Some(reason) = &machine.blocked {
            return self.refuse(format!("it is blocked, which only another build can mend: {reason}"));
        }
        check_unpaused(machine, self.address)?;
        let Some(respond) = self.library().and_then(|library| library.requests.get(name)) else {
            return self.refuse(format!("its plan takes no request {name:?}; add `on_request` for it"));
        };
        if let Some(unfolded) = machine.next_to_fold() {
            let signal = &unfolded.signal;
            return self
                .refuse(format!("it has yet to fold in signal {signal:?}, which came first; try again"));
        }
        let respond_to = |data| {
            panic::catch(|| respond(data, value, self.limits))
                .map_err(|message| Error::panicked(self.address, message))?
        };
        let (data, reply) = match respond_to(machine.root_data())? {
            Ok(accepted) => accepted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // Any racing branch may win, so the request has to hold for the data of each.
        let mut entries = Vec::new();
        for (branch, copy) in machine.copies_of(ROOT) {
            match respond_to(copy)? {
                Ok((data, _)) if data == *copy => {}
                Ok((data, _)) => entries.push(Entry::Mirrored { branch, data: NewData::between(copy, data) }),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        let data = NewData::between(machine.root_data(), data);
        entries.push(Entry::Requested { request: name.to_owned(), data });
        entries.into_iter().for_each(|entry| self.record(entry));
        Ok(Ok(reply))
    }
}
