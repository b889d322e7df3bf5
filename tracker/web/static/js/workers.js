// A cluster's workers: what each holds, and how far it is behind.

import { byId, showFacts } from "./dom.js";
import { count } from "./format.js";

export function showWorkers(workers) {
  byId("cluster").hidden = !workers.length;
  showFacts(byId("workers"), workers.map(describe));
}

function describe({ name, own, targets, lags }) {
  const held = Object.keys(lags).join(", ") || "nothing";
  const lag = Object.values(lags).reduce((sum, each) => sum + each, 0);
  const text = `${count(targets)} targets, ${count(lag)} messages behind; holds ${held}`;
  return [own ? `${name} (this one)` : name, text];
}
