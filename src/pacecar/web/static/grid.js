// The grid's selection, details and keys. The selected cell is in the address: `row` is its task, `cell` its batch.
"use strict";

(() => {
  const grid = document.getElementById("grid"), details = document.getElementById("details");
  if (!grid) return;
  const placeOf = (cell) => [...cell.parentNode.children].indexOf(cell);
  const columnOf = (cell) => grid.firstElementChild.children[placeOf(cell)];
  const batchOf = (cell) => cell.dataset.batch ?? columnOf(cell).dataset.batch;
  const rowOf = (task) => page.all(".row[data-task]", grid).find((row) => row.dataset.task === task);
  let selected = null, reached = null, shownQuery = null, turn = 0;

  function inAddress() {
    const query = new URLSearchParams(location.search);
    const row = rowOf(query.get("row"));
    return (row && page.all("i[class]", row).find((cell) => batchOf(cell) === query.get("cell"))) ?? null;
  }

  function select(cell) {
    const url = new URL(location);
    for (const [key, value] of Object.entries({ row: cell?.parentNode.dataset.task, cell: cell && batchOf(cell) })) {
      cell ? url.searchParams.set(key, value) : url.searchParams.delete(key);
    }
    if (url.href !== location.href) history.pushState(null, "", url);
    show(true);
  }

  async function show(entering) {
    const before = selected, own = ++turn;
    before?.removeAttribute("aria-selected");
    selected = inAddress();
    if (!selected) {
      if (before?.isConnected && details.contains(document.activeElement)) focus(before);
      details.hidden = true;
      shownQuery = null;
      return;
    }
    selected.setAttribute("aria-selected", "true");
    if (entering) focus(selected);
    const query = new URLSearchParams({ batch: batchOf(selected), task: selected.parentNode.dataset.task });
    const answer = await fetch(`cell?${query}`).then((response) => response.text(), () => entering && "The dashboard does not answer.");
    if (own !== turn || !answer) return;
    const fresh = new DOMParser().parseFromString(answer, "text/html"), problem = fresh.getElementById("message");
    if (problem) fresh.body.replaceChildren(problem);
    if (shownQuery !== (shownQuery = query.toString())) details.replaceChildren();
    page.update(details, fresh.body, entering || !details.firstChild);
    details.hidden = false;
    position();
    if (entering) details.focus({ preventScroll: true });
  }

  // Beside the cell, so that it covers neither the cell nor the names.
  function position() {
    if (!selected || details.hidden) return;
    const cell = selected.getBoundingClientRect(), { offsetWidth: width, offsetHeight: height } = details;
    const within = (value, most) => `${Math.max(8, Math.min(value, most - 8))}px`;
    const below = cell.bottom + 6 + height <= innerHeight - 8;
    details.style.left = within(cell.left - 8, innerWidth - width);
    details.style.top = within(below ? cell.bottom + 6 : cell.top - 6 - height, innerHeight - height);
  }

  // Cells are many, so each gets its role and name only as it is reached.
  function focus(cell, scrolling = true) {
    const target = cell.matches(".label") ? cell.firstElementChild : cell;
    if (cell.matches("i")) {
      cell.tabIndex = -1;
      cell.role = "gridcell";
      cell.ariaLabel = `${cell.parentNode.dataset.task}, ${columnOf(cell).title}: ${cell.title || cell.className || "no run"}`;
    }
    target.focus({ preventScroll: true });
    if (scrolling) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  grid.addEventListener("keydown", (event) => {
    const cell = event.target.closest(".row > *"), rows = page.all(".row", grid);
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (cell?.matches("i[class]") && ["Enter", " "].includes(event.key)) {
      event.preventDefault();
      return select(cell);
    }
    const step = {
      ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0],
      PageUp: [-20, 0], PageDown: [20, 0], Home: [0, -Infinity], End: [0, Infinity],
    }[event.key];
    if (!step || rows.length < 2) return;
    event.preventDefault();
    if (!cell) return focus(rows[1].children[1]);
    const clamp = (value, least, count) => Math.max(least, Math.min(value, count - 1));
    const down = clamp(rows.indexOf(cell.parentNode) + step[0], 0, rows.length), row = rows[down];
    focus(row.children[clamp(placeOf(cell) + step[1], down ? 0 : 1, row.children.length)]);
  });
  grid.addEventListener("mouseover", ({ target }) => {
    if (target.matches("i.passed:not([title])")) target.title = `passed, ${columnOf(target).title}`;
  });
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".row > i[class]")) select(target === selected ? null : target);
    else if (selected && !target.closest("a") && (!details.contains(target) || target.matches(".close"))) select(null);
  });
  document.addEventListener("keydown", ({ key }) => key === "Escape" && selected && select(null));
  document.addEventListener("page:moved", () => show(true));
  document.addEventListener("page:updating", () => {
    const cell = document.activeElement;
    reached = cell.matches(".row > i") ? [cell.parentNode.dataset.task, placeOf(cell)] : null;
  });
  document.addEventListener("page:updated", () => {
    const cell = reached && rowOf(reached[0])?.children[reached[1]];
    if (cell) focus(cell, false);
    show(false);
  });
  document.getElementById("frame").addEventListener("scroll", position, { passive: true });
  addEventListener("resize", position);
  new ResizeObserver(position).observe(details);
  show(true);
})();
