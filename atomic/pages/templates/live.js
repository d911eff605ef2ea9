// Keeps a page up to date while its <main> is marked as live. The pages work without it.

// Changes only what differs, so that focus, selection, scrolling and opened sections stay as they are.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => (olds[index] ? update(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  update(document.querySelector("main"), page.querySelector("main"));
}

async function follow() {
  let took = 0;
  while (document.querySelector("main[data-live]")) {
    await new Promise((done) => setTimeout(done, Math.min(10000, Math.max(1000, 10 * took))));
    if (document.hidden) continue;
    const began = performance.now();
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
    took = performance.now() - began;
  }
}

follow();
