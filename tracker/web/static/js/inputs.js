// Rates and refusals, from the daemon's running counts.

import { Chart, line } from "./chart.js";
import { byId, element, fill, setText, showFacts } from "./dom.js";
import { colourOf, count, number, REFUSED } from "./format.js";

const ABSORBED = ["started", "applied", "restarted", "replayed"];
const AVERAGED_SECONDS = 5;
const CHARTED_POINTS = 120;

const isAbsorbed = (outcome) => ABSORBED.includes(outcome);
const isRefused = (outcome) => !isAbsorbed(outcome) && outcome !== "ignored";
const rateText = (rate) => (rate < 10 && rate > 0 ? rate.toFixed(1) : rate < 100 ? count(rate) : number(rate));

export class Inputs {
  #samples = [];
  #points = [];
  #noun;
  #chart = new Chart(byId("rates"), {
    height: 86,
    y: { size: 44, space: 16, values: (_, ticks) => ticks.map((tick) => (tick < 1000 ? tick : `${tick / 1000}k`)) },
    range: (_, low, high) => [0, 1.2 * (high || 1)],
    series: [line(colourOf(0), { fill: `${colourOf(0)}1a` }), line(REFUSED)],
  });

  constructor(setup) {
    this.#noun = setup.scans ? "scans" : "observations";
  }

  show({ now, counts, events, total, lost }) {
    const last = this.#samples.at(-1);
    // A daemon with a new state directory counts from zero.
    if (last && (now < last.now || Object.keys(last.counts).some((key) => !(counts[key] >= last.counts[key])))) {
      [this.#samples, this.#points] = [[], []];
    }
    this.#samples.push({ now, counts, events });
    while (this.#samples[1]?.now < now - AVERAGED_SECONDS) this.#samples.shift();
    const [first] = this.#samples;
    const rate = (after, before = 0) => (after - before) / (now - first.now);
    const outcomes = Object.keys(counts).map((name) => ({ name, rate: rate(counts[name], first.counts[name]) }));
    const [absorbed, refused] = [isAbsorbed, isRefused].map((belongs) =>
      outcomes.filter(({ name }) => belongs(name)).reduce((sum, each) => sum + each.rate, 0),
    );
    showFacts(byId("figures"), [
      [lost ? `targets, ${count(lost)} lost` : "targets", count(total)],
      [`${this.#noun}/s`, rateText(absorbed)],
      ["refused/s", rateText(refused)],
      ["events/s", rateText(rate(events, first.events))],
    ]);
    const blank = () =>
      element("div", "", element("span", "name"), element("span", "figure"), element("span", "figure"));
    fill(byId("outcomes"), outcomes, blank, (row, { name, rate }) => {
      row.className = isRefused(name) ? "row refused" : "row";
      [name.replace("_", " "), rateText(rate), count(counts[name])].forEach((text, cell) =>
        setText(row.children[cell], text),
      );
    });
    if (now >= (this.#points.at(-1) ?? [first.now])[0] + 1) {
      this.#points = [...this.#points, [now, absorbed, refused]].slice(-CHARTED_POINTS);
      this.#chart.show([0, 1, 2].map((column) => this.#points.map((point) => point[column])));
    }
  }
}
