// Finding and changing the parts of a page. All markup comes from the server, which escapes it.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} id
 * @param {string} text hides the element if it is empty
 */
export function say(id, text) {
  const place = element(id, HTMLElement);
  if (place.textContent !== text) place.textContent = text;
  place.hidden = text === "";
}

/**
 * What makes a node the same one after a refresh. A link or a button that now leads elsewhere is another, so that a
 * key meant for the old one does nothing.
 * @param {Node} node
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.nodeName, ...["id", "data-key", "href", "data-href", "data-in-bulk"].map((name) => node.getAttribute(name))].join("\n");
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchAttributes(old, fresh) {
  if (old instanceof HTMLDetailsElement) fresh.toggleAttribute("open", old.open);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
}

/**
 * Changes only what differs, so that focus, a selection and a scroll position survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  patchAttributes(old, fresh);
  const spare = Map.groupBy(old.childNodes, identity);
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

/**
 * Patches `old`, and keeps the focus on its row. If that is gone, the focus goes to no other.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
export function update(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const row = focused?.closest("tr");
  patch(old, fresh);
  if (!focused || focused === document.activeElement) return;
  const heir = [focused, row?.querySelector("a"), old].find((candidate) => candidate?.isConnected);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}
