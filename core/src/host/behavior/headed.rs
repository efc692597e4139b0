//! A call that has headers. It is the one place where they meet calls, so no call knows of them.

use super::{AnyCall, AnyReply, Behavior, Manner, Parcel, Replies, Turn};
use crate::{Error, Headers};

struct Headed(Headers, Box<dyn AnyCall>);

/// `call`, to be decided on with `headers`.
pub(in crate::host) fn headed(headers: Headers, call: Box<dyn AnyCall>) -> Box<dyn AnyCall> {
    if headers.is_empty() { call } else { Box::new(Headed(headers, call)) }
}

impl AnyCall for Headed {
    fn decide(self: Box<Self>, to: &mut dyn Behavior, turn: &mut Turn<'_>) -> Result<AnyReply, Error> {
        turn.take_headers(self.0);
        self.1.decide(to, turn)
    }

    fn pack(&self) -> Option<Result<(Parcel, Replies), Error>> {
        Some(self.1.pack()?.map(|(parcel, replies)| (Parcel { headers: self.0.clone(), ..parcel }, replies)))
    }

    fn manner(&self) -> Manner {
        self.1.manner()
    }
}
