//! What a behaviour leaves behind on its node when its shard moves.

use futures::future::BoxFuture;

use super::{AnyCall, Call};

/// What goes with the tasks of an address that moves to another node. Those go on where they are.
#[derive(Default)]
pub struct Parting {
    pub(in crate::host) escorts: Vec<BoxFuture<'static, ()>>,
    pub(in crate::host) if_cut_off: Vec<Box<dyn AnyCall>>,
}

impl Parting {
    /// Runs `work` for as long as any of the tasks does.
    pub fn escort(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.escorts.push(Box::pin(work));
    }

    /// Has `call` made if a shutdown cuts the tasks off.
    pub fn if_cut_off(&mut self, call: impl Call<Reply = ()>) {
        self.if_cut_off.push(Box::new(call));
    }
}

crate::opaque_debug!(Parting);
