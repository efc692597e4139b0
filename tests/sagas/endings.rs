//! What a run reports when it ends, and what its failures say.

use redrive::{Failure, FailureKind, Format, Saga, SagaOptions, to};
use redrive_testkit::Rig;

use crate::support::*;

/// Takes its amount from the account with its own id, and reports to others.
struct Withdrawal;

impl Saga for Withdrawal {
    const NAME: &str = "withdrawal";
    type Input = i64;
    type Data = i64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.ask_with_id::<Account>("deposit", |id, _| (id.to_owned(), 10))
            .undo_with_id(|id, _, _| (id.to_owned(), -10));
        plan.ask_with_id::<Account>("take", |id, cents| (id.to_owned(), -cents))
            .keep(|data, left| *data = left);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::<Self>::default()
            .on_completed(|id, left| {
                assert!(id != "cursed", "no report for this one");
                [to::entity::<Account>(format!("left by {id}")).command(*left)]
            })
            .on_compensated(|_, _, cause| {
                Some(to::entity::<Account>("short").command(cause.failure()?.detail()?))
            })
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_reports_its_result_or_its_cause_and_asks_by_its_id() {
    let rig = Rig::default();
    let engine = rig.open(Engine::builder().saga(Withdrawal).entity(Account)).await.unwrap();
    for (id, cents) in [("ada", 3), ("eve", 14), ("cursed", 1)] {
        engine.saga::<Withdrawal>(id).start(cents).await.unwrap();
    }
    rig.clock().settle().await;
    for (account, balance) in [("ada", 7), ("left by ada", 7), ("eve", 0), ("short", 4)] {
        assert_eq!(Account::balance(&engine, account).await.unwrap(), balance, "{account}");
    }
    let Outcome::Blocked(reason) = outcome(&engine.saga::<Withdrawal>("cursed")).await else { panic!() };
    assert_says(reason, &["on_completed", "no report for this one"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_says_what_kind_it_is() {
    type Layout = fn(&mut Plan<Flow>);
    let cases: [(Layout, FailureKind); 6] = [
        (|plan| plan.line(&["c2"]), FailureKind::Rejected),
        (|plan| _ = plan.ask::<Account>("take", |_| ("ada".into(), -1)), FailureKind::Rejected),
        (|plan| plan.line(&["flaky"]), FailureKind::OutOfAttempts),
        (|plan| _ = plan.wait("go", GO).within(HOUR), FailureKind::MissedDeadline),
        (|plan| plan.ensure("never", |_| false), FailureKind::UnmetCondition),
        (|plan| _ = plan.child::<Child>("child", Data::clone), FailureKind::ChildFailed),
    ];
    for (layout, kind) in cases {
        let mut app = app(layout).await;
        app.world.always("c2", Answer::Reject);
        app.world.always("flaky", Answer::Fail);
        app.start(0).await;
        let failure = app.failure().await;
        app.reopen().await;
        assert_eq!((failure.kind, app.failure().await), (kind, failure.clone()));
        assert_eq!(
            serde_json::from_value::<Failure>(serde_json::to_value(&failure).unwrap()).unwrap(),
            failure
        );
    }
}

#[test]
fn a_failure_that_an_application_stored_with_release_1_still_reads() {
    let json = br#"{"step":"s","undo":true,"message":"m","outcome_unknown":false,"detail":null}"#;
    let stored = [
        (Format::<Failure>::json(), redrive::Codec::Json, &json[..]),
        (Format::postcard(), redrive::Codec::Postcard, b"\x01s\x01\x01m\x00\x00"),
    ];
    for (format, codec, bytes) in stored {
        let failure = format.read(&redrive::Payload::new(codec, 1, bytes.to_vec())).unwrap();
        assert_eq!((&*failure.step, failure.undo, failure.kind), ("s", true, FailureKind::Other));
    }
}
