//! Handlers of requests.

use redrive_core::Storable;

use super::Plan;
use super::erase::Late;
use crate::plan::code::Respond;
use crate::{NodeRole, Request, Saga};

impl<S: Saga, D: Storable> Plan<S, D> {
    /// Answers [`Run::request`](crate::Run::request) wherever the run is, until it ends or starts to
    /// compensate. What `respond` does to the data is kept if it replies, and dropped if it refuses. Runs
    /// that began under an earlier build take it too. Not allowed in a `for_each`.
    pub fn on_request<T: Storable, Reply: Storable, Refusal: Storable>(
        &mut self,
        request: Request<T, Reply, Refusal>,
        respond: impl Fn(&mut D, T) -> Result<Reply, Refusal> + Send + Sync + 'static,
    ) {
        if self.draft.is_inside(&[NodeRole::ForEach]) {
            self.draft.fail(
                request.name(),
                "`on_request` changes the run's data, not an item; move it out of the `for_each`",
            );
        }
        let (data, asked, replies, refusals) =
            (self.data.clone(), Late::unset(), Late::unset(), Late::unset());
        let respond: Respond = Box::new(move |stored, value, limits| {
            let mut copy = data.read(stored)?;
            Ok(match respond(&mut copy, asked.read(value)?) {
                Ok(reply) => Ok((data.write(&copy, limits)?, replies.write(&reply, limits)?)),
                Err(refusal) => Err(refusals.write(&refusal, limits)?),
            })
        });
        self.draft.add_request(request.name(), respond);
    }
}
