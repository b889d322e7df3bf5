// Numbers, times and colours as the page shows them.

const PALETTE = [
  "#2563eb",
  "#e8590c",
  "#0d9467",
  "#9333ea",
  "#db2777",
  "#0891b2",
  "#b88400",
  "#dc2626",
  "#5b8c0e",
  "#4f46e5",
];
const FIRST_DATE = 1e8;
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const [INK, MUTED, FAINT, LOST, REFUSED, ZONE] = [
  "#0f172a",
  "#5b6b82",
  "#e2e8f0",
  "#94a3b8",
  "#c2271d",
  "#0f766e",
];
export const FONT = "11px system-ui, sans-serif";

export const colourOf = (index) => PALETTE[index % PALETTE.length];
export const count = (value) => WHOLE.format(value);
export const percent = (share) => `${(100 * share).toFixed(share > 0.001 && share < 0.1 ? 1 : 0)}%`;
export const shortened = (text) => (text.length > 24 ? `${text.slice(0, 23)}…` : text);

/** To three digits, or in whole units if there are more. */
export function number(value) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-4)) return value.toExponential(1);
  return size >= 100 ? count(value) : size ? value.toPrecision(3) : "0";
}

/** To the second digit of the error. */
export function withError(value, error, fewestDigits = 0) {
  if (!(error > 1e-7 && error < 1e7 && Number.isFinite(value))) return number(value);
  const digits = Math.max(fewestDigits, 1 - Math.floor(Math.log10(error)));
  return `${value.toFixed(digits)} ± ${error.toFixed(digits)}`;
}

/** A small stamp counts seconds from some start, and is no date. */
export const isDate = (t) => t >= FIRST_DATE;

export function clock(t) {
  return isDate(t) ? new Date(1000 * t).toLocaleTimeString("en-GB") : `${+t.toFixed(2)} s`;
}

export function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${+(seconds / size).toFixed(seconds < 10 ? 1 : 0)} ${unit}`;
}
