// Keeps a page up to date. It changes only the nodes that differ, so that the focus, the
// selection, the scroll position and what has been typed all stay. Pages work without it.
"use strict";

const PERIOD_MS = 5000;
const TIMEOUT_MS = 15000;

function updateAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    // Only the reader opens and closes a <details>.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Returns the node, from `first` on, that stands for `fresh`. One with an ID may have moved
// anywhere. An element without one is looked for up to the next ID.
function counterpart(first, fresh) {
  for (let node = first; node; node = node.nextSibling) {
    if (node.nodeName === fresh.nodeName && node.id === fresh.id) return node;
    if (!fresh.id && (node.id || fresh.nodeType !== Node.ELEMENT_NODE)) break;
  }
  return null;
}

function updateChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) {
    if (child.id && !wanted.has(child.id)) child.remove();
  }
  let next = old.firstChild;
  const removeUpTo = (end) => {
    while (next !== end) {
      const stale = next;
      next = next.nextSibling;
      stale.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const kept = counterpart(next, child);
    if (kept) {
      removeUpTo(kept);
      next = kept.nextSibling;
      update(kept, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  removeUpTo(null);
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.ELEMENT_NODE) {
    updateAttributes(old, fresh);
    updateChildren(old, fresh);
  } else {
    old.nodeValue = fresh.nodeValue;
  }
}

// Returns why the page could not be updated, or "".
async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (answer.status === 401) return "Your session has ended. Reload the page to sign in again.";
    if (!answer.ok) return `The hub answers with error ${answer.status}.`;
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const id of ["main", "updated"]) {
      update(document.getElementById(id), fresh.getElementById(id));
    }
    return "";
  } catch {
    return "The hub does not answer.";
  }
}

async function keepRefreshing() {
  const warning = document.getElementById("stale");
  if (!document.hidden && document.getElementById("live").checked) {
    const trouble = await refresh();
    const text = trouble && `${trouble} What you see may be out of date.`;
    // A screen reader announces each change of this text.
    if (warning.textContent !== text) warning.textContent = text;
  }
  setTimeout(keepRefreshing, PERIOD_MS);
}

document.getElementById("live").parentElement.hidden = false;
setTimeout(keepRefreshing, PERIOD_MS);
