//! The console's answers over HTTP.

use redrive::Status;
use ureq::http::Request;

use crate::shop::{Command, Order, place, reach, stop, tell};
use crate::support::{FILE, HOSTILE, Running, Site, assert_has};

const ORDER_3: &str = "family=saga&type=checkout&id=order-3";

pub struct Console {
    pub url: String,
    _process: Running,
}

/// The status and the body of the answer.
pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let request = Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = if method == "POST" {
        agent.run(request.body(body).unwrap())
    } else {
        agent.run(request.body(()).unwrap())
    }
    .unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

impl Console {
    pub fn start(site: &Site, args: &[&str]) -> Self {
        let mut process =
            Running::start(site.command(&["console"]).args(args).stderr(std::process::Stdio::null()));
        Self { url: process.line_with("http://127.0.0.1:"), _process: process }
    }

    fn origin(&self) -> &str {
        self.url.trim_end_matches('/').rsplit_once('/').unwrap().0
    }

    pub fn get(&self, page: &str, headers: &[(&str, &str)]) -> (u16, String) {
        http("GET", &format!("{}{page}", self.url), headers, "")
    }

    #[track_caller]
    pub fn page(&self, page: &str) -> String {
        let (status, html) = self.get(page, &[]);
        assert_eq!(status, 200, "{page}: {html}");
        html
    }

    fn post(&self, link: &str, origin: Option<&str>, form: &str) -> (u16, String) {
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded")];
        headers.extend(origin.map(|origin| ("origin", origin)));
        http("POST", &format!("{}{link}", self.url), &headers, form)
    }

    /// Sends what the button called `label` on `page` would.
    pub fn press(&self, page: &str, label: &str, form: &str) -> (u16, String) {
        self.press_in(&self.page(page), label, form)
    }

    /// Like `press`, on a page that was loaded earlier.
    pub fn press_in(&self, html: &str, label: &str, form: &str) -> (u16, String) {
        let before = html.split_once(&format!(">{label}</button>")).unwrap().0;
        let button = before.rsplit_once("<button").unwrap().1;
        let in_bulk = serde_urlencoded::to_string([("in_bulk", attribute(button, "data-in-bulk"))]).unwrap();
        self.post(&attribute(button, "data-href"), Some(self.origin()), &format!("{in_bulk}&{form}"))
    }

