// The rules on trial: their limits and events in the charts, and the table of events.
// Each event has a `kind`, a `time`, and from an alert also that `alert` and a `value`.

const ENDS = { raised: "cleared", silent: "resumed" };

const alertsOf = ({ rules }, series) => rules?.alerts.filter(({ of }) => of === series.column) ?? [];

function rangeText({ low, high }) {
  if (low === null || high === null) return low === null ? `at most ${high}` : `at least ${low}`;
  return `from ${low} to ${high}`;
}

// The time from which the file holds no more of a rule's events.
const knownUntil = ({ events, cutRules }, alert) =>
  (cutRules.includes(alert?.place ?? -1) ? events.findLast((event) => event.alert === alert).time : Infinity);

// When an alert was raised, or with none, when the key was silent. The last span may have no end.
function spansOf(series, alert) {
  const own = series.events.filter((event) => event.alert === alert);
  const lastKnown = knownUntil(series, alert);
  return own.flatMap(({ kind, time }, place) => (ENDS[kind] ? [[time, own[place + 1]?.time ?? lastKnown]] : []));
}

// One path for all spans, because Plotly is slow with many shapes.
function spanShapes({ series, range, place }, alert, shade) {
  const inView = spansOf(series, alert).filter(([from, to]) => to >= range[0] && from <= range[1]);
  const path = inView.map((span) => {
    const [left, right] = span.map((time) => String(place(clamped(time, ...range))).replace(" ", "_"));
    return `M${left},0L${left},1L${right},1L${right},0Z`;
  }).join("");
  const look = { layer: "below", fillcolor: color(shade), line: { color: color(shade), width: 1 }, opacity: 0.16 };
  const shapes = path ? [{ type: "path", path, yref: "paper", ...look }] : [];
  const cut = knownUntil(series, alert);
  if (cut > range[1]) return shapes;
  const label = { text: "more events, not drawn", textposition: "top center", font: { size: 11, color: color(shade) } };
  const [x0, x1] = [Math.max(cut, range[0]), range[1]].map(place);
  return [...shapes, { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, label, line: { color: color(shade), width: 1, dash: "dot" } }];
}

// The limits and the events of an alert. A limit far from `values` would only flatten them.
function alertTraces({ series, range, place }, alert, values) {
  const [low, high] = rangeOf(values);
  const isNear = (limit) => limit !== null && limit > 2 * low - high && limit < 2 * high - low;
  const limits = [alert.low, alert.high].filter(isNear).map((limit) =>
    line("limit", range.map(place), [limit, limit], "alert", { width: 1.3, dash: "6px,4px" }));
  const inView = series.events.filter((e) => e.alert === alert && e.time >= range[0] && e.time <= range[1]);
  const marks = [["raised", "diamond"], ["cleared", "diamond-open"]].map(([name, symbol]) => {
    const events = inView.filter(({ kind }) => kind === name);
    const marker = { symbol, size: 8, color: color("alert"), line: { width: 1.5, color: color("alert") } };
    return { name, mode: "markers", marker, x: events.map(({ time }) => place(time)), y: events.map(({ value }) => value) };
  });
  return [...limits, ...marks];
}

function rulesLayer(scene) {
  const { report, series, cells } = scene;
  const values = series.cells.map((column) => column.slice(cells[0], cells.at(-1) + 1));
  const parts = alertsOf(report, series).map((alert) => ({
    legend: { name: `${alert.column} alert`, note: rangeText(alert), shade: "alert", swatch: "span" },
    shapes: spanShapes(scene, alert, "alert"),
    traces: alert.hasChart ? [] : alertTraces(scene, alert, values),
  }));
  if (!report.rules?.silent) return parts;
  const note = `after ${durationText(report.rules.silent, report.axis)}`;
  const legend = { name: "silent", note, shade: "silent", swatch: "span" };
  return [...parts, { legend, shapes: spanShapes(scene, undefined, "silent") }];
}

// For the readout: the rules that hold at this time.
function ruleRows({ report, series }, time) {
  if (!report.rules) return [];
  const holds = (alert) => spansOf(series, alert).some(([from, to]) => from <= time && time < to);
  const rows = alertsOf(report, series).filter(holds).map(({ column }) => [`${column} alert`, "raised", "alert"]);
  return holds(undefined) ? [...rows, ["the key is", "silent", "silent"]] : rows;
}

function eventStop({ report, series }, { kind, time, alert, value }) {
  const row = alert ? [`${alert.column} ${kind} at`, String(value), "alert"] : ["the key is", kind, "silent"];
  return { cell: cellAt(series, time), time, title: timeText(time, report.axis), rows: [row] };
}

// A stat that the main chart cannot show gets a chart below it, over the same range of time.
class StatCharts {
  constructor({ rules }) {
    this.charts = new Map(rules?.alerts.filter(({ hasChart }) => hasChart).map((alert) => {
      const chart = make("div", { className: "chart", role: "img", ariaLabel: `${alert.column} and its limits` });
      const title = make("p", {}, make("strong", {}, alert.column), make("span", { className: "quiet" }, ` ${rangeText(alert)}`));
      byId("stat-charts").append(make("div", {}, title, chart));
      return [alert, chart];
    }));
  }

  // `left` is the main chart's margin.
  show(scene, left) {
    const { report: { axis }, series, range, place } = scene;
    return Promise.all([...this.charts].map(([alert, chart]) => {
      const stat = series.stats[alert.place];
      chart.parentElement.hidden = !stat;
      if (!stat) return null;
      // Where a cell holds many rows, the line goes to both its least and its greatest.
      const own = { cells: cellsIn(stat, range), outages: new Set(stat.outages) };
      const x = broken(own, (cell) => stat.cells.map(() => place(stat.times[cell]))).flat();
      const values = broken(own, (cell) => stat.cells.map((edge) => edge[cell])).flat();
      const trace = line("stat", x, values, "decay1", { width: 1.3 });
      const traces = [trace, ...alertTraces(scene, alert, [values])];
      return draw(chart, traces, {
        x: { type: axis.dates ? "date" : "linear", range: range.map(place) },
        y: { range: rangeOf(traces.map(({ y }) => y)) },
        shapes: spanShapes(scene, alert, "alert"),
        margin: { l: left, r: 8, t: 4, b: 24 }, hovermode: false, showlegend: false,
      });
    }));
  }
}

function showEvents(report, series, choose) {
  const { rules, axis } = report;
  byId("events-card").hidden = !rules;
  if (!rules) return;
  const rows = series.events.map((event) => {
    const { kind, time, alert, value } = event;
    const swatch = swatchElement(ENDS[kind] ? "dot" : "ring", alert ? "alert" : "silent");
    const cells = [make("button", {}, swatch, kind), timeText(time, axis), alert?.column ?? "", String(value ?? "")];
    return tableRow(cells, series.count ? { className: "link", onclick: () => choose(event) } : {});
  });
  fillTable(byId("events"), ["event", axis.dates ? `time ${axis.title}` : axis.title, "column", "value"], rows);
  const counts = rows.length < series.eventCount
    ? `This series has ${whole(series.eventCount)}, of which each rule's first ones are shown; ewabeam batch gives all.`
    : `This series has ${rows.length ? whole(rows.length) : "none"}.`;
  const after = rules.after > 1 ? ` It takes ${whole(rules.after)} rows in a row to raise or clear an alert.` : "";
  byId("events-note").textContent = `What a job with these rules would send. ${counts}${after}`;
}
