//! What the golden stores hold from format 2 on, besides [the vault](crate::vault). Its names and stored types must never change.

use std::time::Duration;

use redrive::admin::{Action, Filter, Repair, ThrottleLimits};
use redrive::{
    Builder, Engine, Headers, Outcome, Plan, Record, Request, Retry, Saga, SagaOptions, Signal, StepContext,
    StepError, Throttle, to,
};
use redrive_testkit::VirtualClock;
use serde::{Deserialize, Serialize};

use crate::app::DAY;

const SECOND: Duration = Duration::from_secs(1);
const PRINTER: Throttle = Throttle::new("printer").at_once_per_key(1).rate(1000, DAY);
const DOCK: Throttle = Throttle::new("dock").at_once(100);
const FEE: Signal<u32> = Signal::new("fee").claim_within(Duration::from_hours(1000));
const OFFER: Signal<()> = Signal::new("offer");
const REMARK: Signal<String> = Signal::new("remark");
const ADD: Request<String, usize, ()> = Request::new("add");

/// Each run's id, and its log at the end unless it is undone.
const RUNS: [(&str, Option<&str>); 15] = [
    ("amended", Some("added amended fee 1 screened")),
    ("claiming", Some("fee 1 screened")),
    ("direct", Some("fee 3")),
    ("dropped", None),
    ("early", Some("fee 2")),
    ("interrupted", Some("")),
    ("parent", None),
    ("printing", Some("page 7 screened")),
    ("queued", Some("screened")),
    ("racing", Some("remark screened")),
    ("rekeyed", Some("amended screened")),
    ("rewinding", Some("screened")),
    ("rewound", Some("")),
    ("skipped", Some("by hand")),
    ("won", Some("offer")),
];

/// Before it is mended, each run meets the trouble that its id names.
#[derive(Clone, Copy, Default)]
pub struct Depot {
    pub is_mended: bool,
    /// A later build has a required node, and runs migrate to it.
    pub is_later: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    id: String,
    /// Long enough that only the changes to the data are stored.
    manifest: String,
    log: Vec<String>,
}

fn is_one_of(ids: &'static [&str]) -> impl Fn(&Parcel) -> bool + Send + Sync {
    |parcel| ids.contains(&&*parcel.id)
}

impl Saga for Depot {
    const NAME: &str = "shipment";
    type Input = Parcel;
    type Data = Parcel;

    fn plan(&self, plan: &mut Plan<Self>) {
        let note = |parcel: &mut Parcel, line: Option<String>| parcel.log.extend(line);
        plan.on_signal(REMARK, |parcel, remark| parcel.log.push(remark));
        plan.on_request(ADD, |parcel, line| {
            parcel.log.push(line);
            Ok(parcel.log.len())
        });
        if self.is_later {
            plan.required(|plan| plan.set("screen", |parcel| parcel.log.push("screened".to_owned())));
        }
        plan.step("label", Self::label)
            .throttle_by(PRINTER, |parcel| parcel.id.replace("queued", "printing"))
            .keep(note)
            .undo(Self::peel);
        plan.child::<Scan>("scan", |parcel| parcel.id == "parent");
        plan.when("auctioned", is_one_of(&["racing", "won"]), |plan| {
            plan.race("carrier")
                .branch(|plan| {
                    plan.wait("offered", OFFER).keep(|parcel, ()| parcel.log.push("offer".to_owned()));
                })
                .branch(|plan| {
                    plan.step("reserve", async |_, _, _| Ok(())).undo(async |_, _, _, _| Ok(()));
                    plan.set("reserved", |parcel| parcel.manifest.push('!'));
                    plan.sleep("own van", DAY);
                })
                .branch(|plan| {
                    plan.step("post", async |_, _, _| Err::<(), _>(StepError::reject("too large")));
                });
        });
        plan.when("owing", is_one_of(&["amended", "claiming", "direct", "early"]), |plan| {
            plan.wait("paid", FEE)
                .key(|parcel| parcel.id.clone())
                .keep(|parcel, fee| parcel.log.push(format!("fee {fee}")));
        });
        plan.step("send", Self::send).retry(Retry::never()).keep(note);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::<Self>::default()
            .index("initial", |parcel| [parcel.id[..1].to_owned()])
            .throttle(DOCK)
            .stuck_when_exhausted()
            .migrate_at_deploy()
    }
}

/// Sleeps for a day if it is told to.
struct Scan(Depot);

impl Saga for Scan {
    const NAME: &str = "scan";
    type Input = bool;
    type Data = bool;

    fn plan(&self, plan: &mut Plan<Self>) {
        let stamp = |plan: &mut Plan<Self>| {
            plan.step("stamp", async |_, _, _| Ok(())).undo(async |_, _, _, _| Ok(()));
        };
        if self.0.is_later {
            plan.required(|plan| plan.set("calibrate", |_| {}));
            // A run that has done this can never migrate to a plan that lacks it.
            plan.retired(stamp);
        } else {
            stamp(plan);
        }
        plan.when("slow", |is_slow| *is_slow, |plan| plan.sleep("wait", DAY));
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().migrate_at_deploy()
    }
}

#[derive(Serialize, Deserialize)]
struct Ticket;

impl Record for Ticket {
    const NAME: &str = "ticket";
}

