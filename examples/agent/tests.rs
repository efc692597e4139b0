use redrive::{Error, Outcome, Status};
use redrive_testkit::{CrashTest, SagaTest};

use super::*;
use crate::chat::MINUTES_TO_APPROVE;
use crate::mock::{PAGES, Provider, Tool};

const MINUTE: Duration = Duration::from_mins(1);
const MAIL_ONLY: &str = "Crawl read 10 pages; DropDatabase was not approved in time; SendMail ran";

/// The tools have been called for 4½ minutes.
async fn crawling() -> Result<(SagaTest<Agent>, Arc<World>), Error> {
    let world = World::new(MINUTE);
    let test = SagaTest::open(builder(&world)).await?;
    test.start(TASK.to_owned()).await?;
    test.advance(MINUTE * 11 / 2).await;
    Ok((test, world))
}

async fn answer(test: &SagaTest<Agent>) -> Result<String, Error> {
    match test.outcome().await? {
        Outcome::Completed(chat) => Ok(chat.answer.unwrap()),
        other => panic!("{other:?}"),
    }
}

async fn stored_lines(engine: &Engine, chat: &str) -> Result<Vec<Progress>, Error> {
    let lines = engine.events::<Feed>().by_id(chat, ..).current().to_vec().await?;
    Ok(lines.into_iter().map(|line| line.event).collect())
}

fn effects(world: &World) -> Vec<Tool> {
    world.log().effects.values().copied().collect()
}

#[tokio::test(start_paused = true)]
async fn an_approval_runs_only_its_own_call_and_the_other_times_out() -> Result<(), Error> {
    let (test, world) = crawling().await?;
    test.settled(test.run().keyed("call-3").signal(APPROVAL, true)).await?;
    assert_eq!((effects(&world), world.log().pages.len()), (vec![Tool::SendMail], 4));
    assert_eq!(answer(&test).await?, MAIL_ONLY);
    assert_eq!(effects(&world), [Tool::SendMail]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_denied_call_does_not_run_and_neither_does_one_that_is_approved_too_late() -> Result<(), Error> {
    let (test, world) = crawling().await?;
    test.run().keyed("call-2").signal(APPROVAL, false).await?;
    test.advance(MINUTE * (MINUTES_TO_APPROVE - 4)).await;
    test.run().keyed("call-3").signal(APPROVAL, true).await?;
    assert!(answer(&test).await?.ends_with("DropDatabase was denied; SendMail was not approved in time"));
    assert_eq!(effects(&world), []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_slow_provider_is_stopped_unless_the_fast_one_fails() -> Result<(), Error> {
    let (test, world) = crawling().await?;
    assert_eq!(world.log().completions, [Provider::Fast]);
    world.log().fast_is_down = true;
    answer(&test).await?;
    assert_eq!(world.log().completions, [Provider::Fast, Provider::Slow]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_the_crawl_resumes_and_the_client_misses_no_line() -> Result<(), Error> {
    let (mut test, world) = crawling().await?;
    let chat = test.run().address().id().to_owned();
    assert_eq!(test.run().view().await?.heartbeats[0].value.decode::<u32>()?, 4);
    let (mut lines, mut shown) = (follow(test.engine(), &chat, 0), Vec::new());
    for _ in 0..3 {
        shown.push(lines.next().await.unwrap()?);
    }

    test.restart(builder(&world)).await?;
    let mut lines = follow(test.engine(), &chat, shown[2].sequence);
    while !matches!(shown[shown.len() - 1].event, Progress::Answered(_)) {
        shown.push(lines.next().await.unwrap()?);
    }
    assert_eq!(world.log().pages, Vec::from_iter(1..=PAGES));
    let shown = Vec::from_iter(shown.into_iter().map(|line| line.event));
    assert_eq!(shown, stored_lines(test.engine(), &chat).await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cancel_stops_the_crawl_with_no_time_passing() -> Result<(), Error> {
    let (test, world) = crawling().await?;
    test.settled(test.run().cancel()).await?;
    assert_eq!(test.run().view().await?.status, Status::Compensated);
    test.advance(MINUTE * 60).await;
    assert_eq!(world.log().pages, [1, 2, 3, 4]);
    let lines = stored_lines(test.engine(), test.run().address().id()).await?;
    assert_eq!(lines.last(), Some(&Progress::Stopped("cancelled".to_owned())));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_crash_repeats_a_line_or_more_than_one_page() {
    let scenario = async |engine: &Engine, world: &Arc<World>| {
        engine.saga::<Agent>(CHAT).start(TASK.to_owned()).await?;
        client(engine, 0, |line| matches!(line, Progress::Answered(_))).await.unwrap();
        let lines = stored_lines(engine, CHAT).await?;
        assert_eq!(lines.last(), Some(&Progress::Answered(MAIL_ONLY.to_owned())));
        // Two questions, the pages, three results and the answer.
        assert_eq!(lines.len(), 2 + PAGES as usize + 3 + 1);
        assert_eq!(effects(world), [Tool::SendMail]);
        assert!(world.log().pages.len() <= PAGES as usize + 1);
        Ok(())
    };
    CrashTest::new(|| World::new(MINUTE), builder).run(scenario).await;
}

#[test]
fn the_program_runs() -> anyhow::Result<()> {
    main()
}
