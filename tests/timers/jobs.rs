//! Jobs, run now or by a timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use redrive::{Engine, Job, JobOptions, JobSaga, Outcome, Retry, StepContext, StepError, to};
use redrive_testkit::Rig;

use crate::app::*;

#[tokio::test(start_paused = true)]
async fn each_firing_of_one_name_runs_a_job_of_its_own_unless_the_id_is_chosen() {
    let app = App::at("03-01 08:00").await;
    for _ in 0..2 {
        app.timers().set("any", at("03-01 07:00"), to::job::<Chore>(SECOND)).await.unwrap();
        app.timers().set("chosen", MINUTE, to::saga::<JobSaga<Chore>>("mine").start(SECOND)).await.unwrap();
        app.pass(HOUR).await;
    }
    let ids: Vec<_> = app.chore.begun().into_iter().map(|(id, _)| id).collect();
    assert!(ids.len() == 3 && ids[1] == "mine" && ids[0] != ids[2], "{ids:?}");
    assert!(ids[0].starts_with("any@2027-03-01T07:00:00Z#"));
    assert_eq!(app.engine.job::<Chore>("mine").outcome().await.unwrap(), Outcome::Completed(SECOND));
}

/// Fails as often as its input says. It counts the attempts that are going, and the most that were.
#[derive(Clone, Default)]
struct Upload(Arc<[AtomicUsize; 2]>);

impl Job for Upload {
    const NAME: &str = "upload";
    type Input = u32;

    async fn run(&self, cx: &StepContext, failures: &u32) -> Result<(), StepError> {
        let [going, most] = &*self.0;
        most.fetch_max(going.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(SECOND).await;
        going.fetch_sub(1, SeqCst);
        if cx.attempt() <= *failures { Err("the link is down")? } else { Ok(()) }
    }

    fn options() -> JobOptions<Self> {
        JobOptions::default().retry(Retry::default().attempts(3)).max_concurrent(2)
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_are_retried_and_keep_to_their_limit() {
    let (rig, upload) = (Rig::default(), Upload::default());
    let engine = rig.open(Engine::builder().job(upload.clone())).await.unwrap();
    for failures in 0..6 {
        let job = to::saga::<JobSaga<Upload>>(failures.to_string()).start(failures);
        engine.timers().set(&failures.to_string(), HOUR, job).await.unwrap();
    }
    rig.clock().advance(HOUR).await;
    for failures in 0..6 {
        match engine.job::<Upload>(failures.to_string()).outcome().await.unwrap() {
            Outcome::Compensated(cause) if failures >= 3 => assert_mentions(cause, &["the link is down"]),
            outcome => assert!(outcome == Outcome::Completed(failures) && failures < 3),
        }
    }
    assert_eq!(upload.0[1].load(SeqCst), 2);
}
