//! Named, typed requests that change a run's data and get an answer.

use std::fmt;
use std::marker::PhantomData;

/// The name and types of a request: what is asked, the reply, and the refusal. All three are stored as
/// JSON. Declare it once, as a constant, for the plan and its callers.
///
/// ```
/// # use redrive_saga::Request;
/// const ADD_SEATS: Request<u32, u32, String> = Request::new("add seats");
/// ```
pub struct Request<T, Reply = (), Refusal = String> {
    name: &'static str,
    types: PhantomData<fn(T) -> Result<Reply, Refusal>>,
}

impl<T, Reply, Refusal> Request<T, Reply, Refusal> {
    /// A request that the run's history calls `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }

    /// The request's name.
    pub const fn name(&self) -> &'static str {
        self.name
    }
}

impl<T, Reply, Refusal> Clone for Request<T, Reply, Refusal> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, Reply, Refusal> Copy for Request<T, Reply, Refusal> {}

impl<T, Reply, Refusal> fmt::Debug for Request<T, Reply, Refusal> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.name).finish()
    }
}
