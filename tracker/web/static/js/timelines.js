// The stage of a model that has no map: a card of charts for each target that is followed.

import { ChanceChart, Chart, dots, invisible, line } from "./chart.js";
import { byId, element, legendKey } from "./dom.js";
import { colourOf, FONT, MUTED, REFUSED } from "./format.js";

const MOST_STATES = 3;
const MOST_KEYS = 12;
const DEVIATIONS_FOR_95 = 1.96;
const DIFFUSE_STD = 1e7;

export class Timelines {
  #cards = new Map();
  #setup;
  #page;
  #wanted = null;

  constructor(setup, page) {
    [this.#setup, this.#page] = [setup, page];
    byId("stage").className = "timelines";
  }

  bounds() {
    return null;
  }

  reveal(id) {
    this.#wanted = id;
  }

  show(scene) {
    const { histories, targets, select } = this.#page;
    const posterior = scene.selected?.posterior;
    for (const [id, card] of this.#cards) {
      if (!histories.byId.has(id) && this.#cards.delete(id)) card.remove();
    }
    for (const [id, steps] of histories.byId) {
      const colour = colourOf(targets.byId.get(id)?.arrival ?? 0);
      if (!this.#cards.has(id)) this.#cards.set(id, new Card(this.#setup, id, colour, select));
      this.#cards.get(id).show(steps, id === posterior?.id ? posterior : null);
    }
    if (this.#cards.has(this.#wanted)) {
      this.#cards.get(this.#wanted).node.scrollIntoView({ block: "nearest" });
      this.#wanted = null;
    }
  }
}

class Card {
  #charts = [];
  #keys = element("div", "keys");

  constructor({ states, labels, values }, id, colour, select) {
    const name = element("button", "name", id);
    this.node = byId("stage").appendChild(element("div", "card", element("div", "heading", name, this.#keys)));
    this.node.onclick = () => select(id);
    const charted = states.slice(0, MOST_STATES);
    const numbered = values.map((value, index) => ({ ...value, index }));
    const apart = numbered.filter(({ state }) => !(state in charted));
    charted.forEach((state, index) =>
      this.#addState(
        state,
        index,
        numbered.filter((each) => each.state === index),
        colour,
      ),
    );
    if (states.length) this.#keys.append(legendKey("estimate", colour, "trail"), legendKey("95%", colour, "region"));
    if (labels.length) this.#addChances(labels, !apart.length);
    for (const value of apart.filter(({ symbols }) => symbols.length)) this.#addReadings([value]);
    this.#addReadings(apart.filter(({ symbols }) => !symbols.length));
    if (apart.length < values.length) this.#keys.append(legendKey("reading", MUTED, "fix"));
  }

  show(steps, posterior) {
    this.node.classList.toggle("chosen", Boolean(posterior));
    const ahead = (posterior?.predictions ?? []).map(({ dt, mean = {}, cov = [], probs = {} }) => ({
      t: posterior.t + dt,
      mean: Object.values(mean),
      std: cov.map((row, index) => Math.sqrt(row[index])),
      probs: Object.values(probs),
      isForecast: true,
    }));
    for (const [chart, data] of this.#charts) chart.show(data(steps[0]?.mean ? [...steps, ...ahead] : steps));
  }

  remove() {
    for (const [chart] of this.#charts) chart.remove();
    this.node.remove();
  }

  #addState(name, index, values, colour) {
    const chart = new Chart(this.node, {
      height: index ? 110 : 150,
      y: { label: name, labelSize: 16, labelFont: FONT },
      series: [invisible(), invisible(), dots(MUTED), dots(REFUSED), line(colour), line(colour, { dash: [5, 4] })],
      bands: [{ series: [1, 2], fill: `${colour}26` }],
    });
    const at = (step, deviations) =>
      step.std[index] < DIFFUSE_STD ? step.mean[index] + deviations * step.std[index] : null;
    const reading = (step) => values.map((value) => step.values?.[value.index]).find(Number.isFinite) ?? null;
    this.#charts.push([
      chart,
      (steps) =>
        [
          (step) => step.t,
          (step) => at(step, DEVIATIONS_FOR_95),
          (step) => at(step, -DEVIATIONS_FOR_95),
          (step) => (step.refused ? null : reading(step)),
          (step) => (step.refused ? reading(step) : null),
          (step) => (step.isForecast ? null : at(step, 0)),
          (step, row) => (step.isForecast || steps[row + 1]?.isForecast ? at(step, 0) : null),
        ].map((column) => steps.map(column)),
    ]);
  }

  #addChances(labels, timeAxis) {
    this.#keys.append(...labels.slice(0, MOST_KEYS).map((label, index) => legendKey(label, colourOf(index))));
    this.#charts.push([new ChanceChart(this.node, labels, { height: 92, timeAxis }), (steps) => steps]);
  }

  #addReadings(values) {
    if (!values.length) return;
    const [{ symbols }] = values;
    const colours = values.map((_, index) => (values.length > 1 ? colourOf(index) : MUTED));
    const named = symbols.length
      ? { range: [-0.5, symbols.length - 0.5], y: { splits: [...symbols.keys()], values: symbols } }
      : {};
    const chart = new Chart(this.node, { height: 84, series: colours.map(dots), ...named });
    this.#keys.append(...values.slice(0, MOST_KEYS).map(({ name }, index) => legendKey(name, colours[index], "fix")));
    const column = (steps, { index }) => steps.map((step) => step.values?.[index] ?? null);
    this.#charts.push([
      chart,
      (steps) => [steps.map((step) => step.t), ...values.map((value) => column(steps, value))],
    ]);
  }
}
