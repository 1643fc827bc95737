// What every page does: keep itself fresh, filter without reloading, and send actions.
// The server renders everything. Elements marked data-live are patched from a fresh copy of the page.
"use strict";

const page = (() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const announce = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));
  const served = new Map(all("[data-live]").map((region) => [region.id, region.innerHTML]));
  const holds = []; // functions that say whether a region must stay as it is for now, given its fresh copy
  let timer, latest = 0, pressed = false;

  // The key to act with arrives once, in the fragment, which is never sent anywhere.
  const keyName = `${document.documentElement.dataset.server}-key`;
  const [, key, fragment] = location.hash.match(/^#key=(\w+)&?(.*)/) ?? [];
  if (key) {
    memory.set(keyName, key);
    history.replaceState(null, "", location.pathname + location.search);
    if (fragment) location.replace(`#${fragment}`);
  }
  // A page that chose what to show stays with it, though the server might choose otherwise next time.
  if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address + location.hash);

  // Patches a region, and says whether that is complete. Unless the reader asked, what is in use waits for a later turn.
  function update(region, fresh, asked = false, moved = false) {
    const selection = getSelection(), selected = !selection.isCollapsed && selection.getRangeAt(0).commonAncestorContainer;
    let complete = true;
    function hold(shown) {
      const inUse = (selected && selected.contains(shown)) || (shown === region && (pressed || holds.some((own) => own(region, fresh))));
      if (asked || !inUse) return false;
      complete = false;
      return true;
    }
    patch(region, fresh, { hold, moved });
    drafts.show();
    return complete;
  }

  // `asked` is true when the reader has just done something, and expects the page to change.
  async function refresh(asked = false) {
    clearTimeout(timer);
    const turn = ++latest, began = performance.now();
    let behind = false;
    try {
      const response = await fetch(location.href);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      if (turn !== latest) return;
      if (response.status === 401) return location.reload(); // which asks for the token, and comes back here
      if (!response.ok) throw new Error(fresh.getElementById("message")?.textContent ?? fresh.body.textContent);
      if (all("[data-live]", fresh).some((region) => !served.has(region.id))) return location.reload();
      const moved = servedPlace !== (servedPlace = place());
      announce("page:updating");
      for (const region of all("[data-live]", fresh)) {
        const html = region.innerHTML, shown = document.getElementById(region.id);
        if (html === served.get(region.id) || !shown) continue;
        const complete = update(shown, region, asked || moved, moved);
        served.set(region.id, complete && html);
        behind ||= !complete;
      }
      document.title = fresh.title;
      document.body.dataset.refresh = fresh.body.dataset.refresh;
      offline("");
      countTicks();
      announce("page:updated", { asked, moved });
    } catch (error) {
      if (turn !== latest) return;
      offline(error instanceof TypeError ? "The dashboard does not answer." : error.message);
    }
    schedule(behind, performance.now() - began);
  }

  function offline(why) {
    const notice = document.getElementById("offline");
    notice.hidden = !why;
    notice.textContent = `${why} This page is as it last was.`;
  }

  // A page that is slow to make asks less often.
  function schedule(behind = false, took = 0) {
    const seconds = behind ? 1.5 : Number(document.body.dataset.refresh);
    if (seconds) timer = setTimeout(() => document.hidden || refresh(), Math.max(1000 * seconds, 4 * took));
  }

  // The address, less what only selects a cell of the grid.
  function place() {
    const query = new URLSearchParams(location.search);
    query.delete("cell");
    query.delete("row");
    return query.toString();
  }
  let shownPlace = place(), servedPlace = shownPlace;

  function fillFilters() {
    const query = new URLSearchParams(location.search);
    for (const field of all("form[data-filter] [name]:not([type=hidden])")) {
      if (field.type === "checkbox") field.checked = query.has(field.name);
      else if (field.value !== (query.get(field.name) ?? "")) field.value = query.get(field.name) ?? "";
    }
  }

  function go(target, replacing = false) {
    history[replacing ? "replaceState" : "pushState"](null, "", target);
    shownPlace = place();
    announce("page:moved");
    return refresh(true);
  }

  // One step of history for each search, and not for each letter.
  let typingTimer, typingAt;
  function filter(form, typed) {
    const target = `?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`;
    if (target === location.search) return;
    go(target, typed && typingAt === location.href);
    typingAt = typed ? location.href : null;
  }

  let toastTimer;
  function toast(text, bad = false) {
    const box = document.getElementById("toast");
    box.textContent = text;
    box.className = bad ? "bad" : "";
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => (box.textContent = ""), bad ? 12000 : 4000);
  }

  async function act(form) {
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    const button = form.querySelector("button"), draft = form.matches("[data-draft]") ? drafts.sending(form) : null;
    button.disabled = true;
    try {
      const response = await fetch(`do/${form.dataset.do}`, {
        method: "POST",
        headers: { "Content-Type": "application/json", "X-Pacecar-Key": memory.get(keyName) || key || "" },
        body: JSON.stringify({ ...Object.fromEntries(new FormData(form)), seen: draft?.seen }),
      });
      const isJson = response.headers.get("Content-Type")?.includes("json");
      const answer = isJson ? await response.json() : { error: await response.text() };
      if (!response.ok) return toast(answer.error, true);
      if (answer.go) return location.assign(answer.go);
      draft?.done();
      toast(answer.said);
      await refresh(true);
    } catch {
      toast("The dashboard does not answer.", true);
    } finally {
      button.disabled = false;
    }
  }

  function countTicks() {
    for (const button of all("button[data-needs]")) {
      button.disabled = all("td > input:checked", button.form).length < Number(button.dataset.needs);
    }
  }

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.matches("[data-do], [data-filter]")) return;
    event.preventDefault();
    form.dataset.do ? act(form) : filter(form, false);
  });
  document.addEventListener("input", ({ target }) => {
    countTicks();
    if (!target.form?.matches("[data-filter]")) return;
    clearTimeout(typingTimer);
    const typed = target.type === "search";
    typingTimer = setTimeout(() => filter(target.form, typed), typed ? 150 : 0);
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-soft]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    servedPlace = null; // so that a link to this same address still leads to its line
    go(link.href);
    fillFilters();
  });
  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    search.select();
  });
  // A link that is replaced between press and release would lose its click.
  document.addEventListener("pointerdown", (event) => (pressed = event.button === 0));
  for (const name of ["pointerup", "pointercancel", "pointermove"]) {
    document.addEventListener(name, (event) => (pressed &&= event.buttons === 1));
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  addEventListener("popstate", () => {
    announce("page:moved");
    if (shownPlace === (shownPlace = place())) return;
    fillFilters();
    refresh(true);
  });
  addEventListener("pageshow", () => {
    fillFilters();
    countTicks();
  });

  const darkness = matchMedia("(prefers-color-scheme: dark)");
  darkness.addEventListener("change", () => announce("page:theme"));
  document.getElementById("theme").addEventListener("click", () => {
    const root = document.documentElement.dataset;
    root.theme = (root.theme ? root.theme === "dark" : darkness.matches) ? "light" : "dark";
    memory.set("pacecar-theme", root.theme);
    announce("page:theme");
  });

  // In a narrow window, the current tab may be out of view.
  for (const tab of all("nav > [aria-current]")) {
    tab.parentNode.scrollLeft = tab.getBoundingClientRect().right - tab.parentNode.getBoundingClientRect().right;
  }
  schedule();
  return { all, holds, update };
})();
