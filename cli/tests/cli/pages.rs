//! What the console's pages show and refuse, over HTTP, and that the command shows the same.

use std::time::Duration;

use futures::future::join_all;
use redrive::{Engine, Plan, Retry, Saga, SagaOptions, Schedule, Status, StepError, to};

use crate::console::{Console, http};
use crate::parcels::{Parcels, Shipment};
use crate::shop::{APPROVAL, Account, Approval, Command, Order, Shop, place, reach, stop, tell};
use crate::support::{FILE, Site, assert_has, until};

const LARGE: &str = "show?family=saga&type=checkout&id=large-4";

/// The ids that a listing links to, in order.
fn ids(html: &str) -> Vec<&str> {
    html.split("<td data-label=\"Id\">").skip(1).map(|cell| cell.split(['>', '<']).nth(2).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listing_has_its_total_the_newest_first_and_its_filters() {
    let (site, _engine) = Site::live().await;
    let console = Console::start(&site, &[FILE]);
    assert_has(&console.page("runs"), ">4, newest first<");
    for (page, listed) in [
        ("runs", &["large-4", "order-3", "order-2", "order-1"][..]),
        ("runs?order=id&type=Checkout&prefix=+order&newer_than=1+H", &["order-1", "order-2", "order-3"]),
        ("runs?older_than=1h", &[]),
        ("runs?status=Stuck&type=&where=", &["order-3"]),
        ("runs?attention=true", &["order-3"]),
        ("entities?type=prefs", &["ada"]),
        ("timers?type=checkout", &["large-4"]),
    ] {
        assert_eq!(ids(&console.page(page)), listed, "{page}");
    }
    assert_has(&console.page(""), "href=\"runs?type=checkout&#38;status=stuck\">1<");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_address_gives_a_page_that_says_what_is_wrong() {
    let (site, _engine) = Site::live().await;
    let console = Console::start(&site, &[FILE]);
    for (page, status, cause) in [
        ("runs?type=chekout", 400, "its types are checkout"),
        ("runs?colour=red", 400, "unknown field `colour`"),
        ("runs?status=asleep", 400, "asleep"),
        ("runs?page=-1", 400, "this address is wrong"),
        ("runs?where=depot%3Dleeds", 400, "depot"),
        ("timers?status=stuck", 400, "timers have no status"),
        ("show?type=checkout", 400, "missing field `family`"),
        ("show?family=saga&type=checkout&id=ORDER-3", 404, "did you mean &#34;order-3&#34;?"),
        ("history?family=saga&type=checkout&id=absent", 404, "absent"),
        ("no/such/page", 404, "no such page"),
        ("runs/?status=stuck", 200, "order-3"),
    ] {
        let (answered, html) = console.get(page, &[]);
        assert!(
            answered == status && html.contains("<nav") && html.contains(cause),
            "{page}: {answered} {html}"
        );
    }
    assert_has(&http("GET", console.url.trim_end_matches('/'), &[], "").1, "<b>1</b> stuck");
    site.refuses(&["show", FILE, "checkout", "ORDER-3"], "did you mean \"order-3\"?");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_finds_other_letter_case_projections_and_the_targets_of_failing_messages() {
    let (site, engine) = Site::live().await;
    place(&engine, "ÖRDER-17", Order::of(1), Status::Completed).await;
    tell(&engine, "ada", Command::Infect("Eve".to_owned())).await;
    let console = Console::start(&site, &[FILE]);
    assert_eq!(ids(&console.page("search?prefix=%C3%B6rder-1")), ["ÖRDER-17"]);
    assert_has(&console.page("search?prefix=TOT"), ">totals<");
    until(async || console.page("search?prefix=eve").contains("the account is poisoned")).await;
    assert_has(&console.page("search?prefix=eve"), ">account ada<");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_shows_its_values_its_durations_and_why_its_timer_was_fired() {
    let (site, engine) = Site::live().await;
    let console = Console::start(&site, &[FILE]);
    let waiting = console.page(LARGE);
    assert_has(&waiting, "ends in 3d");
    assert_has(&waiting, "<title>wait, ");
    console.press(LARGE, "Fire now", "reason=nobody+will+answer");
    reach(&engine, "large-4", Status::Compensated).await;
    assert_has(&console.page(LARGE), "fire timer: nobody will answer");
    let history = site.ok(&["history", FILE, "checkout", "large-4"]);
    assert!(
        history.contains("fire timer: nobody will answer") && history.matches("operator").count() == 1,
        "{history}"
    );
    assert_has(&console.press_in(&waiting, "Fire now", "").1, "look again");

    place(&engine, "large-5", Order::of(5000), Status::Waiting).await;
    engine
        .saga::<Shop>("large-5")
        .signal(APPROVAL, Approval { by: "grace".to_owned(), limit: 7 })
        .await
        .unwrap();
    reach(&engine, "large-5", Status::Completed).await;
    let history = site.json(&["history", FILE, "checkout", "large-5"]);
    let entry = |event: &str| history.iter().find(|entry| entry["event"] == event).unwrap();
    assert_eq!(entry("signal received")["value"]["by"], "grace");
    assert!(
        entry("signal taken")["took_seconds"].as_f64().unwrap() > 0.0
            && entry("started")["took_seconds"].is_null()
    );
}

struct Flaky;

impl Saga for Flaky {
    const NAME: &str = "flaky";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("quote", async |_, cx, _| match cx.attempt() {
            1 => Err(StepError::from(std::io::Error::other(format!("{}the very end", "busy ".repeat(100))))),
            _ => Ok("Q-4711".to_owned()),
        });
        plan.for_each(
            "lots",
            |count| Vec::from_iter(0..*count),
            |plan| {
                plan.child::<Leaf>("lot", |_| ());
            },
        );
    }
}

struct Leaf;

impl Saga for Leaf {
    const NAME: &str = "leaf";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("grow", async |_, _, ()| Ok(()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_run_has_all_its_history_and_children_and_an_old_error_is_whole_and_labelled() {
    let site = Site::empty();
    let engine = Engine::builder().saga(Flaky).saga(Leaf).open(site.path(FILE)).await.unwrap();
    for (id, lots) in [("few", 1), ("many", 1100)] {
        engine.saga::<Flaky>(id).start(lots).await.unwrap();
        engine.saga::<Flaky>(id).outcome().await.unwrap();
    }
    let console = Console::start(&site, &[FILE]);
    let few = console.page("show?family=saga&type=flaky&id=few");
    for part in [
        "an earlier error: busy",
        "the very end</details>",
        "Q-4711",
        "<title>wait to retry, ",
        ", attempt failed</title>",
    ] {
        assert_has(&few, part);
    }
    assert_has(&site.ok(&["show", FILE, "flaky", "few"]), "the very end");

    let many = "family=saga&type=flaky&id=many";
    let page = console.page(&format!("show?{many}"));
    assert!(page.contains(">All of it<") && page.contains(">All of them<") && page.contains("lot item 1100"));
    assert_has(&console.page(&format!("history?{many}")), "Q-4711");
    let pages = [0, 1, 2].map(|page| console.page(&format!("children?{many}&page={page}")));
    assert_eq!(
        pages.each_ref().map(|page| (ids(page).len(), page.contains(">Next<"))),
        [(500, true), (500, true), (100, false)]
    );
    assert_eq!(std::collections::BTreeSet::from_iter(pages.iter().flat_map(|page| ids(page))).len(), 1100);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_entity_has_its_state_and_its_events_in_pages_and_says_why_when_it_has_no_state() {
    let (site, engine) = Site::live().await;
    join_all((0..149).map(|_| tell(&engine, "ada", Command::Deposit(1)))).await;
    let (console, ada) = (Console::start(&site, &[FILE]), "show?family=entity&type=account&id=ada");
    let numbers = |html: &str| {
        let cells = html.split("<td data-label=\"Number\">").skip(1);
        Vec::from_iter(cells.map(|cell| cell.split(['>', '<']).nth(2).unwrap().parse::<u64>().unwrap()))
    };
    let newest = console.page(ada);
    assert_has(&newest, "State (at event 150)</h2><pre class=\"card\">219<");
    assert_has(&newest, "before=51\">Older<");
    assert_eq!(numbers(&newest), Vec::from_iter((51..=150).rev()));
    assert_eq!(numbers(&console.page(&format!("{ada}&before=51"))), Vec::from_iter((1..=50).rev()));
    let shown = site.json(&["show", FILE, "account", "ada", "--before", "3"]).remove(0);
    assert_eq!((&shown["current"]["state"], shown["events"].as_array().unwrap().len()), (&219.into(), 2));

    stop(engine).await;
    assert_has(
        &console.page(ada),
        "only its last snapshot is shown: it takes the application&#39;s code, and no engine is running",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_has_its_ticks_in_its_own_zone_and_none_while_it_is_paused() {
    let (site, engine) = Site::live().await;
    let (timers, message) = (engine.timers(), || to::entity::<Account>("bob").command(Command::Balance));
    timers.set("digest", Schedule::cron("0 8 * * 1-5", "Asia/Tokyo").unwrap(), message()).await.unwrap();
    timers.set("weekly", Schedule::every(Duration::from_hours(168)).unwrap(), message()).await.unwrap();
    let shown = site.ok(&["show", FILE, "timer", "digest"]);
    for day in ["Mon", "Tue", "Wed", "Thu", "Fri"] {
        assert!(shown.lines().any(|line| line.starts_with(day) && line.contains("08:00 JST")), "{shown}");
    }
    timers.pause("digest").await.unwrap();
    let listed = Console::start(&site, &[FILE]).page("schedules");
    assert!(
        listed.contains("none while paused") && !listed.contains("JST") && listed.contains(">every 7d<"),
        "{listed}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_action_reaches_only_those_that_passed_its_preview_and_still_pass_the_filter() {
    let (site, engine) = Site::live().await;
    join_all((0..150).map(async |number| {
        place(&engine, &format!("big-{number}"), Order::of(5000), Status::Waiting).await
    }))
    .await;
    let console = Console::start(&site, &[FILE]);
    let page = console.page("runs?status=waiting&prefix=big");
    assert_has(&console.press_in(&page, "Undo all", "").1, "preview it again");
    let (preview, confirmation) = console.preview(&page, "Undo all", "reason=stale");
    assert_eq!(preview, "150 of 150: would be accepted");

    place(&engine, "big-late", Order::of(5000), Status::Waiting).await;
    site.ok(&["pause", FILE, "checkout", "big-7"]);
    let reports = console.reports(&page, "Undo all", &confirmation);
    let texts = Vec::from_iter(reports.iter().map(|report| report["text"].as_str().unwrap()));
    assert!(texts.iter().any(|text| text.starts_with("64 of 150")), "{texts:?}");
    assert_has(texts[texts.len() - 1], "149 of 150: done\n1: left alone");
    until(async || {
        site.runs(FILE, &["--prefix", "big", "--unfinished"]) == ["big-7 paused", "big-late waiting"]
    })
    .await;
    assert_eq!(site.json(&["actions", FILE]).len(), 2);
    assert_has(&console.press_in(&page, "Undo all", &confirmation).1, "preview it again");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repair_is_made_only_as_its_preview_showed_it() {
    let site = Site::empty();
    let engine = Parcels::default().open(&site).await;
    let run = engine.saga::<Parcels>("p");
    run.start(Shipment { customer: 1, ..Shipment::default() }).await.unwrap();
    until(async || run.view().await.unwrap().status == Status::Waiting).await;
    let console = Console::start(&site, &[FILE]);
    let page = console.page("show?family=saga&type=parcels&id=p");
    assert_eq!(ids(&console.page("runs?where=customer%3D1")), ["p"]);

    let patch = r#"patch={"customer":2}"#;
    assert_has(&console.press_in(&page, "Amend", patch).1, "preview it again");
    assert_has(&console.press_in(&page, "Amend", "patch=two&dry_run=true").1, "not JSON");
    let (preview, confirmation) = console.preview(&page, "Amend", patch);
    assert_has(&preview, "/customer: 1 -> 2");
    site.ok(&["amend", FILE, "parcels", "p", "--patch", r#"{"customer":9}"#]);
    assert_has(&console.press_in(&page, "Amend", &confirmation).1, "preview it again");

    assert_has(&console.preview(&page, "Migrate", "").0, "needless");
    let (preview, confirmation) = console.preview(&page, "Rewind", &format!("to=book&{patch}"));
    assert_has(&preview, "undoes: book");
    assert_eq!(console.press_in(&page, "Rewind", &confirmation).0, 200);
    until(async || run.view().await.unwrap().data.customer == 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_withdraws_a_stored_action() {
    let site = Site::closed().await;
    site.ok(&["skip", FILE, "checkout", "order-3"]);
    assert_has(&site.ok(&["show", FILE, "checkout", "order-3"]), "Actions that wait for an engine");
    let number = site.json(&["messages", FILE])[0]["number"].to_string();
    assert_has(&site.ok(&["discard-message", FILE, "checkout", "order-3", "--number", &number]), "withdrawn");
    stop(site.open(FILE).await).await;
    assert_eq!(site.runs(FILE, &["--attention"]), ["order-3 stuck"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_of_more_than_a_page_reads_says_so_and_misses_nothing_that_needs_attention() {
    let site = Site::empty();
    let engine = site.shop.builder().saga(Leaf).open(site.path(FILE)).await.unwrap();
    for number in 0..12 {
        place(&engine, &format!("stuck-{number}"), Order::snagged("no van"), Status::Stuck).await;
    }
    let grow = async |id: String| {
        let run = engine.saga::<Leaf>(id);
        run.start(()).await.unwrap();
        run.outcome().await.unwrap();
    };
    for round in 0..11 {
        join_all((0..1000).map(|number| grow(format!("{round:02}-{number}")))).await;
    }
    grow("the-newest".to_owned()).await;

    let console = Console::start(&site, &[FILE]);
    let overview = console.page("");
    for part in ["<b>10,000+</b> completed", "<b>12</b> stuck", "Needs attention: runs (the first 10 of 12)"]
    {
        assert_has(&overview, part);
    }
    let runs = console.page("runs?type=leaf");
    assert!(ids(&runs)[0] == "the-newest" && runs.contains(">10,000+, newest first<"));
    let none = console.page("runs?type=leaf&older_than=1h");
    assert!(none.contains("among those that were searched") && none.contains("whole=true"), "{none}");
    assert_eq!(ids(&console.page("runs?unfinished=true")).len(), 12);
    assert_has(&console.page("runs?type=leaf&whole=true"), ">11,001, newest first<");
    assert_eq!(ids(&console.page("search?prefix=THE-n")), ["the-newest"]);
    assert_has(&site.ok(&["status", FILE]), "11,001");
}

/// Its child gets stuck at each of its two steps.
struct Parent;
struct Child;

impl Saga for Parent {
    const NAME: &str = "parent";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.child::<Child>("delegate", |()| ());
    }
}

impl Saga for Child {
    const NAME: &str = "child";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        for name in ["first", "second"] {
            plan.step(name, async |_, _, ()| Err::<(), _>(std::io::Error::other("no answer").into()))
                .retry(Retry::never());
        }
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().stuck_when_exhausted()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_skip_on_a_parent_names_its_childs_step_and_is_refused_once_the_child_has_moved() {
    let site = Site::empty();
    let engine = Engine::builder().saga(Parent).saga(Child).open(site.path(FILE)).await.unwrap();
    engine.saga::<Parent>("p").start(()).await.unwrap();
    let (console, page) = (Console::start(&site, &[FILE]), "show?family=saga&type=parent&id=p");
    let is_stuck_at = |step: &str| console.page(page).contains(&format!("{step}&#34; (stuck) of child"));
    until(async || is_stuck_at("first")).await;
    let shown = console.page(page);
    assert_has(&shown, "stuck: child ");
    assert_eq!(console.press_in(&shown, "Skip", "").0, 200);
    until(async || is_stuck_at("second")).await;
    assert_has(&console.press_in(&shown, "Skip", "").1, "a child has moved");
}
