// Learned parameters: the newest value of each, and a chart of its versions with bars of two standard errors.

import { Chart, line } from "./chart.js";
import { byId, element, setText } from "./dom.js";
import { colourOf, withError } from "./format.js";

const OPEN_AT_FIRST = 2;
const MOST_VERSIONS = 200;
const COLOUR = colourOf(0);

export class Parameters {
  #rows = new Map();
  #newest = -Infinity;
  #learns;
  #opened = 0;

  constructor(setup) {
    this.#learns = setup.learns;
  }

  /** After a reconnection the daemon sends again what it has. */
  show(versions) {
    const fresh = versions.filter(({ t }) => t > this.#newest);
    if (!this.#learns || !fresh.length) return;
    byId("learning").hidden = false;
    for (const { t, version, entries } of fresh) {
      for (const [key, value, error] of entries) {
        if (!this.#rows.has(key)) this.#rows.set(key, new Row(key));
        const row = this.#rows.get(key);
        row.add({ t, value, error });
        // Those that are fixed, or not yet learned, stay below.
        if (error && !row.node.className)
          Object.assign(row.node, { className: "learned", open: this.#opened++ < OPEN_AT_FIRST });
      }
      this.#newest = t;
      setText(byId("version"), version ? `version ${version}` : "as configured");
    }
    for (const row of this.#rows.values()) row.draw();
  }
}

class Row {
  #points = [];
  #figure = element("span", "figure");
  #chart;

  constructor(key) {
    const summary = element("summary", "", element("span", "name", key), this.#figure);
    summary.title = key;
    this.node = byId("parameters").appendChild(element("details", "", summary));
    this.node.ontoggle = () => this.draw();
  }

  add(point) {
    this.#points = [...this.#points, point].slice(-MOST_VERSIONS);
  }

  draw() {
    const points = this.#points;
    setText(this.#figure, withError(points.at(-1).value, points.at(-1).error));
    if (!this.node.open) return;
    this.#chart ??= new Chart(this.node, {
      height: 86,
      y: { size: 44, space: 16 },
      series: [line(COLOUR, { width: 1.25, points: { show: true, size: 4, width: 0, fill: COLOUR } })],
      range: (_, low, high) => this.#range(low, high),
      hooks: { draw: [(plot) => this.#drawErrorBars(plot)] },
    });
    this.#chart.show([points.map(({ t }) => t), points.map(({ value }) => value)]);
  }

  /** An early bar may be long enough to flatten all else, so only the newest is sure to fit. */
  #range(low, high) {
    const { value, error } = this.#points.at(-1);
    return uPlot.rangeNum(
      Math.min(low ?? value, value - 2 * error),
      Math.max(high ?? value, value + 2 * error),
      0.15,
      true,
    );
  }

  #drawErrorBars(plot) {
    const { ctx, bbox } = plot;
    const cap = 2.5 * devicePixelRatio;
    const bars = new Path2D();
    for (const { t, value, error } of this.#points.filter(({ error }) => error)) {
      const x = plot.valToPos(t, "x", true);
      const [top, bottom] = [2, -2].map((errors) => plot.valToPos(value + errors * error, "y", true));
      bars.moveTo(x, Math.max(top, bbox.top));
      bars.lineTo(x, Math.min(bottom, bbox.top + bbox.height));
      for (const y of [top, bottom].filter((end) => end >= bbox.top && end <= bbox.top + bbox.height)) {
        bars.moveTo(x - cap, y);
        bars.lineTo(x + cap, y);
      }
    }
    ctx.save();
    Object.assign(ctx, { strokeStyle: `${COLOUR}99`, lineWidth: devicePixelRatio });
    ctx.stroke(bars);
    ctx.restore();
  }
}
