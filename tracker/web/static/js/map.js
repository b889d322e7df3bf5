// The stage of a model with a position: Leaflet moves the view, and one canvas over it holds all that changes.

import { byId, element, legendKey } from "./dom.js";
import { colourOf, INK, ZONE } from "./format.js";
import { drawGrid } from "./grid.js";
import { paint } from "./painter.js";
import { crsOf, edgesOf, isBounded, Screen } from "./screen.js";
import { isPlace } from "./targets.js";

const REACH_PX = 18;
const SENSOR_MEMORY_MS = 10_000;
const MOST_SENSORS = 256;

const toBounds = ([[west, east], [south, north]]) => L.latLngBounds([south, west], [north, east]);

export class MapView {
  #setup;
  #page;
  #map;
  #canvas = element("canvas");
  #zones;
  #scene = {};
  #sensors = new Map();
  #legend = "";
  /** What the view keeps in sight until the user moves it: "all", or the "selected" target. */
  #following = "all";
  #fitted = false;
  #wanted = null;
  #scheduled = false;

  constructor(setup, page) {
    [this.#setup, this.#page] = [setup, page];
    const onEarth = setup.kind === "earth";
    const map = (this.#map = L.map("stage", {
      crs: crsOf(setup.kind),
      center: [0, 0],
      zoom: 1,
      minZoom: onEarth ? 0 : -20,
      maxZoom: onEarth ? 22 : 14,
      zoomSnap: setup.tiles ? 1 : 0,
      zoomAnimation: false,
      worldCopyJump: onEarth,
      preferCanvas: true,
      attributionControl: false,
    }));
    map.createPane("tracks").append(this.#canvas);
    map.getPane("tracks").style.zIndex = 450;
    this.#addBackground();
    this.#addControls();
    map.on("move resize", () => this.#redraw());
    map.on("resize", () => (this.#fitted = false));
    map.on("moveend", () => this.#following || page.moved());
    map.on("dragstart zoomstart keydown", () => (this.#following = null));
    map.on("click", ({ containerPoint }) => page.select(this.#nearest(containerPoint)));
    map.on(
      "mousemove",
      ({ containerPoint, originalEvent }) =>
        originalEvent.buttons || byId("stage").classList.toggle("pointing", this.#nearest(containerPoint) !== null),
    );
  }

  bounds() {
    return this.#following === "all" ? null : edgesOf(this.#map.getBounds().pad(0.1));
  }

  reveal(id) {
    this.#wanted = id;
  }

  show(scene) {
    this.#scene = scene;
    this.#noteSensors(scene.sensors ?? []);
    this.#showLegend();
    if (this.#following) this.#fit();
    const wanted = this.#page.targets.byId.get(this.#wanted)?.place;
    if (isPlace(wanted)) {
      this.#wanted = null;
      if (!this.#screen().holds(wanted)) {
        this.#following = null;
        this.#map.panTo([wanted[1], wanted[0]], { animate: false });
      }
    }
    this.#redraw();
  }

  #addBackground() {
    const { tiles, plan, zones } = this.#setup;
    if (tiles) {
      // Leaflet takes the credit as HTML. OpenStreetMap refuses a request that has no referrer.
      const attribution = element("span", "", tiles.credit).innerHTML;
      L.control.attribution({ prefix: false }).addTo(this.#map);
      L.tileLayer(tiles.url, {
        attribution,
        referrerPolicy: "origin",
        maxNativeZoom: 19,
        maxZoom: 22,
        opacity: 0.75,
      }).addTo(this.#map);
    }
    if (plan) L.imageOverlay("plan", toBounds(plan), { pane: "tilePane", zIndex: 2 }).addTo(this.#map);
    const style = { color: ZONE, weight: 1.25, opacity: 0.7, smoothFactor: 0.6, fillOpacity: 0.07, interactive: false };
    this.#zones = zones.map(({ name, geometry }) => ({
      name,
      bounds: L.geoJSON(geometry, style).addTo(this.#map).getBounds(),
    }));
  }

  #addControls() {
    const fit = Object.assign(element("a", "", "⤢"), {
      href: "#",
      role: "button",
      title: "Show all",
      ariaLabel: "Show all",
    });
    fit.onclick = (event) => {
      L.DomEvent.stop(event);
      this.#follow("all");
    };
    Object.assign(byId("follow"), { hidden: false, onclick: () => this.#follow("selected") });
    this.#map.zoomControl.getContainer().append(fit);
    if (this.#setup.kind === "earth") L.control.scale({ imperial: false, position: "bottomright" }).addTo(this.#map);
  }

  #follow(what) {
    [this.#following, this.#fitted] = [what, false];
    this.#fit();
    this.#page.moved();
  }

  /** A frame names only the sensors that were heard last. */
  #noteSensors(places) {
    const now = performance.now();
    for (const place of places) this.#sensors.set(String(place), { place, heard: now });
    for (const [key, { heard }] of this.#sensors) {
      const isOld = this.#setup.scans ? heard < now : heard < now - SENSOR_MEMORY_MS;
      if (isOld || this.#sensors.size > MOST_SENSORS) this.#sensors.delete(key);
    }
  }

  #showLegend() {
    const { labels, scans, zones, kind } = this.#setup;
    const { targets, selected } = this.#scene;
    const keys = [
      ...labels.map((label, index) => [label, colourOf(index)]),
      (scans || targets.fix?.some(isPlace)) && [scans ? "detection" : "raw fix", null, "fix"],
      ["trail", null, "trail"],
      kind !== "image" && ["95% region", null, "region"],
      targets.ahead && ["forecast", null, "forecast"],
      selected?.cloud && ["particle", this.#page.targets.byId.get(selected.posterior.id).colour, "fix"],
      this.#sensors.size && ["sensor", INK, "sensor"],
      zones.length && ["zone", ZONE, "region"],
    ].filter(Boolean);
    if (this.#legend === (this.#legend = String(keys))) return;
    byId("legend").hidden = false;
    byId("legend").replaceChildren(...keys.map((key) => legendKey(...key)));
  }

  /** The view changes only when something leaves it, or it has become far too wide, so that it is mostly still. */
  #fit() {
    const following = this.#following;
    const bounds = this.#extent();
    if (!bounds.isValid()) return;
    const [map, size] = [this.#map, this.#map.getSize()];
    const margin = Math.min(size.x, size.y) * 0.1;
    const tooWide = map.getBoundsZoom(bounds) > map.getZoom() + 2;
    if (this.#fitted && map.getBounds().pad(-0.04).contains(bounds) && !tooWide) return;
    map.fitBounds(bounds, { animate: false, padding: [margin, margin] });
    // That counted as the user's zoom.
    [this.#following, this.#fitted] = [following, true];
  }

  #extent() {
    const { walls, plan, kind } = this.#setup;
    const frame = [plan, walls].find(isBounded);
    const bounds = L.latLngBounds([]);
    const add = ([x, y], metres = 0) => {
      const reach = kind === "earth" ? metres / 111_000 : metres;
      // Across the antimeridian, the short way.
      if (kind === "earth" && bounds.isValid()) x -= 360 * Math.round((x - bounds.getCenter().lng) / 360);
      bounds.extend([y - reach, x - reach]).extend([y + reach, x + reach]);
    };
    if (this.#following === "selected") {
      const {
        place,
        spread,
        size = [0],
        ahead,
      } = this.#page.targets.byId.get(this.#scene.selected?.posterior.id) ?? {};
      for (const each of [place, ahead].filter(isPlace))
        add(each, Math.max(6 * Math.sqrt(spread[0] + spread[2]), ...size));
      return bounds;
    }
    if (frame) return toBounds(frame);
    for (const { place, spread } of this.#page.targets.byId.values()) {
      const deviation = Math.sqrt(spread[0] + spread[2]);
      if (isPlace(place) && deviation < 1e6) add(place, Math.max(3 * deviation, kind === "earth" ? 50 : 1));
    }
    for (const { place } of this.#sensors.values()) add(place, 1);
    for (const place of this.#scene.detections?.filter(isPlace) ?? []) add(place, 1);
    for (const zone of this.#zones) {
      for (const { lng, lat } of [zone.bounds.getSouthWest(), zone.bounds.getNorthEast()]) add([lng, lat]);
    }
    return bounds;
  }

  #screen() {
    return new Screen(this.#map, this.#setup.kind);
  }

  #nearest({ x, y }) {
    const screen = this.#screen();
    let [nearest, least] = [null, REACH_PX];
    for (const { id, place, size } of this.#page.targets.byId.values()) {
      const [across, down] = [Math.abs(screen.x(place[0]) - x), Math.abs(screen.y(place[1]) - y)];
      const inBox = size && 2 * across < size[0] * screen.scale && 2 * down < size[1] * screen.scale;
      const distance = Math.min(Math.hypot(across, down), inBox ? REACH_PX - 1 : Infinity);
      if (distance < least) [nearest, least] = [id, distance];
    }
    return nearest;
  }

  #redraw() {
    if (this.#scheduled) return;
    this.#scheduled = true;
    requestAnimationFrame(() => {
      this.#scheduled = false;
      this.#draw();
    });
  }

  #draw() {
    const [canvas, screen] = [this.#canvas, this.#screen()];
    const [width, height] = [screen.width, screen.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
      Object.assign(canvas.style, { width: `${screen.width}px`, height: `${screen.height}px` });
    }
    L.DomUtil.setPosition(canvas, this.#map.containerPointToLayerPoint([0, 0]));
    const context = canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, screen.width, screen.height);
    if (!this.#setup.tiles) drawGrid(context, screen, this.#map.getBounds(), this.#setup);
    paint(context, screen, {
      ...this.#scene,
      targets: this.#page.targets.byId,
      steps: this.#page.histories.byId.get(this.#scene.selected?.posterior.id) ?? [],
      sensors: [...this.#sensors.values()].map(({ place }) => place),
      zones: this.#zones,
    });
  }
}
