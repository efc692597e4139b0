// Keeps a page up to date, and says so at once when it cannot.

import { element, say, update } from "./dom.js";

const REFRESH_MS = 1000;
const LONGEST_PAUSE_MS = 5000;
/** A page that is slow to make is asked for less often, so that watching it costs the engine little. */
const IDLE_RATIO = 5;
const PATIENCE_MS = 3000;

const content = element("content", HTMLElement);
const isStill = content.hasAttribute("data-still");

/**
 * @param {string} state replaces what was last known of the engine
 * @param {string} warning
 */
function warn(state, warning) {
  const badge = Object.assign(document.createElement("span"), { className: "warning badge", textContent: state });
  element("engine", HTMLElement).replaceChildren(badge);
  say("stale", warning);
}

/**
 * @param {string} html
 * @param {boolean} isReadable if the store is not, what was last read of it is worth more than the error
 */
function show(html, isReadable) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const id of isReadable ? ["content", "engine"] : ["engine"]) {
    const part = fresh.getElementById(id);
    if (part) update(element(id, HTMLElement), part);
  }
  say("stale", fresh.getElementById("stale")?.textContent ?? "");
}

let latestRequest = 0;

/** @param {boolean} isAutomatic whether a closed file must be left alone */
export async function refresh(isAutomatic) {
  const request = ++latestRequest;
  const slow = "No answer has come for some seconds, so this page is out of date. The engine or its store may be frozen.";
  const watchdog = isStill ? undefined : setTimeout(() => warn("no answer", slow), PATIENCE_MS);
  try {
    const response = await fetch(location.href, { headers: isAutomatic ? { "Redrive-Refresh": "1" } : {} });
    const text = await response.text();
    if (response.status === 204) {
      warn("no engine running", "No engine is running. This page follows again when one starts; reload it to read the file.");
    } else if (response.status === 403) {
      warn("engine unknown", `This page is out of date: ${text}.`);
    } else if (request === latestRequest || !isAutomatic) {
      show(text, response.status < 500);
    }
  } catch {
    warn("engine unknown", "The console has stopped, so this page is out of date.");
  } finally {
    clearTimeout(watchdog);
  }
}

async function follow() {
  const began = performance.now();
  if (!document.hidden) await refresh(true);
  const took = performance.now() - began;
  setTimeout(follow, Math.min(LONGEST_PAUSE_MS, Math.max(REFRESH_MS, IDLE_RATIO * took)));
}

if (!isStill) setTimeout(follow, REFRESH_MS);
