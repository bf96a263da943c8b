// Keeps the status page current in place, so that focus, scroll and open folds stay as they are.
"use strict";
const every = 1000 * document.currentScript.dataset.seconds;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  // Whether a fold is open is the reader's choice.
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const kind = node => `${node.nodeName} ${node.id ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map(node => {
    const match = spare.get(kind(node))?.shift();
    if (match) patch(match, node);
    return match ?? node;
  });
  for (const nodes of spare.values()) nodes.forEach(node => node.remove());
  // An element that is moved loses its focus, so white space goes round the elements.
  const elements = wanted.filter(node => node.nodeType === Node.ELEMENT_NODE);
  elements.forEach((node, at) => {
    if (old.children[at] !== node) old.insertBefore(node, old.children[at] ?? null);
  });
  wanted.reduceRight((next, node) => {
    if (node.parentNode !== old || node.nextSibling !== next) old.insertBefore(node, next);
    return node;
  }, null);
}

async function refresh() {
  try {
    const address = location.origin + location.pathname + location.search;
    const answer = await fetch(address, { signal: AbortSignal.timeout(3 * every) });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (fresh.getElementById("absent")) return location.reload();
    if (!answer.ok || !fresh.querySelector("main")) throw new Error(answer.statusText);
    const focused = document.activeElement;
    for (const part of ["header", "main"]) patch(document.querySelector(part), fresh.querySelector(part));
    if (document.activeElement !== focused) focused.focus({ preventScroll: true });
    document.title = fresh.title;
    document.body.classList.remove("stale");
  } catch {
    document.title = "Cannot tell · fairmon";
    document.body.classList.add("stale");
  }
  setTimeout(refresh, every);
}
setTimeout(refresh, every);

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".command button")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  // Without TLS a browser has no `navigator.clipboard`.
  const copied = document.execCommand("copy");
  target.textContent = copied ? "Copied" : "Selected";
});
