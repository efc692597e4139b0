//! Stands in for two providers of a model, and for the tools.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

pub const PAGES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tool {
    Crawl,
    SendMail,
    DropDatabase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Fast,
    Slow,
}

#[derive(Serialize, Deserialize)]
pub enum Completion {
    /// Each with an id that is unique in the chat.
    Calls(Vec<(String, Tool)>),
    Answer(String),
}

#[derive(Default)]
pub struct Log {
    /// Who finished each completion.
    pub completions: Vec<Provider>,
    pub pages: Vec<u32>,
    /// By idempotency key, so that a repeat does nothing more.
    pub effects: BTreeMap<String, Tool>,
    pub fast_is_down: bool,
}

pub struct World {
    pub minute: Duration,
    log: Mutex<Log>,
}

impl World {
    pub fn new(minute: Duration) -> Arc<Self> {
        Arc::new(Self { minute, log: Mutex::default() })
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    /// The model calls every tool, and then answers with their results.
    pub async fn complete(&self, provider: Provider, transcript: &[String]) -> Result<Completion, String> {
        if provider == Provider::Fast && self.log().fast_is_down {
            return Err("overloaded".to_owned());
        }
        sleep(self.minute * if provider == Provider::Fast { 1 } else { 3 }).await;
        self.log().completions.push(provider);
        let calls = [("call-1", Tool::Crawl), ("call-2", Tool::DropDatabase), ("call-3", Tool::SendMail)];
        Ok(match transcript {
            [_task, results @ ..] if !results.is_empty() => Completion::Answer(results.join("; ")),
            _ => Completion::Calls(calls.map(|(id, tool)| (id.to_owned(), tool)).into()),
        })
    }

    pub async fn fetch(&self, page: u32) {
        sleep(self.minute).await;
        self.log().pages.push(page);
    }

    pub fn apply(&self, key: &str, tool: Tool) {
        self.log().effects.insert(key.to_owned(), tool);
    }
}
