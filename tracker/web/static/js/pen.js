// Shapes at places in a model's coordinates.

import { FONT } from "./format.js";

/** The radius, in standard deviations, of the ellipse that holds 95% of a Gaussian on a plane. */
const DEVIATIONS_FOR_95 = Math.sqrt(-2 * Math.log(0.05));
const [SMALLEST_ELLIPSE_PX, LARGEST_FILLED_PX, LARGEST_ELLIPSE_PX] = [4, 150, 5000];
const FADING_STAGES = ["30", "60", "99", "d0"];

export class Pen {
  #context;
  #labels = [];

  constructor(context, screen) {
    [this.#context, this.screen] = [context, screen];
    Object.assign(context, { lineJoin: "round", font: `600 ${FONT}`, textBaseline: "middle", textAlign: "left" });
  }

  /** Squares, which cost a fraction of what discs do. */
  points(places, colour, side) {
    const [context, screen] = [this.#context, this.screen];
    context.fillStyle = colour;
    for (const place of places)
      context.fillRect(screen.x(place[0]) - side / 2, screen.y(place[1]) - side / 2, side, side);
  }

  path(places, style) {
    this.#context.beginPath();
    for (const place of places) this.#context.lineTo(this.screen.x(place[0], places[0][0]), this.screen.y(place[1]));
    this.#finish(style);
  }

  /** Fades towards its start. */
  trail(places, colour, width) {
    const each = (places.length - 1) / FADING_STAGES.length;
    FADING_STAGES.forEach((alpha, stage) => {
      const part = places.slice(Math.floor(stage * each), Math.floor((stage + 1) * each) + 1);
      if (part.length > 1) this.path(part, { stroke: colour + alpha, width });
    });
  }

  ellipse(place, [xx, xy, yy], style) {
    const [middle, half] = [(xx + yy) / 2, Math.hypot((xx - yy) / 2, xy)];
    const scale = DEVIATIONS_FOR_95 * this.screen.pixelsForMetre(place[1]);
    const [major, minor] = [middle + half, middle - half].map((variance) => scale * Math.sqrt(Math.max(variance, 0)));
    if (!(major > SMALLEST_ELLIPSE_PX && major < LARGEST_ELLIPSE_PX)) return;
    // Many wide regions, filled, would hide the map.
    if (major > LARGEST_FILLED_PX) style = { ...style, fill: null };
    this.#context.ellipse(
      ...this.#begin(place),
      major,
      minor,
      (this.screen.down * Math.atan2(2 * xy, xx - yy)) / 2,
      0,
      2 * Math.PI,
    );
    this.#finish(style);
  }

  disc(place, radius, style) {
    this.#context.arc(...this.#begin(place), radius, 0, 2 * Math.PI);
    this.#finish(style);
  }

  arrow(place, heading, length, style) {
    this.#polygon(
      place,
      this.screen.down * heading,
      length,
      [
        [1.1, 0],
        [-0.8, 0.75],
        [-0.35, 0],
        [-0.8, -0.75],
      ],
      style,
    );
  }

  diamond(place, colour) {
    this.#polygon(
      place,
      0,
      6,
      [
        [1, 0],
        [0, 1],
        [-1, 0],
        [0, -1],
      ],
      { fill: colour, stroke: "#fff", width: 1 },
    );
  }

  box(centre, size, style) {
    const [[x, y], [width, height]] = [this.#begin(centre), size.map((side) => side * this.screen.scale)];
    this.#context.rect(x - width / 2, y - height / 2, width, height);
    this.#finish(style);
  }

  /** Left out if it would cover an earlier one. */
  label(text, place, { colour, right = 0, up = 0, centred = false }) {
    const [context, [x, y]] = [this.#context, this.#begin(place)];
    const { width } = context.measureText(text);
    const [left, middle] = [
      x + (centred ? -width / 2 : x + right + width > this.screen.width ? -right - width : right),
      y - up,
    ];
    if (
      this.#labels.some(
        (other) => left < other.right && left + width > other.left && Math.abs(middle - other.middle) < 13,
      )
    )
      return;
    this.#labels.push({ left, right: left + width, middle });
    Object.assign(context, { strokeStyle: "#ffffffd9", lineWidth: 3, fillStyle: colour });
    context.strokeText(text, left, middle);
    context.fillText(text, left, middle);
  }

  #polygon(place, angle, length, corners, style) {
    const [[x, y], cosine, sine] = [this.#begin(place), length * Math.cos(angle), length * Math.sin(angle)];
    for (const [along, across] of corners)
      this.#context.lineTo(x + along * cosine - across * sine, y + along * sine + across * cosine);
    this.#context.closePath();
    this.#finish(style);
  }

  #begin(place) {
    this.#context.beginPath();
    return [this.screen.x(place[0]), this.screen.y(place[1])];
  }

  #finish({ stroke, fill, width, dash = [] }) {
    const context = this.#context;
    if (fill) {
      context.fillStyle = fill;
      context.fill();
    }
    context.strokeStyle = stroke;
    context.lineWidth = width;
    context.setLineDash(dash);
    context.stroke();
    if (dash.length) context.setLineDash([]);
  }
}
