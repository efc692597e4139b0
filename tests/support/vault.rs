//! An application that puts a planted text into every sort of value that the engine stores. It wrote golden stores, so
//! its names and stored types must never change.
#![allow(dead_code, reason = "no suite uses all of it")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redrive::admin::{Filter, Repair};
use redrive::{
    BoxError, Builder, Context, Effect, Engine, Entity, Envelope, Headers, Keyring, Outcome, Plan,
    Projection, Record, Request, Retry, Saga, SagaOptions, Signal, Status, StepError, View, to,
};
use serde::{Deserialize, Serialize};

/// Every planted text begins with this.
pub const PLANTED: &str = "hush-";
/// What follows it, for each sort of value.
pub const SORTS: [&str; 21] = [
    "input",
    "header",
    "output",
    "item",
    "child",
    "heartbeat",
    "error",
    "signal",
    "keyed",
    "request",
    "reply",
    "patch",
    "event",
    "metadata",
    "timer",
    "poison",
    "panic",
    "view",
    "projection",
    "record",
    "tick",
];

pub const GO: Signal<String> = Signal::new("go");
const PAID: Signal<String> = Signal::new("paid");
const ASK: Request<String, String, ()> = Request::new("ask");

pub fn planted(sort: &str) -> String {
    format!("{PLANTED}{sort}")
}

/// The sorts whose texts are in `bytes`.
pub fn sorts_in(bytes: &[u8]) -> Vec<&'static str> {
    let text = String::from_utf8_lossy(bytes);
    SORTS.into_iter().filter(|sort| text.contains(&planted(sort))).collect()
}

/// The text of a keyring with these ids, each of which is one hexadecimal digit.
pub fn keys(ids: &str) -> String {
    Vec::from_iter(ids.chars().map(|id| format!("key-{id}:{}", id.to_string().repeat(64)))).join(",")
}

pub fn keyring(ids: &str) -> Keyring {
    keys(ids).parse().unwrap()
}

#[derive(Clone, Default)]
pub struct Vault {
    is_mended: Arc<AtomicBool>,
}

impl Saga for Vault {
    const NAME: &str = "vault";
    type Input = Vec<String>;
    type Data = Vec<String>;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_request(ASK, |data, question| {
            data.push(question);
            Ok(planted("reply"))
        });
        plan.step("fetch", async |_, _, _| Ok(planted("output")));
        plan.for_each(
            "items",
            |_| vec![planted("item")],
            |plan| {
                plan.child::<Inner>("inner", |_| planted("child"));
            },
        );
        plan.step("risky", async |vault, cx, _| {
            cx.checkpoint(&planted("heartbeat")).await?;
            if vault.is_mended() { Ok(()) } else { Err(StepError::from(planted("error"))) }
        })
        .retry(Retry::never());
        plan.wait("going", GO).keep(|data, signal| data.push(signal));
        plan.when(
            "never",
            |_| false,
            |plan| {
                plan.wait("payment", PAID).key(|_| "unused".to_owned());
            },
        );
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().stuck_when_exhausted()
    }
}

struct Inner;

impl Saga for Inner {
    const NAME: &str = "inner";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("echo", async |_, _, text| Ok(text.clone()));
    }
}

pub struct Diary(Vault);

impl Entity for Diary {
    const NAME: &str = "diary";
    type Command = String;
    type Event = String;
    type State = Vec<String>;
    type Reply = String;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &Vec<String>, line: String) -> Effect<Self> {
        assert!(line != planted("poison") || self.0.is_mended(), "{}", planted("panic"));
        let effect = cx.persist(line).metadata("note", planted("metadata")).snapshot();
        effect.timer("later", Duration::from_hours(1000), planted("timer")).reply(planted("reply"))
    }

    fn apply(lines: &mut Vec<String>, line: &String) {
        lines.push(line.clone());
    }
}

pub struct Lines;

impl View for Lines {
    const NAME: &str = "lines";
    type Source = Diary;
    type Row = String;

