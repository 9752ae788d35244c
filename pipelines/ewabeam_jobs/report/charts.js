// The pictures. Plotly reads labels as markup, so no key or column name is ever handed to it.
"use strict";

const MOST_DOTS = 2500; // more readings than this are drawn as a line, which is quicker
const PLAIN_NOISE = 4; // a miss up to this many times the usual one is no cause for a ring

const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const counting = (length, first) => Array.from({ length }, (_, place) => first + place);

// Plotly leaves out a number near the largest float, which some loggers write for "no reading".
const drawable = (y) => y && Math.max(-1e300, Math.min(y, 1e300));

// As text, because Plotly would show a number of milliseconds in the viewer's own time zone.
function placeOf(time, axis) {
  if (!axis.dates) return time;
  const micros = String(Math.floor((time - Math.floor(time)) * 1000)).padStart(3, "0");
  const text = new Date(Math.floor(time)).toISOString().replace("T", " ").replace("Z", micros);
  return text.replace(/\.?0*$/, "");
}

function timeOf(place, axis) {
  if (!axis.dates) return place;
  const [day, clock = "00:00"] = place.split(" ");
  return Date.parse(`${day}T${clock.length === 2 ? `${clock}:00` : clock}Z`);
}

function draw(element, traces, { x = {}, y = {}, ...more } = {}) {
  const axis = { gridcolor: color("rule"), zeroline: false, automargin: true, tickfont: { size: 11 } };
  const title = { text: x.title ?? "", font: { size: 11 }, standoff: 6 };
  const spikes = { spikethickness: 1, spikedash: "solid", spikecolor: color("reading") };
  const layout = {
    margin: { l: 40, r: 8, t: 8, b: 24 },
    paper_bgcolor: color("card"),
    plot_bgcolor: color("card"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: color("quiet") },
    hovermode: "x unified",
    hoverdistance: 60,
    hoverlabel: { bordercolor: color("rule"), font: { color: color("ink") }, namelength: -1 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, ...spikes, showgrid: false, showline: true, linecolor: color("rule"), ...x, title },
    yaxis: { ...axis, exponentformat: "e", ticklabelstandoff: 6, ...y },
    ...more,
  };
  const config = { responsive: true, displayModeBar: false, showTips: false, doubleClick: "autosize" };
  for (const trace of traces) trace.y = trace.y.map(drawable);
  return Plotly.react(element, traces, layout, config);
}

const line = (name, x, y, shade, style = {}) => ({
  name, x, y, mode: y.length > 1 ? "lines" : "markers", marker: { color: color(shade) },
  line: { color: color(shade), width: 2, ...style },
});

const dots = (x, y) =>
  y.length > MOST_DOTS
    ? line("reading", x, y, "band", { width: 1.5 })
    : { name: "reading", x, y, mode: "markers",
        marker: { color: color("reading"), size: y.length > 600 ? 3 : 4.5, opacity: 0.75 } };

const digitsOf = (series) => ({ hoverformat: `.${Math.max(series.digits, 6)}~g` });

// The least and the greatest reading of each cell, held over the time that the cell spans.
function band(series, places, axis) {
  const x = [placeOf(series.since, axis), ...places];
  const [low, high] = series.cells.slice(0, 2).map((edge) => [edge[0], ...edge]);
  const edge = (name, y) => ({ ...line(name, x, y, "band", { shape: "vh", width: 1 }), legendgroup: "band" });
  return [
    { ...edge("least reading", low), showlegend: false },
    { ...edge("readings, least to greatest", high), fill: "tonexty", fillcolor: color("band"),
      hovertemplate: "greatest reading : %{y}<extra></extra>" },
  ];
}

function drawMain(element, report, series, range) {
  const { axis, decays } = report;
  const x = series.times.map((time) => placeOf(time, axis));
  const lines = series.cells.slice(-decays.length - 1);
  const width = (place) => (place < report.judge ? 1 : x.length > MOST_DOTS ? 1.5 : 2.2);
  const ringed = series.surprises.filter((_, place) => !place || series.ratios[place] > PLAIN_NOISE);
  const traces = [
    ...(series.stride > 1 ? band(series, x, axis) : [dots(x, series.cells[0])]),
    ...decays.map((decay, place) => line(decay.memory, x, lines[place], `decay${place}`, { width: width(place) })),
    line("running mean", x, lines.at(-1), "quiet", { width: 1.3, dash: x.length > MOST_DOTS ? "solid" : "4px,3px" }),
    {
      name: "surprise", mode: "markers", hoverinfo: "skip", cliponaxis: false,
      x: ringed.map(([time]) => placeOf(time, axis)),
      y: ringed.map(([, reading]) => reading),
      marker: { symbol: "circle-open", size: 11, color: color("surprise"), line: { width: 1.6 } },
    },
  ];
  const hoverformat = axis.dates ? "%Y-%m-%d %H:%M:%S" : ",.15~g";
  const view = range ? { range: range.map((time) => placeOf(time, axis)) } : {};
  return draw(element, traces, {
    x: { type: axis.dates ? "date" : "linear", title: axis.title, hoverformat, ...view },
    y: digitsOf(series),
  });
}

// One panel for each decay, all over the same readings and on the same scale.
function drawPanels(elements, report, series, first, [readings, ...averages]) {
  const x = counting(readings.length, first);
  const shown = [readings, ...averages.slice(0, elements.length)].flat().filter((y) => y !== null);
  const [low, high] = [Math.min(...shown), Math.max(...shown)].map(drawable);
  const margin = (high - low) / 20 || 1;
  const y = { ...digitsOf(series), range: [low - margin, high + margin], fixedrange: true };
  return Promise.all(
    elements.map((element, place) => {
      const faint = { ...dots(x, readings), marker: { color: color("reading"), size: 3, opacity: 0.6 } };
      const average = line("average", x, averages[place], `decay${place}`, { width: 1.8 });
      return draw(element, [faint, average], { x: { tickformat: ",d" }, y, showlegend: false });
    }),
  );
}

function drawStart(element, report, series) {
  const length = Math.max(Math.ceil(5 / report.startDecay.alpha), 10);
  const [corrected, raw] = series.start.map((average) => average.slice(0, length));
  const x = counting(raw.length, 1);
  const traces = [
    dots(x, (series.head ?? series.cells)[0].slice(0, x.length)),
    line("corrected", x, corrected, `decay${report.judge}`),
    line("raw", x, raw, "surprise", { dash: "5px,3px" }),
  ];
  return draw(element, traces, { x: { title: "reading" }, y: digitsOf(series) });
}

function drawWeights(element, alpha, place) {
  const size = Math.max(Math.round(1 / alpha), 1);
  const gap = Math.ceil(size / 25);
  const x = counting(Math.max(Math.ceil((4 * size) / gap), 10), 0).map((step) => step * gap);
  const traces = [
    { name: "this average", type: "bar", x, y: x.map((age) => alpha * (1 - alpha) ** age),
      marker: { color: color(`decay${place}`), line: { width: 0 } } },
    line(`a moving window of ${size.toLocaleString("en")}`, x,
      x.map((age) => (age < size ? 1 / size : 0)), "ink", { shape: "hvh", width: 1.5 }),
  ];
  const y = { tickformat: ".2~p", hoverformat: ".3~p", rangemode: "tozero" };
  return draw(element, traces, { x: { title: "readings ago" }, y, bargap: 0.25 });
}
