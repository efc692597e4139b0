//! The outside world: it notes each call of a step or an undo, and answers as it is scripted to.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{Clock, StepContext, StepError, Stop, Timestamp};
use redrive_testkit::{Hold, VirtualClock};

use super::Data;

#[derive(Clone)]
pub enum Answer {
    Succeed,
    /// Succeeds with an output that encodes to this many bytes.
    Bytes(usize),
    /// Succeeds after this long.
    Take(Duration),
    /// Succeeds once the hold is released.
    Held(Hold),
    /// Gives the answer once the hold is released.
    After(Hold, Box<Self>),
    Reject,
    Defer(Duration),
    Fail,
    Panic,
    Hang,
    /// Fails with the reason once it is told to stop.
    UntilStopped,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// A step's name, with `undo ` before it for its undo.
    pub action: String,
    pub run: String,
    pub key: String,
    pub step_key: String,
    pub attempt: u32,
    pub time: Timestamp,
    pub data: Data,
    pub output: Option<String>,
}

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    next: HashMap<String, VecDeque<Answer>>,
    always: HashMap<String, Answer>,
    stops: Vec<(String, Stop)>,
}

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<State>>, VirtualClock);

impl World {
    pub fn on(clock: &VirtualClock) -> Self {
        Self(Arc::default(), clock.clone())
    }

    pub fn next(&self, action: &str, answers: impl IntoIterator<Item = Answer>) {
        self.0.lock().unwrap().next.entry(action.to_owned()).or_default().extend(answers);
    }

    pub fn always(&self, action: &str, answer: Answer) {
        self.0.lock().unwrap().always.insert(action.to_owned(), answer);
    }

    pub fn hold(&self, action: &str) -> Hold {
        let hold = Hold::default();
        self.always(action, Answer::Held(hold.clone()));
        hold
    }

    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().unwrap().calls.clone()
    }

    pub fn calls_of(&self, action: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.action == action).collect()
    }

    /// For each call of `action`, which of its keys it had, from 1.
    pub fn keys_of(&self, action: &str) -> Vec<usize> {
        let mut keys = Vec::new();
        let number = |call: Call| {
            if !keys.contains(&call.key) {
                keys.push(call.key.clone());
            }
            keys.iter().take_while(|key| **key != call.key).count() + 1
        };
        self.calls_of(action).into_iter().map(number).collect()
    }

    pub fn actions(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.action).collect()
    }

    /// Each action that heard that it should stop, and why.
    pub fn stops(&self) -> Vec<(String, Stop)> {
        self.0.lock().unwrap().stops.clone()
    }

    /// The milliseconds from the first call of all to each call of `action`.
    pub fn millis(&self, action: &str) -> Vec<u128> {
        let first = self.calls()[0].time;
        self.calls_of(action).iter().map(|call| call.time.since(first).as_millis()).collect()
    }

    pub async fn call(
        &self,
        action: String,
        cx: &StepContext,
        data: &Data,
        output: Option<String>,
    ) -> Result<String, StepError> {
        let mut answer = {
            let mut state = self.0.lock().unwrap();
            state.calls.push(Call {
                action: action.clone(),
                run: cx.id().to_owned(),
                key: cx.key().to_owned(),
                step_key: cx.step_key().to_owned(),
                attempt: cx.attempt(),
                time: cx.now(),
                data: data.clone(),
                output,
            });
            let next = state.next.get_mut(&action).and_then(VecDeque::pop_front);
            next.or_else(|| state.always.get(&action).cloned()).unwrap_or(Answer::Succeed)
        };
        while let Answer::After(hold, next) = answer {
            hold.wait().await;
            answer = *next;
        }
        match answer {
            Answer::Succeed | Answer::After(..) => {}
            Answer::Bytes(bytes) => return Ok("x".repeat(bytes - 2)),
            Answer::Take(time) => self.1.sleep_until(self.1.now() + time).await,
            Answer::Held(hold) => hold.wait().await,
            Answer::Reject => return Err(StepError::reject_with(format!("{action} said no"), &402)),
            Answer::Defer(delay) => return Err(StepError::retry_after(delay)),
            Answer::Fail => Err(anyhow::anyhow!("connection reset").context(format!("calling {action}")))?,
            Answer::Panic => panic!("{action} blew up"),
            Answer::Hang => std::future::pending().await,
            Answer::UntilStopped => {
                let stop = cx.stopped().await;
                assert_eq!(cx.stop_reason(), Some(stop));
                self.0.lock().unwrap().stops.push((action, stop));
                return Err(stop.into());
            }
        }
        Ok(action)
    }
}
