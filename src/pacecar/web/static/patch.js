// Makes a part of the page equal to a fresh copy of it, by changing only what differs.
// An element that stays keeps what the reader did to it: scrolling, focus, selection, typing, ticks and open details.
// Siblings are paired by `id` or `data-key`, then by the first such key or link inside them, and last by their order.
"use strict";

const patch = (() => {
  const KEYED = "[id], [data-key], [data-task], [data-draft], input[type=checkbox]";
  const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
  const scrolled = new Set();
  document.addEventListener("scroll", ({ target }) => isElement(target) && scrolled.add(target), true);

  function keyOf(element) {
    if (!element.matches(KEYED)) return "";
    const { key, task, draft } = element.dataset;
    return element.getAttribute("id") ?? key ?? task ?? draft ?? `${element.name}=${element.value}`;
  }

  const kindOf = (node) => (isElement(node) ? `${node.nodeName} ${keyOf(node) || `.${node.classList[0]}`}` : node.nodeName);

  function contentOf(node) {
    const first = node.firstElementChild && !keyOf(node) && node.querySelector(`${KEYED}, a[href]`);
    return first ? `${kindOf(node)} ${keyOf(first) || first.getAttribute("href")}` : kindOf(node);
  }

  // For each fresh node, the shown one that is to become it, if there is one.
  function pair(shown, fresh) {
    const pairs = new Map();
    for (const describe of [contentOf, kindOf]) {
      const taken = new Set(pairs.values()), free = new Map();
      for (const node of shown.filter((node) => !taken.has(node)).reverse()) {
        const words = describe(node);
        free.has(words) ? free.get(words).push(node) : free.set(words, [node]);
      }
      for (const node of free.size ? fresh : []) {
        const own = !pairs.has(node) && free.get(describe(node))?.pop();
        if (own) pairs.set(node, own);
      }
    }
    return pairs;
  }

  function children(shown, fresh, options) {
    const old = [...shown.childNodes], wanted = [...fresh.childNodes], pairs = pair(old, wanted), kept = new Set(pairs.values());
    old.forEach((node) => kept.has(node) || node.remove());
    let next = shown.firstChild;
    for (const node of wanted) {
      const own = pairs.get(node);
      // Moving an element interrupts its reader, so the text between elements is moved instead.
      while (own && isElement(own) && next && !isElement(next)) next = next.nextSibling;
      if (own && own === next) next = next.nextSibling;
      else shown.insertBefore(own ?? node, next);
      if (own) update(own, node, options);
    }
  }

  function update(shown, fresh, options) {
    if (shown.isEqualNode(fresh) || options.hold(shown, fresh)) return;
    if (!isElement(shown)) shown.data = fresh.data;
    else if (shown.matches(".chart")) shown.dataset.chart = fresh.dataset.chart; // the rest of it is Plotly's
    else {
      if (shown.matches("details")) fresh.open = shown.open || (options.moved && fresh.open);
      if (shown.matches("textarea[style]")) fresh.setAttribute("style", shown.getAttribute("style")); // it was resized
      for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
      children(shown, fresh, options);
    }
  }

  // `hold(shown, fresh)` says that a node must stay as it is. `moved` says that the reader has gone to another address.
  return (shown, fresh, options) => {
    const focused = document.activeElement;
    for (const box of scrolled) if (!box.isConnected) scrolled.delete(box);
    const places = [...scrolled].filter((box) => shown.contains(box)).map((box) => [box, box.scrollLeft, box.scrollTop]);
    if (!options.hold(shown, fresh)) children(shown, fresh, options);
    // An element that had to change places has lost both.
    for (const [box, left, top] of places) if (box.scrollLeft !== left || box.scrollTop !== top) box.scrollTo(left, top);
    if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  };
})();
