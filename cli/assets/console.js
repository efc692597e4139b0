// The console's buttons and keys.

import { ask } from "./dialog.js";
import { element } from "./dom.js";

let isEnterHeld = false;

/** @param {number} step how many rows to move the focus by */
function moveFocus(step) {
  const links = [...document.querySelectorAll("tbody tr")].flatMap((row) => row.querySelector("a") ?? []);
  const at = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  links[Math.max(0, at + step)]?.focus();
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement && target.dataset.href) ask(target);
});

// One press of Enter does one thing, however long it is held: it cannot both open a dialog and confirm it.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.target instanceof HTMLTextAreaElement) return;
  if (isEnterHeld || event.repeat) event.preventDefault();
  isEnterHeld = true;
});
document.addEventListener("keyup", (event) => {
  if (event.key === "Enter") isEnterHeld = false;
});
for (const leaving of ["blur", "pagehide"]) window.addEventListener(leaving, () => (isEnterHeld = false));

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (element("dialog", HTMLDialogElement).open || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    const search = element("search", HTMLInputElement);
    event.preventDefault();
    search.focus();
    search.select();
  } else if (event.key === "j" || event.key === "k") {
    moveFocus(event.key === "j" ? 1 : -1);
  }
});
