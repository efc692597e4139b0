// Keeps a page up to date, and asks before it acts. All markup comes from the server, which escapes it.

const REFRESH_MS = 1000;
/** A page that is slow to make is asked for less often, so that watching it costs the engine little. */
const IDLE_RATIO = 5;
const TOAST_MS = 6000;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

const dialog = element("dialog", HTMLDialogElement);
const answers = element("answers", HTMLFormElement);
const confirmation = element("confirm", HTMLButtonElement);
const toast = element("toast", HTMLElement);

/**
 * @param {string} id
 * @param {string} text hides the element if it is empty
 */
function say(id, text) {
  const place = element(id, HTMLElement);
  if (place.textContent !== text) place.textContent = text;
  place.hidden = text === "";
}

/**
 * Changes only what differs, so that focus, a selection and a scroll position survive. A link or a
 * button that now leads elsewhere is replaced, so that a key meant for the old one does nothing.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) {
    old.parentNode?.replaceChild(fresh, old);
    return;
  }
  const olds = [...old.childNodes];
  const news = [...fresh.childNodes];
  news.forEach((child, index) => {
    if (index < olds.length) patch(olds[index], child);
    else old.appendChild(child);
  });
  for (const extra of olds.slice(news.length)) extra.remove();
}

let latestRequest = 0;

/** @param {boolean} automatic whether a closed file must be left alone */
async function refresh(automatic) {
  const request = ++latestRequest;
  try {
    const response = await fetch(location.href, { headers: automatic ? { "Redrive-Refresh": "1" } : {} });
    const text = await response.text();
    if (response.status === 204) {
      element("engine", HTMLElement).querySelector(".good")?.remove();
      say("stale", "No engine is running. This page follows again when one starts; reload it to read the file.");
    } else if (response.status === 403) {
      say("stale", `This page is out of date: ${text}.`);
    } else if (request === latestRequest || !automatic) {
      const fresh = new DOMParser().parseFromString(text, "text/html");
      for (const id of ["content", "engine"]) {
        const part = fresh.getElementById(id);
        if (part) patch(element(id, HTMLElement), part);
      }
      if (automatic) say("stale", "");
    }
  } catch {
    say("stale", "The console has stopped, so this page is out of date.");
  }
}

async function follow() {
  const began = performance.now();
  if (!document.hidden) await refresh(true);
  setTimeout(follow, Math.max(REFRESH_MS, IDLE_RATIO * (performance.now() - began)));
}

/** @param {HTMLElement} button */
function ask(button) {
  const { href = "", question = "", consequence = "", takesValue } = button.dataset;
  const signal = element("signal", HTMLFieldSetElement);
  answers.reset();
  answers.action = href;
  signal.hidden = signal.disabled = takesValue === undefined;
  confirmation.textContent = button.textContent;
  confirmation.className = button.classList.contains("risky") ? "primary risky" : "primary";
  say("question", question);
  say("consequence", consequence);
  say("refusal", "");
  dialog.showModal();
}

let toastTimer = 0;

async function act() {
  const body = new URLSearchParams();
  new FormData(answers).forEach((value, name) => {
    body.append(name, String(value));
  });
  confirmation.disabled = true;
  try {
    const response = await fetch(answers.action, { method: "POST", body });
    const text = await response.text();
    if (!response.ok) return say("refusal", text);
    dialog.close();
    toast.textContent = text;
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
    await refresh(false);
  } catch {
    say("refusal", "The console did not answer, so this may or may not have been done. Look before you repeat it.");
  } finally {
    confirmation.disabled = false;
  }
}

/** @param {number} step how many rows to move the focus by */
function moveFocus(step) {
  const links = [...document.querySelectorAll("tbody tr")].flatMap((row) => row.querySelector("a") ?? []);
  const at = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  links[Math.max(0, at + step)]?.focus();
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement && target.dataset.href) ask(target);
});

document.addEventListener("keydown", (event) => {
  if (dialog.open || event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    const search = element("search", HTMLInputElement);
    event.preventDefault();
    search.focus();
    search.select();
  } else if (event.key === "j" || event.key === "k") {
    moveFocus(event.key === "j" ? 1 : -1);
  }
});

answers.addEventListener("submit", (event) => {
  event.preventDefault();
  act();
});
element("close", HTMLButtonElement).addEventListener("click", () => dialog.close());
setTimeout(follow, REFRESH_MS);
