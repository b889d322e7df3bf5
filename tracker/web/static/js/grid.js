// What lies under the targets where there are no tiles: lines at round coordinates, and the walls.

import { FONT, MUTED } from "./format.js";
import { edgesOf, isBounded } from "./screen.js";

const LEAST_SPACING_PX = 80;

export function drawGrid(context, screen, bounds, { kind, walls, plan }) {
  const [west, south, east, north] = edgesOf(bounds);
  const columns = ticks(west, east, screen.width).map(([x, digits]) => [
    screen.x(x),
    label(kind, wrapped(kind, x), digits, "EW"),
  ]);
  const rows = ticks(south, north, screen.height).map(([y, digits]) => [screen.y(y), label(kind, y, digits, "NS")]);
  Object.assign(context, {
    fillStyle: MUTED + (plan ? "0d" : "1f"),
    font: FONT,
    textBaseline: "bottom",
    textAlign: "left",
  });
  for (const [x] of columns) context.fillRect(Math.round(x), 0, 1, screen.height);
  for (const [y] of rows) context.fillRect(0, Math.round(y), screen.width, 1);
  context.fillStyle = MUTED;
  for (const [x, text] of columns.filter(([x]) => x < screen.width - 60))
    context.fillText(text, x + 4, screen.height - 4);
  context.textAlign = "right";
  for (const [y, text] of rows.filter(([y]) => y > 16 && y < screen.height - 50))
    context.fillText(text, screen.width - 5, y - 2);
  if (isBounded(walls) && !plan) {
    const [[left, right], [top, bottom]] = [walls[0].map((x) => screen.x(x)), walls[1].map((y) => screen.y(y))];
    Object.assign(context, { strokeStyle: MUTED, lineWidth: 1.5 });
    context.strokeRect(left, top, right - left, bottom - top);
  }
}

/** Multiples of 1, 2 or 5 times a power of ten, each with the decimals that it needs. */
function ticks(low, high, pixels) {
  const least = ((high - low) * LEAST_SPACING_PX) / pixels;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  const [first, digits] = [Math.ceil(low / step), Math.max(0, -Math.floor(Math.log10(step) + 1e-9))];
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => [(first + index) * step, digits]);
}

const wrapped = (kind, x) => (kind === "earth" ? L.Util.wrapNum(x, [-180, 180], true) : x);

function label(kind, value, digits, sides) {
  if (kind === "earth") return `${Math.abs(value).toFixed(digits)}°${value ? sides[+(value < 0)] : ""}`;
  return `${value.toLocaleString("en", { maximumFractionDigits: digits })} ${kind === "image" ? "px" : "m"}`;
}
