//! The console in Chromium, driven through `chromedriver`.
//!
//! With `REDRIVE_SCREENSHOTS` set to a folder, it saves there what it sees.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use redrive::Status;
use serde_json::{Value, json};

use crate::console::{Console, http};
use crate::shop::{Order, place, stop};
use crate::support::{FILE, HOSTILE, Running, Site, assert_has};

const ENTER: char = '\u{E007}';
const TAB: char = '\u{E004}';
const PATIENCE: Duration = Duration::from_mins(1);

struct Browser {
    session: String,
    _driver: Running,
}

fn post(url: &str, body: &Value) -> Result<Value, String> {
    let (status, text) = http("POST", url, &[], &body.to_string());
    if status == 200 { Ok(serde_json::from_str::<Value>(&text).unwrap()["value"].take()) } else { Err(text) }
}

impl Browser {
    fn start(site: &Site) -> Self {
        let mut driver = Running::start(Command::new("chromedriver").arg("--port=0"));
        let ready = driver.line_with("successfully on port");
        let url =
            format!("http://127.0.0.1:{}/session", ready.rsplit(' ').next().unwrap().trim_end_matches('.'));
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--hide-scrollbars",
        ];
        // As root, Chromium does not start with its sandbox.
        args.extend((site.path(FILE).metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = post(&url, &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let browser =
            Self { session: format!("{url}/{}", session["sessionId"].as_str().unwrap()), _driver: driver };
        let size = json!({"width": 1100, "height": 760, "deviceScaleFactor": 1, "mobile": false});
        browser.emulate("setDeviceMetricsOverride", &size);
        browser
    }

    fn send(&self, command: &str, body: &Value) -> Value {
        post(&format!("{}/{command}", self.session), body).unwrap()
    }

    fn emulate(&self, what: &str, params: &Value) {
        self.send("goog/cdp/execute", &json!({"cmd": format!("Emulation.{what}"), "params": params}));
    }

    fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        // It fails while one page gives way to the next.
        post(&format!("{}/execute/sync", self.session), &script).unwrap_or_default()
    }

    fn text(&self, selector: &str) -> String {
        let text =
            format!("document.readyState == 'complete' && document.querySelector({selector:?})?.innerText");
        self.evaluate(&text).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    fn wait_for(&self, selector: &str, part: &str) {
        let began = Instant::now();
        while !self.text(selector).contains(part) {
            assert!(began.elapsed() < PATIENCE, "no {part:?} in {selector} of:\n{}", self.text("body"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        self.send(
            "actions",
            &json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    fn tab_to(&self, label: &str) {
        let reached = (0..30).any(|_| {
            self.press(&TAB.to_string());
            self.text(":focus") == label
        });
        assert!(reached, "the keyboard does not reach {label:?}");
    }

    /// Checks that the page has a look of its own in light and in dark.
    fn behold(&self, name: &str) {
        let backgrounds = ["dark", "light"].map(|scheme| {
            self.emulate(
                "setEmulatedMedia",
                &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            if let Some(folder) = std::env::var_os("REDRIVE_SCREENSHOTS") {
                let shot =
                    self.send("goog/cdp/execute", &json!({"cmd": "Page.captureScreenshot", "params": {}}));
                let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
                std::fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), png).unwrap();
            }
            self.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
        assert_eq!(
            self.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name} overflows"
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http("DELETE", &self.session, &[], "");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_finds_a_stuck_run_retries_it_and_sees_it_finish_by_keyboard_alone() {
    let (site, engine) = Site::live().await;
    let (console, browser) = (Console::start(&site, &[FILE]), Browser::start(&site));
    browser.send("url", &json!({"url": console.url}));
    browser.wait_for(".tiles .bad b", "1");
    browser.behold("overview");

    browser.press(&format!("j{ENTER}"));
    browser.wait_for("h1", "order-3");
    assert_has(&browser.text(".node[aria-current]"), "no carrier goes there");
    browser.behold("run");

    site.shop.mend();
    browser.tab_to("Retry");
    browser.press(&ENTER.to_string());
    browser.wait_for("dialog[open]", "Retry: checkout order-3");
    browser.press("the carrier is back");
    browser.behold("dialog");
    browser.press(&ENTER.to_string());
    browser.wait_for("#status", "completed");
    assert_has(&browser.text(".timeline"), "retry at \"ship\" (stuck): the carrier is back");
    assert_eq!(site.shop.calls("order-3"), ["reserve", "charge", "ship", "ship"]);

    // The page learns by itself of a run that begins after it was loaded.
    browser.press(&format!("/<img{ENTER}"));
    browser.wait_for(".empty", "No id begins with “<img”");
    place(&engine, &HOSTILE.repeat(4), Order { cents: 5000, ..Order::snagged(HOSTILE) }, Status::Waiting)
        .await;
    browser.wait_for("tbody a", "<img src=x onerror=alert(1)>");
    browser.behold("search");
    browser.press(&format!("j{ENTER}"));
    browser.wait_for("h1", "<img src=x");
    browser.behold("hostile");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);

    stop(engine).await;
    browser.wait_for("#stale", "No engine is running");
    assert_eq!(browser.send("se/log", &json!({"type": "browser"})), json!([]));
}
