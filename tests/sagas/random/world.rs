//! An outside world that answers at random, and keeps a trace of every call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use redrive::{StepContext, StepError};

use super::plan::Data;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Rejected,
    Deferred,
    /// It failed in a way that says nothing, or was cut off.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// `None` for the undo of a step that was recorded as started and never ran.
    pub label: Option<String>,
    pub undo: bool,
    pub key: String,
    /// What a step or an undo saw.
    pub data: Option<Data>,
    pub output: Option<String>,
    pub reply: Reply,
    /// How many calls had begun when it ended.
    pub ended: usize,
    /// How many upsets, and how many retries by an operator, there had been when it began.
    pub upsets: usize,
    pub retries: usize,
    /// Whether it began while a pause had reached every run.
    pub in_pause: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// In the order in which they began.
    pub calls: Vec<Call>,
    /// Crashes, shutdowns and storage errors, after which an answer may have been lost.
    pub upsets: usize,
    pub retries: usize,
    in_pause: bool,
}

#[derive(Clone)]
pub struct World {
    trace: Arc<Mutex<Trace>>,
    rng: Arc<Mutex<Rng>>,
    /// One call in this many goes wrong.
    odds: u8,
}

/// Notes the end of a call, also one that is cut off.
struct Going<'a>(&'a World, usize, Reply);

impl Drop for Going<'_> {
    fn drop(&mut self) {
        let calls = &mut self.0.trace.lock().unwrap().calls;
        (calls[self.1].ended, calls[self.1].reply) = (calls.len(), self.2);
    }
}

impl World {
    pub fn new(mut rng: Rng) -> Self {
        Self { odds: [3, 10, 40][rng.usize(..3)], trace: Arc::default(), rng: Arc::new(Mutex::new(rng)) }
    }

    pub fn trace(&self) -> Trace {
        self.trace.lock().unwrap().clone()
    }

    pub fn note_upset(&self) {
        self.trace.lock().unwrap().upsets += 1;
    }

    pub fn note_retry(&self) {
        self.trace.lock().unwrap().retries += 1;
    }

    pub fn note_pause(&self, in_pause: bool) {
        self.trace.lock().unwrap().in_pause = in_pause;
    }

    fn begin(
        &self,
        label: Option<String>,
        undo: bool,
        key: &str,
        data: Option<&Data>,
        output: Option<String>,
    ) -> Going<'_> {
        let trace = &mut *self.trace.lock().unwrap();
        let (key, upsets, retries) = (key.to_owned(), trace.upsets, trace.retries);
        trace.calls.push(Call {
            label,
            undo,
            key,
            data: data.cloned(),
            output,
            reply: Reply::Unknown,
            ended: usize::MAX,
            upsets,
            retries,
            in_pause: trace.in_pause,
        });
        Going(self, trace.calls.len() - 1, Reply::Unknown)
    }

    pub fn asked(&self, label: &str, undo: bool, refused: bool) {
        let mut going = self.begin(
            Some(label.to_owned()),
            undo,
            &format!("{label} {undo}"),
            None,
            undo.then(|| label.to_owned()),
        );
        going.2 = if refused { Reply::Rejected } else { Reply::Done };
    }

    pub async fn step(&self, label: String, cx: &StepContext, data: &Data) -> Result<String, StepError> {
        self.answer(self.begin(Some(label.clone()), false, cx.key(), Some(data), None)).await.map(|()| label)
    }

    pub async fn undo(&self, cx: &StepContext, data: &Data, output: Option<String>) -> Result<(), StepError> {
        let step = self.trace.lock().unwrap().calls.iter().find(|call| call.key == cx.step_key()).cloned();
        self.answer(self.begin(step.and_then(|step| step.label), true, cx.key(), Some(data), output)).await
    }

    async fn answer(&self, mut going: Going<'_>) -> Result<(), StepError> {
        let (millis, mishap) = {
            let mut rng = self.rng.lock().unwrap();
            (rng.u64(..3) * rng.u64(..1500), (rng.u8(..self.odds) == 0).then(|| rng.u8(..6)))
        };
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
        let (reply, result) = match mishap {
            None => (Reply::Done, Ok(())),
            Some(0) => (Reply::Rejected, Err(StepError::reject("no"))),
            Some(1) => (Reply::Deferred, Err(StepError::retry_after(Duration::from_secs(1)))),
            Some(2) => std::future::pending().await,
            // A panic that does not reach the hook, and so prints nothing.
            Some(3) => std::panic::resume_unwind(Box::new("a bug")),
            Some(_) => (Reply::Unknown, Err("the line is down".into())),
        };
        going.2 = reply;
        result
    }
}
