// Keeps what is typed into a form[data-draft] until it is saved or discarded, wherever the tab goes meanwhile.
// A draft holds, for each edited field, its `value`, and the value that was `seen` in it before.
"use strict";

const drafts = (() => {
  const storageKey = `${document.documentElement.dataset.server}-drafts`;
  const fieldsOf = (form) => [...form.elements].filter((field) => field.name && field.type !== "hidden");
  const typed = (field) => (field.type === "checkbox" ? "checked" : "value");
  const saved = (field) => (field.type === "checkbox" ? "defaultChecked" : "defaultValue");
  let all = {}; // by the form's data-draft. A browser may refuse storage, and then they last as long as the page

  function load() {
    try { all = JSON.parse(sessionStorage.getItem(storageKey)) ?? {}; } catch { /* see above */ }
  }

  function store(form, draft) {
    if (Object.keys(draft).length) all[form.dataset.draft] = draft;
    else delete all[form.dataset.draft];
    try { sessionStorage.setItem(storageKey, JSON.stringify(all)); } catch { /* see above */ }
    form.toggleAttribute("data-edited", form.dataset.draft in all);
  }

  // Puts the drafts in their forms. The other fields show what is saved, which someone else may have changed.
  const known = new WeakSet();
  function show() {
    for (const form of document.querySelectorAll("form[data-draft]")) {
      const draft = all[form.dataset.draft];
      for (const field of fieldsOf(form)) {
        const value = draft?.[field.name]?.value ?? field[saved(field)];
        if (field[typed(field)] !== value) field[typed(field)] = value;
      }
      form.toggleAttribute("data-edited", Boolean(draft));
      if (draft && !known.has(form)) form.closest("details")?.setAttribute("open", "");
      known.add(form);
    }
  }

  const seenIn = (field) => all[field.form.dataset.draft]?.[field.name]?.seen ?? field[saved(field)];

  function note(form) {
    const entries = fieldsOf(form).map((field) => [field.name, { value: field[typed(field)], seen: seenIn(field) }]);
    store(form, Object.fromEntries(entries.filter(([, { value, seen }]) => value !== seen)));
  }

  // Gives what the server needs to merge two people's changes, and a function to call once it has saved them.
  function sending(form) {
    const fields = fieldsOf(form), sent = fields.map((field) => field[typed(field)]);
    function done() {
      store(form, {});
      fields.forEach((field, at) => (field[saved(field)] = sent[at]));
      note(form); // of what was typed meanwhile
    }
    return { seen: JSON.stringify(Object.fromEntries(fields.map((field) => [field.name, seenIn(field)]))), done };
  }

  document.addEventListener("input", ({ target }) => target.form?.matches("[data-draft]") && note(target.form));
  document.addEventListener("reset", ({ target }) => target.matches("[data-draft]") && store(target, {}));
  addEventListener("pageshow", () => {
    load();
    show();
  });
  load();
  show();
  return { show, sending };
})();
