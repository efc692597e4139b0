//! Chromium, driven through `chromedriver`.
//!
//! With `REDRIVE_SCREENSHOTS` set to a folder, it saves there what it sees.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use serde_json::{Value, json};

use crate::console::{Console, http};
use crate::support::Running;

pub const ENTER: char = '\u{E007}';
pub const TAB: char = '\u{E004}';
const PATIENCE: Duration = Duration::from_mins(1);
const WIDE: (u32, u32) = (1100, 760);
const NARROW: (u32, u32) = (390, 844);

pub struct Browser {
    session: String,
    _driver: Running,
}

fn post(url: &str, body: &Value) -> Result<Value, String> {
    let (status, text) = http("POST", url, &[], &body.to_string());
    if status == 200 { Ok(serde_json::from_str::<Value>(&text).unwrap()["value"].take()) } else { Err(text) }
}

impl Browser {
    pub fn start() -> Self {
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
        args.extend((tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = post(&url, &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let browser =
            Self { session: format!("{url}/{}", session["sessionId"].as_str().unwrap()), _driver: driver };
        browser.resize(WIDE);
        browser
    }

    fn resize(&self, (width, height): (u32, u32)) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("setDeviceMetricsOverride", &size);
    }

    pub fn visit(&self, console: &Console, page: &str) {
        self.send("url", &json!({"url": format!("{}{page}", console.url)}));
    }

    /// Gives the focus to the button, link or summary called `label` within `selector`.
    #[track_caller]
    pub fn focus(&self, selector: &str, label: &str) {
        let all =
            format!("[...document.querySelectorAll({:?})]", format!("{selector} :is(button, a, summary)"));
        self.wait_until(&format!("(found => (found?.focus(), found === document.activeElement))({all}.find(it => it.innerText == {label:?}))"));
    }

    #[track_caller]
    pub fn choose(&self, selector: &str, label: &str) {
        self.focus(selector, label);
        self.press(&ENTER.to_string());
    }

    /// Presses Enter, and has it repeat as a keyboard does until it is let go.
    pub fn hold_enter(&self) {
        let key = |way, is_repeat| {
            let event = json!({"type": way, "key": "Enter", "code": "Enter", "text": "\r", "windowsVirtualKeyCode": 13, "autoRepeat": is_repeat});
            self.send("goog/cdp/execute", &json!({"cmd": "Input.dispatchKeyEvent", "params": event}));
        };
        (0..10).for_each(|stroke| key("keyDown", stroke > 0));
        key("keyUp", false);
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        let began = Instant::now();
        while self.evaluate(condition) != true {
            assert!(began.elapsed() < PATIENCE, "never {condition} in:\n{}", self.text("body"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn send(&self, command: &str, body: &Value) -> Value {
        post(&format!("{}/{command}", self.session), body).unwrap()
    }

    fn emulate(&self, what: &str, params: &Value) {
        self.send("goog/cdp/execute", &json!({"cmd": format!("Emulation.{what}"), "params": params}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        // It fails while one page gives way to the next.
        post(&format!("{}/execute/sync", self.session), &script).unwrap_or_default()
    }

    pub fn text(&self, selector: &str) -> String {
        let text =
            format!("document.readyState == 'complete' && document.querySelector({selector:?})?.innerText");
        self.evaluate(&text).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, part: &str) {
        let began = Instant::now();
        while !self.text(selector).contains(part) {
            assert!(began.elapsed() < PATIENCE, "no {part:?} in {selector} of:\n{}", self.text("body"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        self.send(
            "actions",
            &json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    pub fn tab_to(&self, label: &str) {
        let reached = (0..30).any(|_| {
            self.press(&TAB.to_string());
            self.text(":focus") == label
        });
        assert!(reached, "the keyboard does not reach {label:?}");
    }

    /// Checks that the page has a look of its own in light and in dark, and that nothing is off to the side.
    pub fn behold(&self, name: &str) {
        for (shape, size) in [("narrow", NARROW), ("wide", WIDE)] {
            self.resize(size);
            let backgrounds = ["dark", "light"].map(|scheme| {
                self.emulate(
                    "setEmulatedMedia",
                    &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
                );
                self.save_screenshot(&format!("{name}-{shape}-{scheme}.png"), size);
                self.evaluate("getComputedStyle(document.body).backgroundColor")
            });
            assert_ne!(backgrounds[0], backgrounds[1]);
            let boxes = "[document.documentElement, ...document.querySelectorAll('.card, dialog')]";
            assert_eq!(
                self.evaluate(&format!("{boxes}.some(it => it.scrollWidth > it.clientWidth + 1)")),
                false,
                "{name} overflows when {shape}"
            );
        }
    }

    fn save_screenshot(&self, name: &str, (width, height): (u32, u32)) {
        let Some(folder) = std::env::var_os("REDRIVE_SCREENSHOTS") else { return };
        let whole = self.evaluate(
            "document.querySelector('dialog[open]') ? innerHeight : document.documentElement.scrollHeight",
        );
        self.resize((width, whole.as_u64().unwrap().min(2400) as u32));
        let shot = self.send("goog/cdp/execute", &json!({"cmd": "Page.captureScreenshot", "params": {}}));
        std::fs::write(
            Path::new(&folder).join(name),
            BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
        self.resize((width, height));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http("DELETE", &self.session, &[], "");
    }
}
