// Opens a log at its marked line, and follows it while the reader stays at its end.
"use strict";

(() => {
  const log = document.getElementById("log");
  if (!log) return;
  const atEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  const searching = () => new URLSearchParams(location.search).has("q");
  const firstLine = (box) => box.querySelector(":scope > [id]")?.id;
  let following = false, before = null;

  function open() {
    const target = log.querySelector(".target");
    log.scrollTop = target ? target.offsetTop - log.clientHeight * 0.6 : searching() ? 0 : log.scrollHeight;
  }

  // When the window of lines slides, the lines that a reader has scrolled up to may leave it.
  page.holds.push((region, fresh) => region === log && !atEnd() && firstLine(log) !== firstLine(fresh));
  document.addEventListener("page:updating", () => ([following, before] = [atEnd(), log.querySelector(".target")]));
  document.addEventListener("page:updated", ({ detail }) => {
    const target = log.querySelector(".target");
    if (detail.moved || (following && target && target !== before)) open();
    else if (following && !searching()) log.scrollTop = log.scrollHeight;
  });
  open();
})();
