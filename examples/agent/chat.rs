//! The loop, as a saga: ask the model, run the tools that it calls, and go round until it answers.

use std::sync::Arc;

use redrive::{Engine, Plan, Retry, Saga, SagaOptions, Signal, StepContext, StepError, to};
use serde::{Deserialize, Serialize};

use crate::feed::{Feed, Progress};
use crate::mock::{Completion, PAGES, Provider, Tool, World};

/// Yes or no, sent with the id of the call that it is for.
pub const APPROVAL: Signal<bool> = Signal::new("approval");
pub const MINUTES_TO_APPROVE: u32 = 30;

#[derive(Debug, Serialize, Deserialize)]
pub struct Chat {
    transcript: Vec<String>,
    calls: Vec<Call>,
    pub answer: Option<String>,
}

impl From<String> for Chat {
    fn from(task: String) -> Self {
        Self { transcript: vec![task], calls: Vec::new(), answer: None }
    }
}

impl Chat {
    fn hear(&mut self, completion: Completion) {
        match completion {
            Completion::Calls(calls) => {
                self.calls = calls.into_iter().map(|(id, tool)| Call { id, tool, result: None }).collect();
            }
            Completion::Answer(answer) => self.answer = Some(answer),
        }
    }

    fn add_results(&mut self, calls: Vec<Call>) {
        self.transcript.extend(calls.iter().map(|call| format!("{:?} {}", call.tool, call.result())));
        self.calls.clear();
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Call {
    id: String,
    tool: Tool,
    result: Option<String>,
}

impl Call {
    fn is_risky(&self) -> bool {
        self.tool != Tool::Crawl
    }

    fn result(&self) -> String {
        self.result.clone().unwrap_or_default()
    }
}

pub struct Agent {
    pub world: Arc<World>,
    pub engine: Engine,
}

impl Saga for Agent {
    const NAME: &str = "agent";
    type Input = String;
    type Data = Chat;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.repeat(
            "turns",
            |chat| chat.answer.is_none(),
            |plan| {
                plan.race("model")
                    .branch(|plan| self.plan_completion(plan, "ask fast", Provider::Fast))
                    .branch(|plan| self.plan_completion(plan, "ask slow", Provider::Slow));
                plan.for_each("calls", |chat| chat.calls.clone(), |plan| self.plan_call(plan))
                    .keep(Chat::add_results);
            },
        );
    }

    fn options() -> SagaOptions<Self> {
        let tell = |id: &str, line| to::entity::<Feed>(id).command(line);
        SagaOptions::default()
            .on_completed(move |id, chat: &Chat| {
                chat.answer.clone().map(|text| tell(id, Progress::Answered(text)))
            })
            .on_compensated(move |id, _, cause| [tell(id, Progress::Stopped(cause.trigger.to_string()))])
    }
}

impl Agent {
    fn plan_completion(&self, plan: &mut Plan<Self>, name: &str, provider: Provider) {
        plan.step(name, async move |agent, cx, chat| {
            tokio::select! {
                completion = agent.world.complete(provider, &chat.transcript) => Ok(completion?),
                // The loser hangs up, and so is not paid for.
                stop = cx.stopped() => Err(stop.into()),
            }
        })
        .keep(Chat::hear)
        .retry(Retry::default().attempts(3))
        .timeout(self.world.minute * 100);
    }

    fn plan_call(&self, plan: &mut Plan<Self, Call>) {
        plan.when("risky", Call::is_risky, |plan| {
            plan.ask_with_id::<Feed>("ask for approval", |chat, call| {
                (chat.to_owned(), Progress::NeedsApproval { call: call.id.clone(), tool: call.tool })
            });
            // Without the key, the approval of one call could go to any other that waits.
            plan.wait("approved", APPROVAL)
                .key(|call| call.id.clone())
                .within(self.world.minute * MINUTES_TO_APPROVE)
                .keep(|call, approved| call.result = (!approved).then(|| "was denied".to_owned()))
                .or_else(|call| call.result = Some("was not approved in time".to_owned()));
        });
        plan.when(
            "allowed",
            |call| call.result.is_none(),
            |plan| {
                plan.step("run tool", Self::run_tool)
                    .keep(|call, result| call.result = Some(result))
                    .heartbeat_timeout(self.world.minute * 100);
            },
        );
        plan.ask_with_id::<Feed>("report", |chat, call| {
            (chat.to_owned(), Progress::Called { call: call.id.clone(), result: call.result() })
        });
    }

    async fn run_tool(&self, cx: &StepContext, call: &Call) -> Result<String, StepError> {
        if call.tool == Tool::Crawl {
            return self.crawl(cx, call).await;
        }
        self.world.apply(cx.key(), call.tool);
        Ok("ran".to_owned())
    }

    /// Goes on from the page that an earlier attempt reached.
    async fn crawl(&self, cx: &StepContext, call: &Call) -> Result<String, StepError> {
        let (feed, done) = (self.engine.entity::<Feed>(cx.id()), cx.last_heartbeat::<u32>()?.unwrap_or(0));
        for page in done + 1..=PAGES {
            tokio::select! {
                () = self.world.fetch(page) => {}
                stop = cx.stopped() => return Err(stop.into()),
            }
            // A crash can have a page fetched again, and the key keeps that from showing twice.
            let line = Progress::Crawled { call: call.id.clone(), page };
            feed.ask_once(format!("{}/{page}", cx.key()), line).await?.or(Err("the feed refused"))?;
            cx.heartbeat(&page)?;
        }
        Ok(format!("read {PAGES} pages"))
    }
}
