// Brings the open sample into view, and lets keys press the links that step through samples.
"use strict";

(() => {
  let shown = null;
  function reveal() {
    const opened = document.querySelector(".sample[id^=open-]");
    if (opened && opened.id !== shown) {
      const { top } = opened.getBoundingClientRect();
      if (top < 0 || top > innerHeight / 2) opened.scrollIntoView();
    }
    shown = opened?.id;
  }

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
    page.all("a[data-press]").find((link) => link.dataset.press === event.key)?.click();
  });
  document.addEventListener("page:updated", reveal);
  reveal();
})();
