// The decays compared: the best one, noise against lag, the start and the weights.

const PANEL_READINGS = 400;

const digitsOf = (series) => ({ hoverformat: `.${Math.max(series.digits, 6)}~g` });

class Decays {
  constructor(report) {
    this.report = report;
    this.weighed = report.judge;
    // Those two cards show the average of plain readings that all weigh alike.
    if (!report.isPlain) byId("weights").parentElement.style.display = "none";
    byId("start-flag").textContent = report.startDecay.flag;
    byId("panels").append(...report.decays.map(panelElement));
    byId("weight-choices").append(...report.decays.map(({ flag }, place) => {
      const onclick = () => {
        this.weighed = place;
        this.showWeights();
      };
      return make("button", { onclick }, decayName(flag));
    }));
  }

  show(series) {
    this.series = series;
    return this.report.isPlain && Promise.all([this.showStart(), this.showWeights()]);
  }

  showBest({ column }) {
    const { best, decays, total, columns } = this.report;
    byId("best").hidden = !Object.hasOwn(best, column);
    byId("best-flag").textContent = best[column];
    const scope = total > columns ? " over the keys of this report" : "";
    byId("best-note").textContent = `Of these ${decays.length} decays, it predicts ${column} best${scope}.`;
  }

  // The panels show single readings: those in view if the file has them all, else the first ones.
  showPanels(series, [from, to]) {
    let [first, columns] = [0, series.head];
    if (!columns) {
      first = clamped(cellAt(series, from), 0, series.count - 2);
      const end = clamped(series.times.findLastIndex((time) => time <= to) + 1, first + 2, first + PANEL_READINGS);
      columns = series.cells.slice(0, -1).map((column) => column.slice(first, end));
    }
    const [readings, ...averages] = columns;
    byId("trade-range").textContent =
      `readings ${whole(first + 1)} to ${whole(first + readings.length)}` +
      (series.head ? "" : "; they follow the zoom above");

    const { errors } = series;
    const least = Math.min(...errors.map((error) => error ?? Infinity));
    const x = counting(readings.length, first + 1);
    const y = { ...digitsOf(series), range: rangeOf(columns) };
    return Promise.all([...byId("panels").children].map((panel, place) => {
      const isLeast = errors[place] === least && new Set(errors).size > 1;
      const badge = isLeast ? [make("span", { className: "least" }, "least here")] : [];
      panel.querySelector("p").replaceChildren(`error ${rounded(errors[place], 4)}`, ...badge);
      const average = line("average", x, averages[place], `decay${place}`, { width: 1.8 });
      const traces = [dots(x, readings, 3), brokenAtNorth(series, average)];
      return draw(panel.querySelector(".chart"), traces, { x: { tickformat: ",d" }, y, showlegend: false });
    }));
  }

  showStart() {
    const { series, report } = this;
    const length = Math.max(Math.ceil(5 / report.startDecay.alpha), 10);
    const [corrected, raw] = series.start.map((average) => average.slice(0, length));
    const x = counting(raw.length, 1);
    const traces = [
      dots(x, (series.head ?? series.cells)[0].slice(0, x.length)),
      line("corrected", x, corrected, `decay${report.judge}`),
      line("raw", x, raw, "surprise", { dash: "5px,3px" }),
    ];
    return draw(byId("start-chart"), traces, { x: { title: "reading" }, y: digitsOf(series) });
  }

  showWeights() {
    const { series, report } = this;
    const spacing = (series.times.at(-1) - series.since) / (series.count - 1);
    const alphas = report.decays.map((decay) =>
      decay.halflife ? -Math.expm1((-Math.LN2 * spacing) / decay.halflife) : decay.alpha);
    const usable = alphas.map((alpha) => alpha > 1e-15);
    byId("weights").hidden = !usable.includes(true);
    if (!usable.includes(true)) return null;
    if (!usable[this.weighed]) this.weighed = usable.indexOf(true);
    const buttons = [...byId("weight-choices").children];
    buttons.forEach((button, place) => (button.hidden = !usable[place]));
    press(buttons, buttons[this.weighed]);

    const alpha = alphas[this.weighed];
    const size = Math.max(Math.round(1 / alpha), 1);
    byId("weights-note").textContent =
      (report.decays[this.weighed].halflife ? "At this series' mean pace, the" : "The") +
      ` last ${size === 1 ? "reading holds" : `${whole(size)} readings hold`}` +
      ` ${whole(100 * (1 - (1 - alpha) ** size))}% of the weight.` +
      " A moving window drops a reading all at once, and must store every one.";
    return drawWeights(alpha, size, `decay${this.weighed}`);
  }
}

function panelElement({ flag, memory }, place) {
  return make("div", { className: "panel", style: `border-color: var(--decay${place})` },
    make("strong", {}, memory[0].toUpperCase() + memory.slice(1)),
    make("div", { className: "heading" }, make("code", {}, flag), make("p", { className: "quiet" })),
    make("div", { className: "chart", role: "img", ariaLabel: `The readings and their average under ${flag}` }));
}

function drawWeights(alpha, size, shade) {
  const gap = Math.ceil(size / 25);
  const x = counting(Math.max(Math.ceil((4 * size) / gap), 10), 0).map((step) => step * gap);
  const traces = [
    { name: "this average", type: "bar", x, y: x.map((age) => alpha * (1 - alpha) ** age),
      marker: { color: color(shade), line: { width: 0 } } },
    line(`a moving window of ${whole(size)}`, x,
      x.map((age) => (age < size ? 1 / size : 0)), "ink", { shape: "hvh", width: 1.5 }),
  ];
  const y = { tickformat: ".2~p", hoverformat: ".3~p", rangemode: "tozero" };
  return draw(byId("weights-chart"), traces, { x: { title: "readings ago" }, y, bargap: 0.25 });
}