    fn keys(&self, event: &Envelope<String>) -> Vec<String> {
        vec![event.id.clone()]
    }

    fn fold(&self, _: &str, row: &mut Option<String>, _: &Envelope<String>) -> Result<(), BoxError> {
        *row = Some(planted("view"));
        Ok(())
    }
}

impl Projection for Vault {
    const NAME: &str = "mailer";
    type Source = Diary;

    async fn handle(&self, _: &Envelope<String>) -> Result<(), BoxError> {
        if self.is_mended() { Ok(()) } else { Err(planted("projection").into()) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memo(pub String);

impl Record for Memo {
    const NAME: &str = "memo";
}

impl Vault {
    pub fn builder(&self) -> Builder {
        self.register(Engine::builder())
    }

    pub fn register(&self, builder: Builder) -> Builder {
        builder
            .saga(self.clone())
            .saga(Inner)
            .entity(Diary(self.clone()))
            .view(Lines)
            .projection(self.clone())
    }

    pub fn mend(&self) {
        self.is_mended.store(true, Ordering::SeqCst);
    }

    fn is_mended(&self) -> bool {
        self.is_mended.load(Ordering::SeqCst)
    }

    /// Leaves the run `stuck` stuck with an unread signal, a message that fails for the diary `eve`, and a projection that fails.
    pub async fn fill(engine: &Engine) {
        let (run, admin) = (engine.saga::<Self>("stuck"), engine.admin());
        let start = Headers::new()
            .with("tenant", planted("header"))
            .scope(run.start_and_wait(vec![planted("input")]));
        assert!(matches!(start.await.unwrap(), Outcome::Stuck { .. }));
        run.signal(GO, planted("signal")).await.unwrap();
        run.request_once("first", ASK, planted("request")).await.unwrap().unwrap();
        admin
            .repair(run.address(), &Repair::amend::<Self>(|data| data.push(planted("patch"))))
            .await
            .unwrap();
        engine.keyed("nobody").signal(PAID, planted("keyed")).await.unwrap();

        engine.entity::<Diary>("ada").ask_once("first", planted("event")).await.unwrap().unwrap();
        engine.entity::<Diary>("eve").send(planted("poison")).await.unwrap();
        engine.records::<Memo>().put("ada", &Memo(planted("record")), 0).await.unwrap();
        let tick = to::entity::<Diary>("bob").command(planted("tick"));
        engine.timers().set("daily", Duration::from_hours(1000), tick).await.unwrap();
        engine.view::<Lines>().projection().caught_up().await.unwrap();
        let troubled = Filter::default().needing_attention();
        while admin.count_messages(&troubled).await.unwrap() == 0
            || admin.projections(&troubled, None, 1).await.unwrap().is_empty()
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Mends what [`fill`](Self::fill) left, and checks that all of it is whole.
    pub async fn finish(&self, engine: &Engine) {
        self.mend();
        let (run, admin) = (engine.saga::<Self>("stuck"), engine.admin());
        assert_eq!(run.view().await.unwrap().status, Status::Stuck);
        admin.repair(run.address(), &Repair::retry()).await.unwrap();
        let data = run.outcome().await.unwrap().into_result().unwrap();
        assert_eq!(data, ["input", "request", "patch", "signal"].map(planted));

        let ada = engine.entity::<Diary>("ada");
        assert_eq!(ada.ask_once("first", String::new()).await.unwrap(), Ok(planted("reply")));
        assert_eq!(ada.inspect(|lines, _| lines.clone()).await.unwrap(), [planted("event")]);
        assert_eq!(engine.view::<Lines>().get("ada").await.unwrap(), Some(planted("view")));
        assert_eq!(engine.records::<Memo>().get("ada").await.unwrap().value, Some(Memo(planted("record"))));
        let mut eves = engine.events::<Diary>().by_id("eve", ..).live();
        assert_eq!(eves.next().await.unwrap().unwrap().event, planted("poison"));
        assert_eq!(admin.verify(|_| {}).await.unwrap().damage, [""; 0]);
    }
}