    /// Each report that a preview, or a bulk action, answers with.
    #[track_caller]
    pub fn reports(&self, html: &str, label: &str, form: &str) -> Vec<serde_json::Value> {
        let (status, lines) = self.press_in(html, label, form);
        assert_eq!(status, 200, "{lines}");
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What the preview says, and `form` with the ticket that confirms it.
    #[track_caller]
    pub fn preview(&self, html: &str, label: &str, form: &str) -> (String, String) {
        let last = self.reports(html, label, &format!("{form}&dry_run=true")).pop().unwrap();
        (
            last["text"].as_str().unwrap().to_owned(),
            format!("{form}&ticket={}", last["ticket"].as_str().unwrap_or_default()),
        )
    }
}

fn attribute(html: &str, name: &str) -> String {
    html.split_once(&format!("{name}=\""))
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap()
        .replace("&#34;", "\"")
        .replace("&#38;", "&")
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_shows_its_part_of_the_store() {
    let (site, _engine) = Site::live().await;
    let console = Console::start(&site, &[FILE]);
    for (page, part) in [
        ("", "<b>1</b> stuck"),
        ("", "no carrier goes there"),
        ("runs?status=compensated", ">order-2<"),
        ("runs?status=blocked", "No runs here"),
        ("entities", ">prefs<"),
        ("timers", ">interest<"),
        ("schedules", ">allowance<"),
        ("messages", "No messages here"),
        ("projections", ">following<"),
        ("actions", "No operator has acted"),
        ("search?prefix=+la+", ">large-4<"),
        ("show?family=entity&type=account&id=ada", "Deposited"),
        ("show?family=timer&type=timer&id=allowance", ">account bob<"),
    ] {
        assert_has(&console.page(page), part);
    }
    assert_eq!(console.get("show?family=saga&type=checkout&id=absent", &[]).0, 404);
    let stuck = console.page(&format!("show?{ORDER_3}"));
    assert!(stuck.contains(">Retry<") && !stuck.contains(">Undo run<"), "it is past its point of no return");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_listing_goes_on_over_pages() {
    let (site, engine) = Site::live().await;
    let deposit = async |number| tell(&engine, &format!("guest-{number:03}"), Command::Deposit(1)).await;
    futures::future::join_all((0..150).map(deposit)).await;
    let console = Console::start(&site, &[FILE]);
    assert_has(&console.page("search?prefix=guest"), "entities?prefix=guest&#38;order=id&#38;page=1");
    let second = console.page("entities?prefix=guest&order=id&page=1");
    assert!(
        second.matches(">guest-1").count() == 50
            && !second.contains(">guest-0")
            && !second.contains(">Next<")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_own_pages_with_the_token_are_answered() {
    let (site, _engine) = Site::live().await;
    let console = Console::start(&site, &[FILE]);
    for path in ["/", "/runs", "/0123456789abcdef0123456789abcdef/runs"] {
        let (status, text) = http("GET", &format!("{}{path}", console.origin()), &[], "");
        assert!(status == 403 && text.contains("token"), "{path}: {text}");
    }
    for (header, status) in [
        (("host", "localhost:7433"), 200),
        (("host", "shop.example"), 403),
        (("host", "127.0.0.1.shop.example:80"), 403),
        (("origin", "http://shop.example"), 403),
    ] {
        assert_eq!(console.get("runs", &[header]).0, status, "{header:?}");
    }
    let skip = format!("act?{ORDER_3}&action=%22skip%22");
    for origin in [None, Some("null"), Some("http://127.0.0.1:1")] {
        assert_eq!(console.post(&skip, origin, "").0, 403, "{origin:?}");
    }
    assert_eq!(console.get(&skip, &[]).0, 405);

    let read_only = Console::start(&site, &[FILE, "--read-only"]);
    assert_eq!(
        read_only.post(&skip, Some(read_only.origin()), ""),
        (403, "this console is read-only".to_owned())
    );
    assert!(!(read_only.page(&format!("show?{ORDER_3}")) + &read_only.page("timers")).contains("data-href"));
    assert_eq!(site.json(&["actions", FILE]).len(), 0);
    assert_eq!(console.post(&skip, Some(console.origin()), "").0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn hostile_text_stays_text_and_its_run_can_still_be_mended() {
    let (site, engine) = Site::live().await;
    let id = format!("\0{HOSTILE}");
    place(&engine, &id, Order::snagged(HOSTILE), Status::Stuck).await;
    let console = Console::start(&site, &[FILE]);
    let link = attribute(console.page("search?prefix=%00").split_once("<tbody>").unwrap().1, "href");

    site.shop.mend();
    assert_eq!(console.press(&link, "Retry", "reason=%3Cimg+src%3Dx%3E").0, 200);
    reach(&engine, &id, Status::Completed).await;
    for page in ["", "runs", "actions", &link, "search?prefix=%22%3E%3Cimg+src%3Dx"] {
        let html = console.page(page);
        assert_has(&html, "&#60;img src=x");
        assert!(!html.contains("<img src=x") && !html.contains(['\0', '\u{1b}', '\u{202e}']), "{page}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_is_sent_with_its_value_or_refused_with_the_cause() {
    let (site, engine) = Site::live().await;
    let (console, page) = (Console::start(&site, &[FILE]), "show?family=saga&type=checkout&id=large-4");
    assert_has(&console.press(page, "Signal approval", "value=yes").1, "not JSON");
    assert_has(&console.press(page, "Signal approval", "value=1").1, "does not fit");
    console.press(page, "Signal approval", r#"value={"by":"ada","limit":7}"#);
    assert_eq!(reach(&engine, "large-4", Status::Completed).await.approval.unwrap().limit, 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_file_is_read_only_when_a_person_asks_and_is_let_go() {
    let (site, engine) = Site::live().await;
    let (console, refresh) = (Console::start(&site, &[FILE]), [("redrive-refresh", "1")]);
    stop(engine).await;
    assert_eq!(console.get("", &refresh).0, 204);
    assert_has(&console.page(""), "no engine running");
    assert_has(&console.press(&format!("show?{ORDER_3}"), "Skip", "").1, "stored for the next engine");

    let engine = site.open(FILE).await;
    reach(&engine, "order-3", Status::Completed).await;
    assert_has(&console.get("", &refresh).1, "<b>2</b> completed");
}
