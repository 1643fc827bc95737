// Draws each .chart from its data-chart, as it comes into view. Plotly is fetched only once there is one to draw.
"use strict";

(() => {
  const source = document.currentScript.dataset.plotly;
  const drawn = new Map(); // chart: the data that it shows
  let loading, queue = Promise.resolve();

  // As it loads, Plotly adds a style sheet for maps, which the page's policy would refuse with an error. We draw none.
  const plotly = () => (loading ??= new Promise((onload) => {
    const { head } = document;
    head.appendChild = (node) => {
      if (!(node instanceof HTMLStyleElement && node.textContent)) head.append(node);
      return node;
    };
    head.append(Object.assign(document.createElement("script"), { src: source, onload }));
  }).then(() => delete document.head.appendChild));

  // Plotly reads tags and links in any label.
  const text = (words) => String(words).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const finite = (value) => (typeof value === "number" ? value : null);

  function colour(name, opacity = 1) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const channels = getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3);
    probe.remove();
    return `rgba(${channels}, ${opacity})`;
  }

  // One unit for the whole axis: its size, and its sign.
  function scale(chart) {
    const top = Math.max(0, ...chart.lines.flatMap((line) => line.y.map(finite)), ...(chart.limits ?? []).map(({ y }) => finite(y)));
    const units = {
      seconds: [[3600, "h", 3], [60, "m", 3], [1, "s", 0.5], [0.001, "ms", 0]],
      bytes: [[2 ** 30, " GiB", 1], [2 ** 20, " MiB", 0]],
      share: [[0.01, "%", 0]],
    }[chart.unit] ?? [[1, "", 0]];
    return units.find(([size, , least]) => top >= size * least);
  }

  function traces(chart, size, sign) {
    const scaled = (values) => values.map((value) => (finite(value) === null ? null : value / size));
    const shown = (value) => (finite(value) === null ? value : (value / size).toLocaleString("en", { maximumSignificantDigits: sign ? 4 : 7 }) + sign);
    const band = chart.band?.x.length ? ["low", "high"].map((end) => ({
      x: chart.band.x, y: scaled(chart.band[end]), mode: "lines", hoverinfo: "skip", line: { width: 0, shape: "hvh" },
      fill: end === "high" ? "tonexty" : "none", fillcolor: colour("green", 0.16),
    })) : [];
    const red = colour("red"), dated = chart.axis === "date";
    const where = (x) => (dated ? x.slice(0, 16) : chart.across ? `${chart.across} ${chart.choices?.[x] ?? Number(x.toPrecision(4))}` : `step ${x}`);
    return [...band, ...chart.lines.map((line) => {
      const own = colour(`s${line.colour}`), each = (broken, sound) => line.broken?.map((is) => (is ? broken : sound)) ?? sound;
      return {
        type: chart.bars ? "bar" : "scatter", mode: line.dots ? "markers" : dated || line.links ? "lines+markers" : "lines", opacity: line.dim ? 0.35 : 1,
        x: line.x, y: scaled(line.y), customdata: line.links, meta: [line.name], line: { color: own, width: line.dashed ? 2 : 1.6, dash: line.dashed ? "5px,3px" : "solid" },
        marker: chart.bars ? { color: own } : { color: each(red, own), size: each(9, line.dots ?? (line.x.length < 10 ? 7 : 4.5)), symbol: each("x", "circle"), opacity: 1, line: { width: 0 } },
        hoverinfo: "text",
        hovertext: line.y.map((y, at) => [
          `<b>${text(shown(y))}</b>  ${chart.lines.length > 1 ? text(line.name) : ""}`,
          text(`${where(line.x[at])}  ${line.notes?.[at] ?? ""}`),
        ].join("<br>")),
      };
    })];
  }

  // Left to itself, Plotly marks half steps, and milliseconds around a first run.
  function ticks(chart) {
    const places = [...new Set(chart.lines.flatMap((line) => line.x))], { choices } = chart;
    if (choices) return { tickvals: [...choices.keys()], ticktext: choices.map(text), tickangle: "auto", range: [-0.5, choices.length - 0.5] };
    if (chart.axis === "log") return { type: "log", ...(Math.max(...places) > 100 * Math.min(...places) ? { dtick: 1, exponentformat: "power" } : { tickformat: ".2~g" }) };
    if (chart.axis !== "date") return places.length < 8 && places.every((x) => Number.isInteger(x) && Math.abs(x) < 8) ? { dtick: 1 } : {};
    const days = new Set(places.map((x) => x.slice(0, 10))).size, daily = places[0]?.length === 10;
    const few = places.length === 1 || (daily && days <= 4);
    return { type: "date", tickformat: daily || days > 4 ? "%b %-d" : "%b %-d<br>%H:%M", ...(few ? { tickvals: places } : {}) };
  }

  function layout(chart, size, sign) {
    const muted = colour("muted"), grid = colour("line"), shift = colour("s4"), red = colour("red");
    const limits = (chart.limits ?? []).filter((limit) => finite(limit.y) !== null);
    const axis = { gridcolor: grid, linecolor: grid, zeroline: false, automargin: true };
    // A value that is not finite has no place on the axis, and is the one that most needs to be seen.
    const holes = chart.lines.flatMap((line) => {
      const at = line.y.findLastIndex((y, at) => typeof y === "string" && typeof line.y[at - 1] !== "string");
      return at < 0 ? [] : [{ x: line.x[at], text: line.y[at].replace("nan", "NaN"), tone: red }];
    }).slice(0, 3);
    const events = [...(chart.events ?? []).map((event) => ({ ...event, tone: shift })), ...holes];
    return {
      margin: { l: 44, r: 14, t: events.length ? 20 : 10, b: 26 }, showlegend: false, hovermode: "closest", barmode: "stack",
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", uirevision: "kept", // so a live chart keeps its zoom
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: muted },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("text"), size: 12 } },
      xaxis: { ...axis, showgrid: false, showline: true, nticks: 7, tickangle: 0, ...(chart.across && { title: { text: text(chart.across), standoff: 6, font: { size: 11 } } }), ...ticks(chart) },
      yaxis: { ...axis, nticks: 6, ticksuffix: `${sign} `, exponentformat: "SI", minexponent: 5, rangemode: chart.zero || chart.unit === "share" ? "tozero" : "normal" },
      shapes: [
        ...events.map(({ x, tone }) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: tone, width: 1.5, dash: "dot" } })),
        ...limits.map(({ y }) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y / size, y1: y / size, line: { color: red, width: 1, dash: "4px,4px" } })),
      ],
      annotations: [
        ...events.map((event) => ({ x: event.x, yref: "paper", y: 1, yanchor: "bottom", text: text(event.text) || " ", showarrow: false, font: { color: event.tone } })),
        ...limits.map((limit) => ({ xref: "paper", x: 0, xanchor: "left", y: limit.y / size, yanchor: "bottom", text: text(limit.text), showarrow: false, font: { color: colour("bad") } })),
      ],
    };
  }

  async function draw(element) {
    const first = !drawn.has(element), data = element.dataset.chart;
    if (!element.isConnected || drawn.get(element) === data) return;
    drawn.set(element, data);
    const chart = JSON.parse(data), [size, sign] = scale(chart);
    await Plotly.react(element, traces(chart, size, sign), layout(chart, size, sign), { displayModeBar: false, responsive: true, showTips: false });
    if (!first) return;
    element.on("plotly_click", ({ points }) => points[0].customdata && location.assign(points[0].customdata));
    element.on("plotly_hover", ({ points }) => element.classList.toggle("pointing", Boolean(points[0].customdata)));
    element.on("plotly_unhover", () => element.classList.remove("pointing"));
    await new Promise((next) => setTimeout(next)); // lets the page answer between charts
  }

  const watcher = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      queue = queue.then(plotly).then(() => draw(target)).catch(reportError);
    }
  }, { rootMargin: "400px" });

  function watch() {
    watcher.disconnect();
    for (const element of [...drawn.keys()].filter((element) => !element.isConnected)) {
      Plotly.purge(element);
      drawn.delete(element);
    }
    page.all(".chart").forEach((element) => watcher.observe(element));
  }

  // Pointing at a row of a sweep's table picks out its curves.
  let picked = null;
  document.addEventListener("mouseover", ({ target }) => {
    const name = target.closest("[data-line]")?.dataset.line ?? null;
    if (name === picked) return;
    picked = name;
    for (const trace of page.all(".chart .scatterlayer > .trace")) {
      trace.classList.toggle("faint", name !== null && trace.__data__[0].trace.meta?.[0] !== name);
    }
  });
  document.addEventListener("page:updated", watch);
  document.addEventListener("page:theme", () => {
    for (const element of drawn.keys()) drawn.set(element, null);
    watch();
  });
  watch();
})();
