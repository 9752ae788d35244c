// The main chart: its range of time, its legend, and its mouse, fingers and keys.

const CELLS_AROUND_MARK = 60;

class Timeline {
  constructor(report, onDrawn) {
    Object.assign(this, { report, onDrawn, chart: byId("main-chart"), hiddenParts: new Set() });
    this.statCharts = new StatCharts(report);
    const plot = byId("plot");
    plot.onpointermove = plot.onpointerdown = (event) => this.point(event);
    plot.onpointerleave = (event) => event.pointerType === "mouse" && this.read(null);
    plot.onblur = () => this.read(null);
    plot.onkeydown = (event) => this.type(event);
    byId("zoom-in").onclick = () => this.zoom(1 / 2);
    byId("zoom-out").onclick = () => this.zoom(2);
    byId("zoom-reset").onclick = () => this.reset();
  }

  // With a surprise, the chart marks it and closes in on it.
  show(series, marked) {
    Object.assign(this, { series, marked });
    // Silence may begin before the first reading, or after the last.
    const ends = [series.since, series.times.at(-1), ...series.events.map(({ time }) => time)];
    const [first, last] = [Math.min(...ends), Math.max(...ends)];
    const margin = (last - first) / 80 || (this.report.axis.dates ? 1000 : 1);
    this.full = [first - margin, last + margin];
    return marked ? this.closeIn(marked.time) : this.view(this.full);
  }

  async showEvent(event) {
    this.marked = undefined;
    await this.closeIn(event.time);
    this.read(eventStop(this.scene, event));
  }

  closeIn(time) {
    const cell = cellAt(this.series, time);
    const [from, to] = [-1, 1].map((side) => this.series.times[cell + side * CELLS_AROUND_MARK]);
    return this.view(from === to ? this.full : [from ?? this.full[0], to ?? this.full[1]]);
  }

  reset() {
    return this.show(this.series);
  }

  // A range that reaches past the series is moved back into it.
  view([from, to]) {
    const [first, last] = this.full;
    const start = clamped(from, first, last - (to - from));
    this.range = to - from >= last - first ? this.full : [start, start + (to - from)];
    this.read(null);
    return this.draw();
  }

  async zoom(factor) {
    const { stop, range: [from, to] } = this;
    const middle = stop?.time ?? this.marked?.time ?? (from + to) / 2;
    const half = ((to - from) * factor) / 2;
    if (factor < 1 && this.scene.cells.length <= 4) return;
    await this.view([middle - half, middle + half]);
    this.read(stop);
  }

  makeScene() {
    const { report, series, range, marked } = this;
    const cells = cellsIn(series, range);
    const outages = new Map(series.outages.map(([cell, from, to]) => [cell, { cell, from, to }]));
    const place = (time) => (report.axis.dates ? timeText(time, report.axis) : time);
    const scene = { report, series, range, marked, cells, outages, place };
    return { ...scene, x: broken(scene, (cell) => place(series.times[cell])) };
  }

  async draw() {
    const { axis } = this.report;
    const scene = (this.scene = this.makeScene());
    const parts = LAYERS.flatMap((layer) => layer(scene));
    const shown = parts.filter(({ legend }) => !this.hiddenParts.has(legend?.name));
    const all = (kind) => shown.flatMap((part) => part[kind] ?? []);
    this.showLegend(parts.flatMap(({ legend }) => legend ?? []));
    byId("zoom-out").ariaDisabled = String(this.range === this.full);
    byId("zoom-reset").ariaDisabled = String(this.range === this.full && !this.marked);
    await draw(this.chart, all("traces"), {
      x: { type: axis.dates ? "date" : "linear", title: axis.title, range: this.range.map(scene.place), fixedrange: false },
      y: { range: rangeOf(all("traces").map(({ y }) => y)) },
      shapes: all("shapes"),
      annotations: all("annotations"),
      dragmode: "zoom", hovermode: false, showlegend: false,
    });
    this.chart.removeAllListeners("plotly_relayout");
    this.chart.on("plotly_relayout", (change) => this.follow(change));
    const margin = this.area.left - this.chart.getBoundingClientRect().left;
    await Promise.all([this.statCharts.show(scene, margin), this.onDrawn()]);
  }

  // After a drag or a double click.
  follow(change) {
    const ends = this.chart.layout.xaxis.range;
    if (change["xaxis.autorange"]) this.reset();
    else if (Object.keys(change).some((name) => name.startsWith("xaxis.range"))) {
      this.view(ends.map((end) => timeOf(end, this.report.axis)));
    }
  }

  showLegend(entries) {
    const legend = byId("legend");
    const focused = [...legend.children].indexOf(document.activeElement);
    legend.replaceChildren(...entries.map(({ name, note = "", shade, swatch }) => {
      const onclick = () => {
        if (!this.hiddenParts.delete(name)) this.hiddenParts.add(name);
        this.draw();
      };
      const ariaPressed = String(!this.hiddenParts.has(name));
      const words = [make("span", {}, name), make("span", { className: "quiet" }, note)];
      return make("button", { ariaPressed, onclick }, swatchElement(swatch, shade), ...words);
    }));
    legend.children[focused]?.focus();
  }

  get area() {
    return this.chart.querySelector(".nsewdrag").getBoundingClientRect();
  }

  pixelOf(time, value, area = this.area) {
    const share = (number, [low, high]) => (number - low) / (high - low);
    return {
      x: area.left + area.width * share(time, this.range),
      y: area.bottom - area.height * share(drawable(value), this.chart.layout.yaxis.range),
    };
  }

  point({ clientX: x, clientY: y }) {
    const { area, range: [from, to] } = this;
    const time = from + (to - from) * clamped((x - area.left) / area.width, 0, 1);
    this.read(stopAt(this.scene, time, { x, y }, (time, value) => this.pixelOf(time, value, area)));
  }

  read(stop) {
    this.stop = stop;
    showReadout(stop, stop && this.area, stop && this.pixelOf(stop.time, 0).x);
  }

  type(event) {
    const stride = event.shiftKey ? 10 : 1;
    const action = {
      ArrowLeft: () => this.step(-stride),
      ArrowRight: () => this.step(stride),
      Home: () => this.goTo(0),
      End: () => this.goTo(Infinity),
      "+": () => this.zoom(1 / 2),
      "=": () => this.zoom(1 / 2),
      "-": () => this.zoom(2),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  step(cells) {
    const start = cellAt(this.series, this.marked?.time ?? this.range[0]);
    return this.goTo(this.stop ? this.stop.cell + cells : start);
  }

  async goTo(cell) {
    const stop = cellStop(this.scene, clamped(cell, 0, this.series.times.length - 1));
    const [from, to] = this.range;
    if (stop.time < from || stop.time > to) await this.view([stop.time - (to - from) / 2, stop.time + (to - from) / 2]);
    this.read(stop);
  }
}
