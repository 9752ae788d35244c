// The page: it unpacks the report, and keeps its parts on the same series.

function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

function prepare(report) {
  report.rules?.alerts.forEach((alert, place) => (alert.place = place));
  for (const series of report.series) {
    series.title = report.keyName ? `${series.key} · ${series.column}` : series.column;
    series.name = report.keyName && report.columns === 1 ? series.key : series.title;
    series.surprises = series.surprises.map(([time, reading, before]) =>
      ({ series, time, reading, before, ratio: missOf(series, reading, before) / series.usualMiss }));
    series.events = (series.events ?? []).map(([kind, time, place, value]) =>
      ({ kind, time, alert: report.rules.alerts[place], value }));
  }
  return report;
}

class Page {
  constructor(report) {
    this.report = report;
    this.decays = new Decays(report);
    this.timeline = new Timeline(report, () => this.followTimeline());
    this.list = new SeriesList(report, (series) => this.chooseSeries(series));
    this.surprises = new SurpriseTable(report, (surprise) => this.chooseSurprise(surprise));
  }

  async open() {
    showHeader(this.report);
    showRejects(this.report);
    byId("waiting").hidden = true;
    byId("report").hidden = false;
    await this.show(this.report.rules ? byEvents(this.report.series)[0] : this.report.series[0]);
    this.surprises.fill(this.report.total === 1);

    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.repaint();
    document.onkeydown = ({ key, defaultPrevented }) => {
      if (key === "Escape" && !defaultPrevented && this.series.count) this.timeline.reset();
    };
    // Plotly would take a swipe for a zoom, and keep the page from scrolling.
    document.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  }

  chooseSeries(series) {
    this.show(series);
    this.surprises.fill(true);
  }

  chooseSurprise(surprise) {
    this.show(surprise.series, surprise);
    byId("plot").scrollIntoView({ block: "nearest" });
  }

  chooseEvent(event) {
    this.timeline.showEvent(event);
    byId("plot").scrollIntoView({ block: "nearest" });
  }

  show(series, marked) {
    this.series = series;
    const missing = series.missing ? `, ${whole(series.missing)} missing` : "";
    byId("name").replaceChildren(nameElement(series.title));
    byId("facts").textContent = counted(series.count, "reading") + missing;
    byId("band-note").textContent = series.stride > 1 ? bandNote(this.report, series) : "";
    byId("all-missing").hidden = series.count > 0;
    for (const element of document.querySelectorAll(".of-readings")) element.hidden = !series.count;
    this.list.show(series);
    this.surprises.show(series, marked);
    this.decays.showBest(series);
    showEvents(this.report, series, (event) => this.chooseEvent(event));
    return series.count && Promise.all([this.timeline.show(series, marked), this.decays.show(series)]);
  }

  followTimeline() {
    const { series, marked, range } = this.timeline;
    this.surprises.show(series, marked);
    return this.decays.showPanels(series, range);
  }

  repaint() {
    if (!this.series.count) return;
    this.timeline.draw();
    this.decays.show(this.series);
  }
}

const bandNote = (report, series) =>
  `Each step of the band holds ${whole(series.stride)} readings, and the averages are shown as they stood at its end.` +
  (report.total > 1 && report.keyName ? " --only KEY draws one key more finely." : "");

function showHeader({ title, rows, total, allMissing, rejected, rules, layout, version }) {
  const series = `${whole(total)} series${allMissing ? ` (${whole(allMissing)} all missing)` : ""}`;
  document.title = `${title} · ewabeam report`;
  byId("title").textContent = title;
  const events = rules ? ` · ${counted(rules.events, "event")}` : "";
  byId("totals").textContent = `${counted(rows, "row")} · ${series} · ${counted(rejected, "reject")}${events}`;
  byId("layout").textContent = layout;
  byId("footer").textContent = `Made by ewabeam ${version}. Drawn with Plotly.`;
}

function showRejects({ rejects, rejected, rejectsFile }) {
  const rows = rejects.map(([where, reason, raw]) => tableRow([where, reason, make("code", {}, raw)]));
  fillTable(byId("rejects"), ["where", "why", "text"], rows);
  const part = rejected > rejects.length ? `The first ${rejects.length} of ${whole(rejected)}. ` : "";
  byId("rejects-note").textContent = rejected ? `${part}All are in ${rejectsFile}.` : "None: every row was read.";
}

Promise.all([unpack("plotly").text(), unpack("data").json()]).then(async ([plotly, report]) => {
  document.head.append(make("script", { textContent: plotly }));
  await new Page(prepare(report)).open();
  document.body.dataset.drawn = "true";
});
