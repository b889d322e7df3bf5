// Charts over time, on uPlot.

import { element } from "./dom.js";
import { clock, colourOf, FAINT, FONT, MUTED } from "./format.js";

const TICK_SECONDS = [
  0.01, 0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400, 604800, 1e7, 1e9, 1e11,
];
const AXIS = { stroke: MUTED, font: FONT, ticks: { show: false }, gap: 4, grid: { stroke: FAINT, width: 1 } };

export const line = (colour, more) => ({ stroke: colour, width: 1.75, points: { show: false }, ...more });
export const dots = (colour) => ({
  stroke: colour,
  paths: () => null,
  points: { show: true, size: 4, width: 0, fill: colour },
});
export const invisible = () => ({ width: 0, stroke: "transparent", points: { show: false } });

/** With room after the newest point. */
const spanOf = (times) =>
  times[0] < times.at(-1) ? [times[0], 1.02 * times.at(-1) - 0.02 * times[0]] : [times[0] - 1, times[0] + 1];

export class Chart {
  #plot;
  #observer;
  #span = [null, null];

  /** `y` adds to the vertical axis's options, and `range` is its scale's. The rest goes to uPlot. */
  constructor(parent, { height, series, y, range, timeAxis = true, ...more }) {
    const node = parent.appendChild(element("div", "chart"));
    const time = {
      ...AXIS,
      show: timeAxis,
      size: 22,
      space: 80,
      incrs: TICK_SECONDS,
      values: (_, ticks) => ticks.map(clock),
    };
    this.#plot = new uPlot(
      {
        width: node.clientWidth,
        height,
        padding: [8, 24, timeAxis ? 0 : 8, 0],
        legend: { show: false },
        cursor: { show: false },
        scales: { x: { time: false, range: () => this.#span }, y: range ? { range } : {} },
        series: [{}, ...series],
        axes: [time, { ...AXIS, size: 52, space: 20, ...y }],
        ...more,
      },
      [[], ...series.map(() => [])],
      node,
    );
    this.#observer = new ResizeObserver(
      () => node.clientWidth && this.#plot.setSize({ width: node.clientWidth, height }),
    );
    this.#observer.observe(node);
  }

  show(columns, times = columns[0]) {
    this.#span = times.length ? spanOf(times) : [null, null];
    this.#plot.setData(columns);
  }

  remove() {
    this.#observer.disconnect();
    this.#plot.root.parentNode.remove();
    this.#plot.destroy();
  }
}

/** Stacked: each label's area reaches up to the sum so far, and the later ones are drawn first. */
export class ChanceChart extends Chart {
  #count;

  constructor(parent, labels, options) {
    const paths = uPlot.paths.stepped({ align: 1 });
    const series = labels
      .map((_, index) => line(colourOf(index), { paths, width: 0, fill: paler(colourOf(index)) }))
      .reverse();
    super(parent, { series, range: [0, 1], y: { splits: [0, 0.5, 1], values: ["0%", "50%", "100%"] }, ...options });
    this.#count = labels.length;
  }

  /** Each step holds until the next, and the last to the edge. */
  show(history) {
    const times = history.map((step) => step.t);
    const steps = [...history, ...history.slice(-1).map((last) => ({ ...last, t: spanOf(times)[1] }))];
    const sums = [steps.map(() => 0)];
    for (let index = 0; index < this.#count; index++)
      sums.unshift(steps.map((step, row) => sums[0][row] + step.probs[index]));
    super.show([steps.map((step) => step.t), ...sums.slice(0, -1)], times);
  }
}

function paler(colour) {
  return `rgb(${colour
    .match(/\w\w/g)
    .map((part) => 0.75 * parseInt(part, 16) + 64)
    .join(" ")})`;
}
