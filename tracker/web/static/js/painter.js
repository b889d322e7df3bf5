// Draws a scene. The more targets are in view, the less is drawn of each, but the selected one is always whole.

import { INK, MUTED, REFUSED, shortened, ZONE } from "./format.js";
import { Pen } from "./pen.js";
import { isPlace } from "./targets.js";

const MOST_NAMED = 40;
const MOST_DETAILED = 300;
const MOST_SHAPED = 1000;
const MARGIN_PX = 60;

export function paint(context, screen, { targets, selected, steps, detections = [], sensors, zones }) {
  const pen = new Pen(context, screen);
  const inView = [...targets.values()].filter(({ place }) => isPlace(place) && screen.holds(place, MARGIN_PX));
  const chosen = targets.get(selected?.posterior.id);
  const others = inView.filter((target) => target !== chosen);
  drawDetections(pen, detections.filter(isPlace));
  if (inView.length <= MOST_DETAILED)
    others.forEach((target) => drawSurroundings(pen, target, inView.length <= MOST_NAMED));
  if (chosen) drawSelected(pen, chosen, selected, steps);
  for (const place of sensors) pen.diamond(place, INK);
  if (inView.length <= MOST_SHAPED) {
    for (const target of others) drawMarker(pen, target, inView.length <= MOST_DETAILED ? 1 : 0.7);
  } else {
    for (const colour of new Set(others.map((target) => target.colour))) {
      pen.points(
        others.filter((target) => target.colour === colour).map(({ place }) => place),
        colour,
        3,
      );
    }
  }
  if (chosen) drawMarker(pen, chosen, 1.35);
  for (const target of [chosen, ...(inView.length <= MOST_NAMED ? others : [])].filter(Boolean)) drawName(pen, target);
  drawZoneNames(pen, screen, zones);
}

function drawDetections(pen, detections) {
  if (detections[0]?.length !== 4) return pen.points(detections, MUTED, 3.5);
  for (const box of detections) pen.box(box, box.slice(2), { stroke: MUTED, width: 1, dash: [3, 3] });
}

function drawSurroundings(pen, { place, spread, size, ahead, trail, fixes, colour, status }, withFixes) {
  if (size && isPlace(fixes.at(-1))) drawDetections(pen, fixes.slice(-1));
  else pen.points(withFixes ? fixes : fixes.slice(-1), `${colour}73`, 2.5);
  pen.trail(trail, colour, 1.75);
  if (!size) pen.ellipse(place, spread, { stroke: `${colour}99`, fill: `${colour}1c`, width: 1 });
  if (isPlace(ahead) && status !== "lost")
    pen.path([place, ahead], { stroke: `${colour}cc`, width: 1.25, dash: [4, 4] });
}

function drawSelected(pen, target, { posterior, cloud }, steps) {
  const { colour, place } = target;
  const placeOf = (mean) => (pen.screen.onEarth ? [mean[1], mean[0]] : mean);
  const forecasts = (posterior.predictions ?? []).map(({ mean, cov }) => ({
    place: placeOf(Object.values(mean)),
    spread: [cov[0][0], cov[0][1], cov[1][1]],
  }));
  for (const forecast of forecasts) {
    pen.ellipse(forecast.place, forecast.spread, {
      stroke: `${colour}99`,
      fill: `${colour}0f`,
      width: 1,
      dash: [4, 4],
    });
    pen.points([forecast.place], colour, 4);
  }
  pen.path([place, ...forecasts.map((each) => each.place)], { stroke: colour, width: 1.75, dash: [4, 4] });
  if (cloud) pen.points(cloud, `${colour}80`, 2.5);
  pen.points(
    steps.filter(({ refused, fix }) => refused && isPlace(fix)).map(({ fix }) => fix),
    REFUSED,
    5,
  );
  // The rings reach back to before the page was opened.
  const [trail, fixes] = [
    steps.map(({ mean }) => placeOf(mean)),
    steps
      .map(({ fix }) => fix)
      .filter(isPlace)
      .slice(-100),
  ];
  const longer = (a, b) => (a.length > b.length ? a : b);
  drawSurroundings(
    pen,
    { ...target, ahead: null, trail: longer(trail, target.trail), fixes: longer(fixes, target.fixes) },
    true,
  );
}

function drawMarker(pen, { place, size, heading, colour, status }, scale) {
  const hollow = status !== "tracking";
  if (size)
    return pen.box(place, size, {
      stroke: colour,
      fill: `${colour}14`,
      width: 2 * scale ** 2,
      dash: hollow ? [6, 4] : [],
    });
  const style = hollow ? { stroke: colour, fill: "#fff", width: 1.5 } : { stroke: "#fff", fill: colour, width: 1.25 };
  if (Number.isFinite(heading) && status !== "lost") pen.arrow(place, heading, 8 * scale, style);
  else pen.disc(place, 4.5 * scale, style);
}

function drawName(pen, { id, place, size }) {
  if (size)
    pen.label(shortened(id), [place[0] - size[0] / 2, place[1] - size[1] / 2], { colour: INK, right: 0, up: 9 });
  else pen.label(shortened(id), place, { colour: INK, right: 11, up: 10 });
}

function drawZoneNames(pen, screen, zones) {
  for (const { name, bounds } of zones) {
    const { lng, lat } = bounds.getCenter();
    const width = screen.x(bounds.getEast(), lng) - screen.x(bounds.getWest(), lng);
    if (width > 40 && screen.holds([lng, lat])) pen.label(shortened(name), [lng, lat], { colour: ZONE, centred: true });
  }
}
