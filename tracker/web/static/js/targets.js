// The targets of the newest frame, with what the page remembers of each.

import { colourOf, LOST } from "./format.js";

const STATUSES = ["tracking", "coasting", "lost"];
const LONGEST_TRAIL = 200;
const POINTS_IN_ALL_TRAILS = 20_000;
const MOST_FIXES = 40;

export class Targets {
  byId = new Map();
  /** Counts arrivals and departures. */
  changes = 0;
  #frames = 0;
  #arrivals = 0;
  #labelled;

  constructor(setup) {
    this.#labelled = setup.labels.length > 0;
  }

  take(columns) {
    const [frame, keys] = [++this.#frames, Object.keys(columns)];
    const length = Math.min(Math.ceil(POINTS_IN_ALL_TRAILS / columns.id.length), LONGEST_TRAIL);
    columns.id.forEach((id, row) => {
      const target = this.byId.get(id) ?? this.#add(id);
      const isNew = columns.t[row] !== target.t;
      if (columns.t[row] < target.t) target.trail.length = target.fixes.length = 0;
      for (const key of keys) target[key] = columns[key][row];
      target.frame = frame;
      target.status = STATUSES[target.status];
      target.colour = target.status === "lost" ? LOST : colourOf(this.#labelled ? target.label : target.arrival);
      if (isNew) remember(target.trail, target.place, length);
      if (isNew) remember(target.fixes, target.fix, Math.min(length, MOST_FIXES));
    });
    for (const [id, target] of this.byId) {
      if (target.frame !== frame) this.changes += this.byId.delete(id);
    }
  }

  #add(id) {
    this.changes++;
    return this.byId.set(id, { arrival: this.#arrivals++, trail: [], fixes: [] }).get(id);
  }
}

export const isPlace = (place) => Boolean(place) && place[0] !== null && place[1] !== null;

function remember(places, place, most) {
  if (isPlace(place)) places.push(place);
  if (places.length > most) places.splice(0, places.length - most);
}
