// The selected target's posterior, as it is published.

import { ChanceChart } from "./chart.js";
import { byId, element, fill, setText, showFacts, tinted } from "./dom.js";
import { clock, colourOf, count, duration, isDate, number, percent, withError, ZONE } from "./format.js";

const MOST_CHANCES = 8;
const EARTH_UNITS = { alt: " m", speed: " m/s", climb: " m/s", course: "°" };

export class Details {
  #setup;
  #targets;
  #histories;
  #modes;

  constructor(setup, targets, histories) {
    [this.#setup, this.#targets, this.#histories] = [setup, targets, histories];
  }

  show(id, scene, now) {
    byId("details").hidden = id === null;
    if (id === null) return;
    const posterior = scene?.selected?.posterior;
    // A frame that was on its way still tells of the target before.
    if (posterior && posterior.id !== id) return;
    setText(byId("selected"), id);
    tinted(byId("details"), this.#targets.byId.get(id)?.colour);
    showFacts(byId("facts"), posterior ? this.#facts(posterior, now) : [["status", "not tracked"]]);
    const blank = () => element("div", "row", element("span", "name"), element("i", "bar"), element("span", "figure"));
    fill(byId("chances"), posterior ? this.#chances(posterior) : [], blank, (row, [name, chance, colour]) => {
      tinted(row, colour).style.setProperty("--share", `${100 * chance}%`);
      setText(row.firstChild, name);
      setText(row.lastChild, percent(chance));
    });
    if (this.#setup.labels.length && this.#targets.byId.get(id)?.place) {
      this.#modes ??= new ChanceChart(byId("modes"), this.#setup.labels, { height: 84 });
    }
    this.#modes?.show(this.#histories.byId.get(id) ?? []);
  }

  #facts(posterior, now) {
    const { t, r95, state, inside, existence, ess, predictions = [] } = posterior;
    const unit = { image: " px", series: "" }[this.#setup.kind] ?? " m";
    const age = isDate(t) && now - t >= 2 ? `, ${duration(now - t)} ago` : "";
    const radii = predictions.filter((each) => "r95" in each).slice(-2);
    return [
      ["status", posterior.status + (posterior.stale ? ", stale" : "")],
      ["time", clock(t) + age],
      ...this.#components(posterior),
      r95 !== undefined && ["95% within", number(r95) + unit],
      ...radii.map((each) => [`95% in ${duration(each.dt)}`, number(each.r95) + unit]),
      ["observations", count(posterior.n)],
      state && ["steady state", state],
      inside && ["inside", inside.join(", ") || "no zone"],
      existence !== undefined && ["existence", percent(existence)],
      ess !== undefined && ["effective particles", count(ess)],
    ].filter(Boolean);
  }

  #components({ mean = {}, cov }) {
    const { kind, states } = this.#setup;
    if (kind !== "earth")
      return states.map((name, index) => [name, withError(mean[name], Math.sqrt(cov[index][index]))]);
    const measures = Object.entries(EARTH_UNITS).filter(([name]) => name in mean);
    return [
      ...["lat", "lon"].map((name) => [name, `${mean[name].toFixed(6)}°`]),
      ...measures.map(([name, unit]) => [name, mean[name].toFixed(1) + unit]),
    ];
  }

  #chances({ probs = {}, zones = {}, predictions = [] }) {
    const likeliest = (rows) => rows.toSorted((a, b) => b[1] - a[1]).slice(0, MOST_CHANCES);
    const inZones = (chances = {}, when = "") =>
      likeliest(Object.entries(chances).filter(([, chance]) => chance >= 0.001)).map(([name, chance]) => [
        name + when,
        chance,
        ZONE,
      ]);
    const labels = this.#setup.labels.map((name, index) => [name, probs[name], colourOf(index)]);
    const [kept, last] = [likeliest(labels), predictions.at(-1)];
    return [
      ...labels.filter((row) => kept.includes(row)),
      ...inZones(zones),
      ...(last ? inZones(last.zones, ` in ${duration(last.dt)}`) : []),
    ];
  }
}
