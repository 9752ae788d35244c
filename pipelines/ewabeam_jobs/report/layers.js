// What the main chart draws. Each layer is a function of the scene: the report, the series, the
// range of time, the cells in view, and the marked surprise. It returns a list of parts, each with
// any of Plotly's `traces`, `shapes` and `annotations`, and a `legend` entry that can hide them.

const SHADED_OUTAGES = 30;

// A column of the cells in view, with a null where an outage breaks its line.
function broken({ cells, outages }, valueOf) {
  return cells.flatMap((cell) => (outages.has(cell) ? [null, valueOf(cell)] : [valueOf(cell)]));
}

function readingsLayer(scene) {
  const { series, x } = scene;
  if (series.stride > 1) return [bandPart(scene)];
  const traces = [dots(x, broken(scene, (cell) => series.cells[0][cell]))];
  return [{ legend: { name: "reading", shade: "reading", swatch: "dot" }, traces }];
}

// The least and the greatest reading of each cell, held over the time that the cell spans.
function bandPart({ series, cells, outages, place }) {
  const runs = [[]];
  for (const cell of cells) {
    const [from, to] = spanOf(series, cell);
    const outage = outages.get(cell);
    if (outage?.from > from) runs.at(-1).push([from, cell], [outage.from, cell]);
    if (outage) runs.push([]);
    runs.at(-1).push([outage?.to ?? from, cell], [to, cell]);
  }
  const edge = (run, readings) => run.map(([time, cell]) => [place(time), readings[cell]]);
  const [low, high] = series.cells;
  const outline = runs.flatMap((run) => [...edge(run, high), ...edge(run, low).reverse(), [null, null]]);
  const name = "readings, least to greatest";
  const trace = line(name, outline.map(([x]) => x), outline.map(([, y]) => y), "band", { width: 1 });
  const traces = [{ ...trace, fill: "toself", fillcolor: color("band") }];
  return { legend: { name, shade: "band", swatch: "block" }, traces };
}

function averagesLayer(scene) {
  const { report, series, x } = scene;
  const isDense = x.length > MOST_DOTS;
  return averagesOf(report, series).map(({ values, ...legend }, place) => {
    const isMean = place === report.decays.length;
    const style = isMean
      ? { width: 1.3, dash: isDense ? "solid" : "4px,3px" }
      : { width: place < report.judge ? 1 : isDense ? 1.5 : 2.2 };
    const y = broken(scene, (cell) => values[cell]);
    const trace = line(report.decays[place]?.memory ?? legend.name, x, y, legend.shade, style);
    return { legend: { ...legend, swatch: isMean ? "dashes" : "line" }, traces: [brokenAtNorth(series, trace)] };
  });
}

function outagesLayer({ report, outages, range, place }) {
  const inView = [...outages.values()].filter(({ from, to }) => to > range[0] && from < range[1]);
  const longest = inView.sort((a, b) => b.to - b.from - (a.to - a.from)).slice(0, SHADED_OUTAGES);
  return longest.map(({ from, to }) => {
    const [left, right] = [from, to].map((time) => clamped(time, ...range));
    const isWide = right - left > (range[1] - range[0]) / 5;
    const text = isWide ? `no readings<br>for ${durationText(to - from, report.axis)}` : "";
    const box = { type: "rect", x0: place(left), x1: place(right), yref: "paper", y0: 0, y1: 1 };
    const look = { layer: "below", fillcolor: color("page"), line: { width: 0 } };
    return { shapes: [{ ...box, ...look, label: { text, font: { size: 11 } } }] };
  });
}

function rings(name, surprises, { range, place }, size, width) {
  const inView = surprises.filter(({ time }) => time >= range[0] && time <= range[1]);
  return {
    name, mode: "markers", cliponaxis: false,
    x: inView.map(({ time }) => place(time)),
    y: inView.map(({ reading }) => reading),
    marker: { symbol: "circle-open-dot", size, color: color(name), line: { width } },
  };
}

function surprisesLayer(scene) {
  const ringed = ringedOf(scene.series);
  const legend = { name: "surprise", shade: "surprise", swatch: "ring" };
  return ringed.length ? [{ legend, traces: [rings("surprise", ringed, scene, 11, 1.6)] }] : [];
}

function markLayer(scene) {
  const trace = rings("marked", scene.marked ? [scene.marked] : [], scene, 17, 2.2);
  if (!trace.x.length) return [];
  const { time, reading } = scene.marked;
  const isLate = time > (scene.range[0] + 2 * scene.range[1]) / 3;
  const label = {
    x: trace.x[0], y: drawable(reading), text: String(reading), showarrow: false,
    xanchor: isLate ? "right" : "left", xshift: isLate ? -13 : 13,
    bgcolor: color("marked"), font: { color: color("card") }, borderpad: 3,
  };
  return [{ traces: [trace], annotations: [label] }];
}

// From the back to the front.
const LAYERS = [outagesLayer, readingsLayer, averagesLayer, rulesLayer, surprisesLayer, markLayer];

// The largest of n misses of normal noise is about √(π ln n) times their mean, and gets no ring.
function ringedOf({ surprises, count }) {
  const plainNoise = Math.max(Math.sqrt(Math.PI * Math.log(count)), 4);
  return surprises.filter(({ ratio }) => ratio > plainNoise);
}

const spanOf = (series, cell) => [series.times[cell - 1] ?? series.since, series.times[cell]];

function averagesOf({ decays }, series) {
  const names = decays.map(({ flag, memory }, place) =>
    ({ name: decayName(flag), note: memory, shade: `decay${place}` }));
  names.push({ name: "running mean", shade: "quiet" });
  return names.map((name, place) => ({ ...name, values: series.cells.at(place - names.length) }));
}
