//! Heartbeats, and interrupting a step that hangs.

use std::time::Duration;

use redrive::admin::Filter;
use redrive::{Engine, Outcome, Plan, Saga, StepContext, StepError};
use serde_json::json;

use crate::console::Console;
use crate::support::{FILE, HOSTILE, Site, assert_has, until};

/// Its first attempt sends one heartbeat, and then waits to be stopped. The next ends with that heartbeat.
struct Crawl;

impl Crawl {
    async fn crawl(&self, cx: &StepContext, _: &String) -> Result<String, StepError> {
        if let Some(page) = cx.last_heartbeat()? {
            return Ok(page);
        }
        cx.checkpoint(&HOSTILE.to_owned()).await?;
        Err(cx.stopped().await.into())
    }
}

impl Saga for Crawl {
    const NAME: &str = "crawl";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.race("crawl or give up")
            .branch(|plan| _ = plan.step("pages", Self::crawl).keep(|last, page| *last = page))
            .branch(|plan| plan.sleep("a day", Duration::from_hours(24)));
    }
}

async fn hanging() -> (Site, Engine) {
    let site = Site::empty();
    let builder = Engine::builder().saga(Crawl).attention_after_silence(Duration::from_millis(50));
    let engine = builder.open(site.path(FILE)).await.unwrap();
    let run = engine.saga::<Crawl>("docs");
    run.start(String::new()).await.unwrap();
    until(async || !run.view().await.unwrap().heartbeats.is_empty()).await;
    let troubled = Filter::default().needing_attention();
    until(async || !engine.admin().runs(&troubled, None, 1).await.unwrap().is_empty()).await;
    (site, engine)
}

async fn assert_resumes(engine: &Engine) {
    assert_eq!(engine.saga::<Crawl>("docs").outcome().await.unwrap(), Outcome::Completed(HOSTILE.to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_step_is_shown_with_its_heartbeat_and_is_interrupted() {
    let (site, engine) = hanging().await;
    let heartbeat = site.json(&["show", FILE, "crawl", "docs"])[0]["heartbeats"][0].clone();
    assert_eq!((&heartbeat["step"], &heartbeat["value"]), (&json!("pages"), &json!(HOSTILE)));
    let text = site.ok(&["show", FILE, "crawl", "docs"]);
    assert_has(&text, "Heartbeats");
    assert!(text.contains("onerror") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");

    assert_has(&site.ok(&["interrupt", FILE, "crawl", "docs", "--dry-run"]), "would be accepted");
    site.ok(&["interrupt", FILE, "--attention", "--reason", "the host is gone"]);
    assert_resumes(&engine).await;
    assert_has(&site.ok(&["show", FILE, "crawl", "docs"]), "interrupt: the host is gone");
    site.run(1, &["interrupt", FILE, "crawl", "docs"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_shows_a_heartbeat_and_offers_to_interrupt_only_what_is_in_flight() {
    let (site, engine) = hanging().await;
    let (console, run) = (Console::start(&site, &[FILE]), "show?family=saga&type=crawl&id=docs");
    let html = console.page(run);
    assert!(html.contains(">Heartbeats<") && html.contains("onerror") && !html.contains("<img src=x"));
    assert_eq!(console.press(run, "Interrupt", "").0, 200);
    assert_resumes(&engine).await;
    assert!(!console.page(run).contains(">Interrupt<"));
}
