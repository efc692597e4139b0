// Asks before it acts, and shows a preview first where there is one.

import { element, say } from "./dom.js";
import { refresh } from "./follow.js";

const TOAST_MS = 6000;

const dialog = element("dialog", HTMLDialogElement);
const answers = element("answers", HTMLFormElement);
const confirmation = element("confirm", HTMLButtonElement);
const dismissal = element("close", HTMLButtonElement);

/** @typedef {{ text: string, ticket: string | null, is_last: boolean }} Report */
/** @typedef {{ label: string, href: string, inBulk: string, needsPreview: boolean, ticket: string | null }} Question */

/** @type {Question} */
let question = { label: "", href: "", inBulk: "", needsPreview: false, ticket: null };
let work = new AbortController();
let toastTimer = 0;

/** @param {string | null} ticket what a preview of the present answers gave */
function offer(ticket) {
  question.ticket = ticket;
  confirmation.textContent = question.needsPreview && ticket === null ? "Preview" : question.label;
}

/** @param {HTMLElement} button */
export function ask(button) {
  const { href = "", fields = "", inBulk = "", needsPreview } = button.dataset;
  question = { label: button.textContent ?? "", href, inBulk, needsPreview: needsPreview !== undefined, ticket: null };
  answers.reset();
  for (const group of answers.querySelectorAll("fieldset")) group.hidden = group.disabled = !fields.split(" ").includes(group.name);
  confirmation.className = button.classList.contains("risky") ? "primary risky" : "primary";
  confirmation.hidden = confirmation.disabled = false;
  offer(null);
  say("question", button.dataset.question ?? "");
  say("consequence", button.dataset.consequence ?? "");
  say("close", "Go back");
  say("report", "");
  say("refusal", "");
  dialog.showModal();
}

/**
 * Shows each report as it comes, and returns the last.
 * @param {ReadableStream<Uint8Array<ArrayBuffer>>} body
 * @returns {Promise<Report>}
 */
async function followReports(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the reports broke off");
    const lines = (unread + value).split("\n");
    unread = lines.pop() ?? "";
    const report = JSON.parse(lines.pop() ?? "null");
    if (report) say("report", report.text);
    if (report?.is_last) return report;
  }
}

/** @param {string} text */
function toast(text) {
  const place = element("toast", HTMLElement);
  place.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place.replaceChildren(), TOAST_MS);
}

/** @param {boolean} isDryRun */
async function send(isDryRun) {
  const body = new URLSearchParams({ in_bulk: question.inBulk, dry_run: String(isDryRun), ticket: question.ticket ?? "" });
  new FormData(answers).forEach((value, name) => body.append(name, String(value)));
  // Only a preview or a bulk action can be stopped. Any other is seen through.
  const signal = isDryRun || question.inBulk ? work.signal : null;
  const asked = question;
  const response = await fetch(asked.href, { method: "POST", body, signal });
  if (!signal && (asked !== question || !dialog.open)) {
    toast(await response.text());
  } else if (!response.ok) {
    offer(null);
    say("close", "Go back");
    say("refusal", await response.text());
  } else if (isDryRun && response.body) {
    const { ticket } = await followReports(response.body);
    offer(ticket);
  } else if (question.inBulk && response.body) {
    confirmation.hidden = true;
    say("close", "Stop");
    await followReports(response.body).finally(() => say("close", "Close"));
  } else {
    dialog.close();
    toast(await response.text());
  }
}

async function submit() {
  const isDryRun = question.needsPreview && question.ticket === null;
  const { signal } = (work = new AbortController());
  confirmation.disabled = true;
  if (!isDryRun) say("close", "Close");
  say("refusal", "");
  try {
    await send(isDryRun);
  } catch {
    if (!signal.aborted) say("refusal", "The console did not answer, so this may or may not have been done. Look before you repeat it.");
    else if (!isDryRun) toast(`Stopped. ${element("report", HTMLElement).textContent?.split("\n")[0]}, and perhaps a few more.`);
  } finally {
    confirmation.disabled = false;
  }
  if (!isDryRun) await refresh(false);
  else if (dialog.open && !dialog.contains(document.activeElement)) confirmation.focus();
}

answers.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!confirmation.hidden) submit();
});

// A preview holds only for the answers that it was made with.
answers.addEventListener("input", ({ target }) => {
  if (target === element("reason", HTMLElement) || confirmation.hidden) return;
  work.abort();
  offer(null);
  say("report", "");
});

// The second click of a double click lands on whatever the dialog has put under the pointer.
confirmation.addEventListener("click", (event) => {
  if (event.detail > 1) event.preventDefault();
});
dismissal.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => work.abort());
