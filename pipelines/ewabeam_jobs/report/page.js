// The page around the pictures. Whatever came from the user's files is set as text, never as markup.
"use strict";

const LISTED_SERIES = 200;
const LISTED_SURPRISES = 10;
const PANEL_READINGS = 400;

const byId = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits) => (number === null ? "–" : String(Number(number.toPrecision(digits))));
const timesUsual = (ratio) => (ratio ? `${ratio < 100 ? ratio.toFixed(1) : whole(ratio)}×` : "–");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function fillTable(table, names, rows) {
  const head = make("tr", {}, ...names.map((name) => make("th", {}, name)));
  table.replaceChildren(make("thead", {}, head), make("tbody", {}, ...rows));
  table.hidden = !rows.length;
}

const tableRow = (cells, properties = {}) =>
  make("tr", properties, ...cells.map((cell) => make("td", {}, cell)));

function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

class Page {
  constructor(report) {
    this.report = report;
    this.weighed = report.judge;
    for (const series of report.series) {
      series.title = report.keyName ? `${series.key} · ${series.column}` : series.column;
      series.name = report.keyName && report.columns === 1 ? series.key : series.title;
      series.ratios = series.surprises.map(([, reading, before]) => Math.abs(reading - before) / series.misses[0]);
    }
    const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
    this.listed = report.series.length > 30 ? report.series : report.series.toSorted(byName);
  }

  async open() {
    const { report } = this;
    document.title = `${report.title} · ewabeam report`;
    byId("title").textContent = report.title;
    byId("totals").textContent =
      `${counted(report.rows, "row")} · ${whole(report.total)} series · ${counted(report.rejected, "reject")}`;
    byId("layout").textContent = report.layout;
    byId("key-name").textContent = report.keyName || "column";
    byId("start-flag").textContent = report.startDecay.flag;
    byId("footer").textContent = `Made by ewabeam ${report.version}. Drawn with Plotly.`;
    byId("chooser").hidden = report.total === 1;
    byId("filter").oninput = () => this.showList();
    byId("panels").append(...report.decays.map((decay, place) => this.panel(decay, place)));
    this.showSurprises();
    this.showRejects();
    byId("waiting").hidden = true;
    byId("report").hidden = false;
    await this.show(report.series[0]);
    byId("main-chart").on("plotly_relayout", () => this.showPanels());
  }

  async show(series, range) {
    this.series = series;
    const missing = series.missing ? `, ${whole(series.missing)} missing` : "";
    byId("name").textContent = series.title;
    byId("facts").textContent = counted(series.count, "reading") + missing;
    byId("main-note").textContent =
      "Drag to zoom, double-click to go back, click the legend to hide a line." +
      (series.stride === 1
        ? ""
        : ` Each step of the band holds ${whole(series.stride)} readings, and the averages are` +
          " shown as they stood at its end." +
          (this.report.total > 1 && this.report.keyName ? " --only KEY draws one key more finely." : ""));
    this.showList();
    await drawMain(byId("main-chart"), this.report, series, range);
    await Promise.all([this.showPanels(), this.showWeights(), drawStart(byId("start-chart"), this.report, series)]);
  }

  showList() {
    const { total, series } = this.report;
    const wanted = byId("filter").value.trim().toLowerCase();
    const found = this.listed.filter((one) => one.name.toLowerCase().includes(wanted));
    const buttons = found.slice(0, LISTED_SERIES).map((one) => {
      const ariaPressed = String(one === this.series);
      const spans = [one.name, timesUsual(one.ratios[0])].map((text) => make("span", {}, text));
      return make("button", { title: one.name, ariaPressed, onclick: () => this.show(one) }, ...spans);
    });
    const hadFocus = byId("list").contains(document.activeElement);
    byId("list").replaceChildren(...buttons);
    if (hadFocus) buttons[found.indexOf(this.series)]?.focus({ preventScroll: true });
    byId("list-note").textContent = [
      found.length ? "" : "No series has that name.",
      found.length > LISTED_SERIES ? `Type to find any of ${whole(found.length - LISTED_SERIES)} more.` : "",
      total > series.length ? `This file holds the ${whole(series.length)} most surprising; --only KEY draws any other.` : "",
    ].join(" ").trim();
  }

  panel(decay, place) {
    const panel = make("div", { className: "panel" },
      make("strong", {}, decay.memory[0].toUpperCase() + decay.memory.slice(1)),
      make("div", { className: "heading" }, make("code", {}, decay.flag), make("p", { className: "quiet" })),
      make("div", { className: "chart" }));
    panel.style.borderColor = color(`decay${place}`);
    return panel;
  }

