//! What a client sees of a chat. Each line is an entity's event, so it is stored and has a number.

use redrive::{Context, Effect, Engine, Entity, EventStream};
use serde::{Deserialize, Serialize};

use crate::mock::Tool;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    NeedsApproval { call: String, tool: Tool },
    Crawled { call: String, page: u32 },
    Called { call: String, result: String },
    Answered(String),
    Stopped(String),
}

/// Has the id of its chat.
pub struct Feed;

impl Entity for Feed {
    const NAME: &str = "feed";
    type Command = Progress;
    type Event = Progress;
    type State = ();
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &(), line: Progress) -> Effect<Self> {
        cx.persist(line).reply(())
    }

    fn apply(_: &mut (), _: &Progress) {}
}

/// The lines after the one numbered `seen`, and then each new one. With server-sent events, a line's
/// number is its `id`, which a browser sends back as `Last-Event-ID` when it reconnects.
pub fn follow(engine: &Engine, chat: &str, seen: u64) -> EventStream<Progress> {
    engine.events::<Feed>().by_id(chat, seen + 1..).live()
}
