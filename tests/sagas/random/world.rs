//! An outside world that answers at random, and keeps a trace of every call.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use redrive::{StepContext, StepError, Stop};
use tokio::time::{Instant, sleep};

use super::saga::Data;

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
    /// The key of the step that it is, or undoes. An ask has none.
    pub step_key: Option<String>,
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
    pub began_at: Instant,
    pub ended_at: Option<Instant>,
    pub told: Option<(Stop, Instant)>,
    /// The heartbeat that it was given. A heartbeat's value is the number of its call.
    pub resumed: Option<usize>,
    pub beat: Beat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beat {
    None,
    Sent,
    OnDisk,
}

/// When something happened, and after how many upsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub time: Instant,
    pub upsets: usize,
}

/// How a race ended.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// `None` if every branch failed.
    pub winner: Option<usize>,
    pub stamp: Stamp,
}

/// A keyed wait that passed its deadline.
#[derive(Clone, Debug)]
pub struct Miss {
    pub label: String,
    pub began: Instant,
    pub ended: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// In the order in which they began.
    pub calls: Vec<Call>,
    /// Crashes, shutdowns and storage errors, after which an answer may have been lost.
    pub upsets: usize,
    pub retries: usize,
    in_pause: bool,
    /// What the plan's closures saw, by label. An upset may lose the decision that ran one, which is
    /// then made again or never, so only the last verdict of a race can be true.
    pub verdicts: BTreeMap<String, Vec<Verdict>>,
    pub takes: Vec<(String, i64)>,
    pub misses: Vec<Miss>,
    waits_begun: BTreeMap<String, Instant>,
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
        calls[self.1].ended_at = Some(Instant::now());
    }
}

impl Going<'_> {
    fn note(&self, change: impl FnOnce(&mut Call)) {
        change(&mut self.0.trace.lock().unwrap().calls[self.1]);
    }
}

impl World {
    pub fn new(rng: Rng, odds: u8) -> Self {
        Self { odds, trace: Arc::default(), rng: Arc::new(Mutex::new(rng)) }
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

    pub fn stamp(&self) -> Stamp {
        Stamp { time: Instant::now(), upsets: self.trace.lock().unwrap().upsets }
    }

    pub fn note_verdict(&self, label: String, winner: Option<usize>) {
        let verdict = Verdict { winner, stamp: self.stamp() };
        self.trace.lock().unwrap().verdicts.entry(label).or_default().push(verdict);
    }

    pub fn note_wait(&self, label: &str) {
        self.trace.lock().unwrap().waits_begun.insert(label.to_owned(), Instant::now());
    }

    pub fn note_take(&self, label: &str, value: i64) {
        self.trace.lock().unwrap().takes.push((label.to_owned(), value));
    }

    pub fn note_miss(&self, label: &str) {
        let trace = &mut *self.trace.lock().unwrap();
        if let Some(&began) = trace.waits_begun.get(label) {
            trace.misses.push(Miss { label: label.to_owned(), began, ended: Instant::now() });
        }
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
            step_key: None,
            data: data.cloned(),
            output,
            reply: Reply::Unknown,
            ended: usize::MAX,
            upsets,
            retries,
            in_pause: trace.in_pause,
            began_at: Instant::now(),
            ended_at: None,
            told: None,
            resumed: None,
            beat: Beat::None,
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

    pub async fn step(
        &self,
        label: String,
        heeds: bool,
        cx: &StepContext,
        data: &Data,
    ) -> Result<String, StepError> {
        let going = self.begin(Some(label.clone()), false, cx.key(), Some(data), None);
        self.attempt(going, heeds, cx).await.map(|()| label)
    }

    pub async fn undo(
        &self,
        heeds: bool,
        cx: &StepContext,
        data: &Data,
        output: Option<String>,
    ) -> Result<(), StepError> {
        let step = self.trace.lock().unwrap().calls.iter().find(|call| call.key == cx.step_key()).cloned();
        let going = self.begin(step.and_then(|step| step.label), true, cx.key(), Some(data), output);
        self.attempt(going, heeds, cx).await
    }

    async fn attempt(&self, mut going: Going<'_>, heeds: bool, cx: &StepContext) -> Result<(), StepError> {
        going.note(|call| call.step_key = Some(cx.step_key().to_owned()));
        going.note(|call| call.resumed = cx.last_heartbeat().unwrap());
        let give_up = async {
            let stop = cx.stopped().await;
            going.note(|call| call.told = Some((stop, Instant::now())));
            if heeds { stop } else { pending().await }
        };
        let (reply, result) = tokio::select! {
            biased;
            stop = give_up => (Reply::Unknown, Err(stop.into())),
            answer = async { self.beat(&going, cx).await; self.answer().await } => answer,
        };
        going.2 = reply;
        result
    }

    async fn beat(&self, going: &Going<'_>, cx: &StepContext) {
        let choice = self.rng.lock().unwrap().u8(..6);
        if choice < 2 {
            going.note(|call| call.beat = Beat::Sent);
        }
        match choice {
            0 => cx.heartbeat(&going.1).unwrap(),
            1 if cx.checkpoint(&going.1).await.is_ok() => going.note(|call| call.beat = Beat::OnDisk),
            _ => {}
        }
    }

    async fn answer(&self) -> (Reply, Result<(), StepError>) {
        let (millis, mishap) = {
            let mut rng = self.rng.lock().unwrap();
            (rng.u64(..3) * rng.u64(..1500), (rng.u8(..self.odds) == 0).then(|| rng.u8(..6)))
        };
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
        match mishap {
            None => (Reply::Done, Ok(())),
            Some(0) => (Reply::Rejected, Err(StepError::reject("no"))),
            Some(1) => (Reply::Deferred, Err(StepError::retry_after(Duration::from_secs(1)))),
            Some(2) => pending().await,
            // A panic that does not reach the hook, and so prints nothing.
            Some(3) => std::panic::resume_unwind(Box::new("a bug")),
            Some(_) => (Reply::Unknown, Err("the line is down".into())),
        }
    }
}
