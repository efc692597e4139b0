//! An AI agent's loop: two providers race for each turn, tool calls run in parallel, a person approves the
//! risky ones, and a client follows it all across a restart.
//!
//! ```sh
//! cargo run --example agent
//! ```

mod chat;
mod feed;
mod mock;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use redrive::{Builder, Engine};

use crate::chat::{APPROVAL, Agent};
use crate::feed::{Feed, Progress, follow};
use crate::mock::World;

const CHAT: &str = "chat-1";
const TASK: &str = "Crawl the docs, mail a summary and tidy up.";

fn builder(world: &Arc<World>) -> Builder {
    let builder = Engine::builder().entity(Feed);
    let agent = Agent { world: world.clone(), engine: builder.handle() };
    builder.saga(agent)
}

/// Prints what follows the line numbered `seen`, up to one that `is_last`, and returns that one's number.
/// It approves mail, and leaves every other question unanswered.
async fn client(engine: &Engine, seen: u64, is_last: fn(&Progress) -> bool) -> anyhow::Result<u64> {
    let mut lines = follow(engine, CHAT, seen);
    while let Some(line) = lines.next().await.transpose()? {
        println!("{:>2} {:?}", line.sequence, line.event);
        if let Progress::NeedsApproval { call, tool: mock::Tool::SendMail } = &line.event {
            match engine.saga::<Agent>(CHAT).keyed(call).signal_once(call, APPROVAL, true).await {
                // A client that is catching up may read a question that has since timed out.
                Err(redrive::Error::Refused { .. } | redrive::Error::Finished { .. }) => {}
                sent => sent?,
            }
        }
        if is_last(&line.event) {
            return Ok(line.sequence);
        }
    }
    anyhow::bail!("the feed ended")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (store, world) = (folder.path().join("agent.redrive"), World::new(Duration::from_millis(20)));

    let engine = builder(&world).open(&store).await?;
    engine.saga::<Agent>(CHAT).start(TASK.to_owned()).await?;
    let seen = client(&engine, 0, |line| matches!(line, Progress::Crawled { page: 4, .. })).await?;
    engine.shutdown(Duration::from_secs(10)).await?;

    println!("-- the server restarts, and the client reconnects");
    let engine = builder(&world).open(&store).await?;
    client(&engine, seen, |line| matches!(line, Progress::Answered(_) | Progress::Stopped(_))).await?;
    println!("pages fetched: {:?}", world.log().pages);
    Ok(engine.shutdown(Duration::from_secs(10)).await?)
}