impl Depot {
    async fn label(&self, cx: &StepContext, parcel: &Parcel) -> Result<Option<String>, StepError> {
        if let Some(page) = cx.last_heartbeat::<u32>()?.filter(|_| self.is_mended) {
            return Ok(Some(format!("page {page}")));
        }
        match &*parcel.id {
            "printing" => cx.checkpoint(&7).await?,
            "interrupted" if cx.attempt() == 1 => {}

            _ => return Ok(None),
        }
        std::future::pending().await
    }

    async fn peel(
        &self,
        _: &StepContext,
        parcel: &Parcel,
        _: Option<Option<String>>,
    ) -> Result<(), StepError> {
        if !self.is_mended && is_one_of(&["dropped", "rewinding"])(parcel) {
            return Err(StepError::retry_after(DAY));
        }
        Ok(())
    }

    async fn send(&self, _: &StepContext, parcel: &Parcel) -> Result<Option<String>, StepError> {
        if !self.is_mended && is_one_of(&["rekeyed", "skipped"])(parcel) {
            return Err("no answer".into());
        }
        Ok(None)
    }

    pub fn register(self, builder: Builder) -> Builder {
        builder
            .saga(self)
            .saga(Scan(self))
            .expire_once_keys_after(DAY * 100)
            .expire_records_after::<Ticket>(DAY / 2)
    }

    /// What must be more than a day old.
    pub async fn begin(engine: &Engine) {
        engine.records::<Ticket>().put("expired", &Ticket, 0).await.unwrap();
    }

    pub async fn fill(engine: &Engine, clock: &VirtualClock) {
        let (run, admin) = (|id| engine.saga::<Self>(id), engine.admin());
        let repair = async |id, repair| drop(admin.repair(run(id).address(), &repair).await.unwrap());
        let amend = |parcel: &mut Parcel| parcel.log.push("amended".to_owned());
        let by = |who| Headers::new().with("by", who);

        engine.keyed("early").signal_once("a key", FEE, 2).await.unwrap();
        for (id, _) in RUNS {
            let parcel = Parcel { id: id.to_owned(), manifest: "tea, ".repeat(60), log: Vec::new() };
            by("ada").scope(run(id).start(parcel)).await.unwrap();
            clock.settle().await;
        }
        run("direct").keyed("direct").signal(FEE, 3).await.unwrap();
        run("won").signal(OFFER, ()).await.unwrap();
        by("bob").scope(run("racing").signal(REMARK, "remark".to_owned())).await.unwrap();
        run("amended").request_once("a key", ADD, "added".to_owned()).await.unwrap().unwrap();
        let unknown = to::saga::<Self>("amended").signal(Signal::new("unknown"), ());
        engine.timers().set("refused", SECOND, unknown).await.unwrap();

        repair("amended", Repair::amend::<Self>(amend)).await;
        repair("rekeyed", Repair::amend::<Self>(amend).new_key()).await;
        repair("skipped", Repair::skip_with(&"by hand".to_owned())).await;
        repair("rewound", Repair::rewind().allow_repeats()).await;
        for id in ["dropped", "rewinding"] {
            let filter = Filter::default().type_name(Self::NAME).id_prefix(id);
            admin
                .repair_all(&filter, &Repair::rewind().allow_repeats(), |_, answer| drop(answer.unwrap()))
                .await
                .unwrap();
        }
        run("dropped").cancel().await.unwrap();
        admin.act(run("interrupted").address(), Action::Interrupt, None).await.unwrap();
        admin.act(run("parent").address(), Action::Pause, None).await.unwrap();
        run("parent").cancel().await.unwrap();

        let mut limits = ThrottleLimits::default();
        limits.at_once = Some(50);
        for action in
            [Action::Override(limits), Action::ClearOverride, Action::Override(limits), Action::Pause]
        {
            admin.act(&DOCK.address(), action, Some("a drill")).await.unwrap();
        }
        clock.advance(SECOND * 30).await;
    }

    /// What makes its work go on, once it is mended.
    pub async fn mend(engine: &Engine) {
        let (run, admin) = (|id| engine.saga::<Self>(id), engine.admin());
        admin.act(&DOCK.address(), Action::Resume, None).await.unwrap();
        admin.act(run("parent").address(), Action::Resume, None).await.unwrap();
        assert_eq!(run("amended").request_once("a key", ADD, String::new()).await.unwrap(), Ok(1));
        for key in ["amended", "claiming"] {
            engine.keyed(key).signal(FEE, 1).await.unwrap();
        }
    }

    pub async fn check(engine: &Engine) {
        let mut ends = Vec::new();
        for (id, _) in RUNS {
            ends.push(match engine.saga::<Self>(id).outcome().await.unwrap() {
                Outcome::Completed(parcel) => (id, Some(parcel.log.join(" "))),
                Outcome::Compensated(_) => (id, None),
                other => panic!("{id} is {other:?}"),
            });
        }
        assert_eq!(ends, RUNS.map(|(id, log)| (id, log.map(str::to_owned))));
        assert_eq!(engine.find::<Self>("initial", "r", None, 9).await.unwrap().len(), 4);
        assert_eq!(engine.records::<Ticket>().put("new", &Ticket, 0).await.unwrap(), 3);
    }
}
