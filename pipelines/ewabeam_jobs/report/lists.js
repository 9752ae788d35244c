// The list of series and the table of surprises, from which the user chooses what to see.

const LISTED_SERIES = 200;
const MOST_BY_NAME = 30; // more series than this are listed by their events, or largest surprise
const LISTED_SURPRISES = 10;

const byEvents = (series) => series.toSorted((a, b) => b.eventCount - a.eventCount);

class SeriesList {
  constructor(report, choose) {
    Object.assign(this, { report, choose });
    const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
    const ranked = report.rules ? byEvents(report.series) : report.series;
    this.all = ranked.length > MOST_BY_NAME ? ranked : ranked.toSorted(byName);
    byId("list-measure").textContent = report.rules ? "events" : "top surprise";
    byId("chooser").hidden = report.total === 1;
    byId("key-name").textContent = report.keyName || "column";
    byId("filter").oninput = () => this.fill();
    byId("chooser").onkeydown = (event) => this.type(event);
    this.fill();
  }

  get wanted() {
    return byId("filter").value.trim().toLowerCase();
  }

  fill() {
    const { wanted, report: { total, series, rules } } = this;
    const isExact = (one) => one.name.toLowerCase() === wanted;
    const found = this.all.filter((one) => one.name.toLowerCase().includes(wanted));
    this.listed = found.sort((a, b) => isExact(b) - isExact(a)).slice(0, LISTED_SERIES);
    this.buttons = this.listed.map((one) => {
      const measure = rules ? whole(one.eventCount) : timesUsual(one.surprises[0]?.ratio);
      const top = one.count ? measure : "all missing";
      return make("button", { onclick: () => this.choose(one) }, nameElement(one.name), make("span", {}, top));
    });
    byId("list").replaceChildren(...this.buttons);
    byId("list-note").textContent = [
      found.length ? "" : "No series has that name.",
      found.length > LISTED_SERIES ? `Type to find any of ${whole(found.length - LISTED_SERIES)} more.` : "",
      total > series.length ? `This file holds the ${whole(series.length)} most ${rules ? "eventful" : "surprising"}; --only KEY draws any other.` : "",
    ].join(" ").trim();
    this.show(this.chosen);
  }

  // Tab stops at one series only, so that the charts are near.
  show(series) {
    this.chosen = series;
    const place = this.listed.indexOf(series);
    press(this.buttons, this.buttons[place]);
    this.buttons.forEach((button, other) => (button.tabIndex = other === Math.max(place, 0) ? 0 : -1));
  }

  type(event) {
    const place = this.buttons.indexOf(event.target);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) (place + step < 0 ? byId("filter") : this.buttons[place + step])?.focus();
    else if (event.key === "Enter" && place < 0) this.buttons[0]?.click();
    else if (event.key === "Escape" && this.wanted) {
      byId("filter").value = "";
      byId("filter").focus();
      this.fill();
    } else return;
    event.preventDefault();
  }
}

class SurpriseTable {
  constructor(report, choose) {
    Object.assign(this, { report, choose });
    const all = report.series.flatMap((series) => series.surprises);
    this.overall = all.sort((a, b) => b.ratio - a.ratio).slice(0, LISTED_SURPRISES);
    byId("scopes").hidden = report.total === 1;
    byId("own-surprises").onclick = () => this.fill(true);
    byId("all-surprises").onclick = () => this.fill(false);
  }

  show(series, marked) {
    Object.assign(this, { series, marked });
    this.rows?.forEach((row, place) => (row.ariaCurrent = String(this.listed[place] === marked)));
  }

  fill(isOwn) {
    const { axis, decays, judge } = this.report;
    press(byId("scopes").children, byId(isOwn ? "own-surprises" : "all-surprises"));
    this.listed = isOwn ? this.series.surprises : this.overall;
    this.rows = this.listed.map((surprise) => {
      const { series, time, reading, before, ratio } = surprise;
      const name = make("button", {}, nameElement(series.name));
      const cells = [name, timeText(time, axis), String(reading), rounded(before, series.digits), timesUsual(ratio)];
      return tableRow(cells, { className: "link", onclick: () => this.choose(surprise) });
    });
    const when = axis.dates ? `time ${axis.title}` : axis.title;
    fillTable(byId("surprises"), ["series", when, "value", "average before", "against its usual miss"], this.rows);
    const count = this.rows.length;
    byId("surprises-note").textContent = count
      ? `The ${count > 1 ? count : ""} largest of ${isOwn ? "this" : "all"} series, by ${decays[judge].flag}.` +
        (isOwn && this.series.surprisesCut ? " This file has no room for more; --only KEY lists them." : "") +
        " Choose one to see it in the chart."
      : "No reading differs from the average before it.";
    this.show(this.series, this.marked);
  }
}
