// The values under the pointer, the finger or the arrow keys. A stop is what the readout shows:
// a `time`, a `title`, `rows` of a name, a value and a shade, and the `cell` that it belongs to.

const SNAP_PIXELS = 12;

function cellStop(scene, cell) {
  const { report, series } = scene;
  const rows = averagesOf(report, series).map(({ name, values, shade }) =>
    [name, rounded(values[cell], 15), shade]);
  const [low, high] = series.cells.map((column) => column[cell]);
  const [from, to] = spanOf(series, cell);
  const end = timeText(to, report.axis);
  rows.push(...ruleRows(scene, to));
  if (series.stride === 1) {
    return { cell, time: to, title: end, rows: [["reading", String(low), "reading"], ...rows] };
  }
  const title = `${cell ? "after" : "from"} ${timeText(from, report.axis)}\nup to ${end}`;
  const edges = [["greatest", String(high), "band"], ["least", String(low), "band"]];
  return { cell, time: (from + to) / 2, title, rows: [...edges, ...rows] };
}

function surpriseStop({ report, series }, { time, reading, before, ratio }) {
  const rows = [
    ["reading", String(reading), "reading"],
    ["average before", rounded(before, series.digits), `decay${report.judge}`],
    ["against the usual miss", timesUsual(ratio), "surprise"],
  ];
  return { cell: cellAt(series, time), time, title: timeText(time, report.axis), rows };
}

function outageStop({ report: { axis } }, { cell, from, to }, time) {
  const title = `after ${timeText(from, axis)}\nuntil ${timeText(to, axis)}`;
  return { cell, time, title, rows: [["no readings for", durationText(to - from, axis), "rule"]] };
}

// The first cell that ends at or after this time, else the last.
function cellAt({ times }, time) {
  const cell = times.findIndex((end) => end >= time);
  return cell < 0 ? times.length - 1 : cell;
}

// Those in a range of time, and one beyond it on each side.
function cellsIn({ times }, [from, to]) {
  const first = Math.max(cellAt({ times }, from) - 1, 0);
  const last = Math.min(times.findLastIndex((time) => time <= to) + 1, times.length - 1);
  return counting(last - first + 1, first);
}

// `pixelOf` places a time and a value on the screen.
function stopAt(scene, time, pointer, pixelOf) {
  const { series, outages } = scene;
  const distance = (surprise) => {
    const { x, y } = pixelOf(surprise.time, surprise.reading);
    return Math.hypot(x - pointer.x, y - pointer.y);
  };
  const ringed = ringedOf(series).concat(scene.marked ?? []);
  const [nearest] = ringed.sort((a, b) => distance(a) - distance(b));
  if (nearest && distance(nearest) <= SNAP_PIXELS) return surpriseStop(scene, nearest);

  const cell = cellAt(series, time);
  const outage = outages.get(cell);
  const isClear = (edge) => Math.abs(pixelOf(edge, 0).x - pointer.x) > SNAP_PIXELS;
  if (outage?.from < time && time < outage.to && isClear(outage.from) && isClear(outage.to)) {
    return outageStop(scene, outage, time);
  }
  const [from, to] = spanOf(series, cell);
  const isNearerBefore = series.stride === 1 && cell > 0 && time - from < to - time;
  return cellStop(scene, isNearerBefore ? cell - 1 : cell);
}

function showReadout(stop, area, x) {
  const [readout, cursor] = [byId("readout"), byId("cursor")];
  readout.hidden = cursor.hidden = !stop;
  if (!stop) return;
  const rows = stop.rows.map(([name, value, shade]) =>
    make("p", {}, swatchElement("dot", shade), make("span", {}, name), " ", make("strong", {}, value)));
  readout.replaceChildren(make("p", { className: "when" }, stop.title), ...rows);
  const frame = byId("plot").getBoundingClientRect();
  const left = clamped(x, area.left, area.right) - frame.left;
  const beside = left > frame.width / 2 ? left - 16 - readout.offsetWidth : left + 16;
  readout.style.left = `${clamped(beside, 0, frame.width - readout.offsetWidth)}px`;
  Object.assign(cursor.style, { left: `${left}px`, top: `${area.top - frame.top}px`, height: `${area.height}px` });
}

const swatchElement = (kind, shade) => make("span", { className: `swatch ${kind}`, style: `color: var(--${shade})` });
