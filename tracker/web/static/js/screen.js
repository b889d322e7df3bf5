// From a model's coordinates to pixels. Leaflet does the same, but makes several objects for each point.

const EQUATOR_METRES = 40_075_017;
const RADIANS = Math.PI / 180;
const LAST_LATITUDE = L.Projection.SphericalMercator.MAX_LATITUDE;

export function crsOf(kind) {
  if (kind === "earth") return L.CRS.EPSG3857;
  return kind === "image" ? { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) } : L.CRS.Simple;
}

export const edgesOf = (bounds) => [bounds.getWest(), bounds.getSouth(), bounds.getEast(), bounds.getNorth()];

/** Of the ranges of x and y, in which a missing end is null. */
export const isBounded = (ranges) => ranges?.flat().every(Number.isFinite);

export class Screen {
  #left;
  #top;
  #middle;

  constructor(map, kind) {
    const corner = map.getPixelBounds().min;
    [this.#left, this.#top, this.#middle] = [corner.x, corner.y, map.getCenter().lng];
    ({ x: this.width, y: this.height } = map.getSize());
    this.onEarth = kind === "earth";
    /** Pixels for each unit, or round the Earth. */
    this.scale = map.options.crs.scale(map.getZoom());
    /** The sign of y on the screen: only in an image does it run down. */
    this.down = kind === "image" ? 1 : -1;
  }

  /** On the Earth, of the copy that is nearest to the longitude `near`. */
  x(x, near = this.#middle) {
    if (!this.onEarth) return x * this.scale - this.#left;
    const turns = Math.round((x - near) / 360) + Math.round((near - this.#middle) / 360);
    return (x / 360 - turns + 0.5) * this.scale - this.#left;
  }

  y(y) {
    if (!this.onEarth) return this.down * y * this.scale - this.#top;
    const latitude = Math.max(-LAST_LATITUDE, Math.min(y, LAST_LATITUDE));
    return (0.5 - Math.atanh(Math.sin(latitude * RADIANS)) / (2 * Math.PI)) * this.scale - this.#top;
  }

  pixelsForMetre(y) {
    return this.onEarth
      ? this.scale / (EQUATOR_METRES * Math.cos(Math.min(Math.abs(y), LAST_LATITUDE) * RADIANS))
      : this.scale;
  }

  holds(place, margin = 0) {
    const [x, y] = [this.x(place[0]), this.y(place[1])];
    return x > -margin && x < this.width + margin && y > -margin && y < this.height + margin;
  }
}