  // The panels show single readings: those in view if the file has them all, else the first ones.
  showPanels() {
    const { series, report } = this;
    let [first, columns] = [0, series.head];
    if (!columns) {
      const [from, to] = byId("main-chart").layout.xaxis.range.map((place) => timeOf(place, report.axis));
      first = Math.max(Math.min(series.times.findLastIndex((time) => time < from) + 1, series.count - 2), 0);
      const end = Math.max(series.times.findLastIndex((time) => time <= to) + 1, first + 2);
      columns = series.cells.map((column) => column.slice(first, Math.min(end, first + PANEL_READINGS)));
    }
    byId("trade-range").textContent =
      `readings ${whole(first + 1)} to ${whole(first + columns[0].length)}` +
      (series.head ? "" : "; they follow the zoom above");
    const errors = series.misses.slice(1);
    const least = Math.min(...errors.map((error) => error ?? Infinity));
    byId("panels").querySelectorAll("p").forEach((label, place) => {
      const isLeast = errors[place] === least && new Set(errors).size > 1;
      const badge = isLeast ? [make("span", { className: "least" }, "least")] : [];
      label.replaceChildren(`error ${rounded(errors[place], 4)}`, ...badge);
    });
    return drawPanels([...byId("panels").querySelectorAll(".chart")], report, series, first + 1, columns);
  }

  showWeights() {
    const { series, report } = this;
    const spacing = (series.times.at(-1) - series.since) / (series.count - 1);
    const alphas = report.decays.map((decay) =>
      decay.halflife ? -Math.expm1((-Math.LN2 * spacing) / decay.halflife) : decay.alpha);
    const usable = counting(alphas.length, 0).filter((place) => alphas[place] > 1e-15);
    byId("weights").hidden = !usable.length;
    if (!usable.length) return null;
    if (!usable.includes(this.weighed)) this.weighed = usable[0];
    byId("weight-choices").replaceChildren(...usable.map((place) => {
      const onclick = () => {
        this.weighed = place;
        this.showWeights();
      };
      const ariaPressed = String(place === this.weighed);
      return make("button", { ariaPressed, onclick }, make("code", {}, report.decays[place].flag.slice(2)));
    }));
    const alpha = alphas[this.weighed];
    const size = Math.max(Math.round(1 / alpha), 1);
    byId("weights-note").textContent =
      (report.decays[this.weighed].halflife ? "At this series' mean pace, the" : "The") +
      ` last ${size === 1 ? "reading holds" : `${whole(size)} readings hold`}` +
      ` ${whole(100 * (1 - (1 - alpha) ** size))}% of the weight.` +
      " A moving window drops a reading all at once, and must store every one.";
    return drawWeights(byId("weights-chart"), alpha, this.weighed);
  }

  showSurprises() {
    const { axis, series, decays, judge } = this.report;
    const all = series.flatMap((one) => one.ratios.map((ratio, place) => [ratio, one, ...one.surprises[place]]));
    const rows = all.sort((a, b) => b[0] - a[0]).slice(0, LISTED_SURPRISES).map(([ratio, one, time, reading, before]) => {
      const onclick = (event) => {
        event.preventDefault();
        const span = (one.times.at(-1) - one.since) * Math.min(60 / one.times.length, 1);
        const range = [Math.max(time - span, one.since - span / 50), Math.min(time + span, one.times.at(-1) + span / 50)];
        this.show(one, span ? range : null);
        byId("overview").scrollIntoView({ behavior: "smooth", block: "nearest" });
      };
      const cells = [make("button", {}, one.name), String(placeOf(time, axis)), String(reading)];
      return tableRow([...cells, rounded(before, one.digits), timesUsual(ratio)], { className: "link", onclick });
    });
    const when = axis.dates ? `time ${axis.title}` : axis.title;
    fillTable(byId("surprises"), ["series", when, "value", "average before", "against its usual miss"], rows);
    byId("surprises-note").textContent = rows.length
      ? `Of all series, by ${decays[judge].flag}. Click one to see it.`
      : "No reading differs from the average before it.";
  }

  showRejects() {
    const { rejects, rejected, rejectsFile } = this.report;
    const rows = rejects.map(([where, reason, raw]) => tableRow([where, reason, make("code", {}, raw)]));
    fillTable(byId("rejects"), ["where", "why", "text"], rows);
    const part = rejected > rejects.length ? `The first ${rejects.length} of ${whole(rejected)}. ` : "";
    byId("rejects-note").textContent = rejected ? `${part}All are in ${rejectsFile}.` : "None: every row was read.";
  }
}

Promise.all([unpack("plotly").text(), unpack("data").json()]).then(async ([plotly, report]) => {
  document.head.append(make("script", { textContent: plotly }));
  await new Page(report).open();
  document.body.dataset.drawn = "true";
});
