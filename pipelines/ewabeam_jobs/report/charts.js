// What all charts share. Plotly reads labels as markup, so no key or column name is handed to it.

const MOST_DOTS = 2500; // more readings than this are drawn as a line, which is quicker

const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Plotly leaves out a number near the largest float, which some loggers write for "no reading".
const drawable = (y) => y && clamped(y, -1e300, 1e300);

function draw(element, traces, { x = {}, y = {}, ...more } = {}) {
  const axis = { gridcolor: color("rule"), zeroline: false, automargin: true, fixedrange: true, tickfont: { size: 11 } };
  const title = { text: x.title ?? "", font: { size: 11 }, standoff: 6 };
  const spikes = { spikethickness: 1, spikedash: "solid", spikecolor: color("reading") };
  const layout = {
    margin: { l: 36, r: 8, t: 8, b: 24 },
    paper_bgcolor: color("card"),
    plot_bgcolor: color("card"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: color("quiet") },
    dragmode: false,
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

function missOf({ isAngle }, reading, average) {
  const miss = Math.abs(reading - average);
  return isAngle ? Math.min(miss % 360, 360 - (miss % 360)) : miss;
}

// An angle's line breaks where it passes north, and does not cross the chart.
function brokenAtNorth({ isAngle }, trace) {
  if (!isAngle) return trace;
  const passes = (at) => Math.abs(trace.y[at] - trace.y[at - 1]) > 180;
  const apart = (values) => values.flatMap((value, at) => (passes(at) ? [null, value] : [value]));
  return { ...trace, x: apart(trace.x), y: apart(trace.y) };
}

function dots(x, y, size = y.length > 600 ? 3 : 4.5) {
  if (y.length > MOST_DOTS) return line("reading", x, y, "band", { width: 1.5 });
  const marker = { color: color("reading"), size, opacity: 0.75 };
  return { name: "reading", x, y, mode: "markers", marker, text: y.map(String), hovertemplate: "%{text}" };
}

// The range that holds all these lists of numbers, with a margin.
function rangeOf(lists) {
  const numbers = lists.flat().filter((y) => y !== null).map(drawable);
  if (!numbers.length) return [0, 1];
  const low = numbers.reduce((a, b) => Math.min(a, b));
  const high = numbers.reduce((a, b) => Math.max(a, b));
  const margin = (high - low) / 16 || Math.abs(high) / 16 || 1;
  return [low - margin, high + margin];
}
