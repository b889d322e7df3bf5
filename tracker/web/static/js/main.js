// Joins the connection to the views.

import { Connection } from "./connection.js";
import { Details } from "./details.js";
import { byId, setText } from "./dom.js";
import { count } from "./format.js";
import { Inputs } from "./inputs.js";
import { TargetList } from "./list.js";
import { MapView } from "./map.js";
import { Parameters } from "./parameters.js";
import { Pasts } from "./pasts.js";
import { Targets } from "./targets.js";
import { Timelines } from "./timelines.js";
import { showWorkers } from "./workers.js";

let selected = new URLSearchParams(location.hash.slice(1)).get("id");
let page = null;
const connection = new Connection({ wish, take, cutOff });

function wish() {
  return { selected, bounds: page?.stage.bounds() ?? null };
}

function select(id) {
  selected = id;
  history.replaceState(null, "", id === null ? location.pathname : `#${new URLSearchParams({ id })}`);
  connection.ask();
}

function build(scenery) {
  const [targets, pasts] = [new Targets(scenery), new Pasts()];
  const Stage = ["series", "chain"].includes(scenery.kind) ? Timelines : MapView;
  const stage = new Stage(scenery, { targets, pasts, select, moved: () => connection.ask() });
  const reveal = (id) => {
    select(id);
    stage.reveal(id);
  };
  document.title = `${scenery.name} · trackerd`;
  setText(byId("name"), scenery.name);
  return {
    scenery,
    targets,
    pasts,
    stage,
    list: new TargetList(scenery, targets, reveal),
    details: new Details(scenery, targets, pasts),
    parameters: new Parameters(scenery),
    inputs: new Inputs(scenery),
  };
}

function take(message) {
  if (!message.scenery) return show(message);
  page ??= build(message.scenery);
  // After a mere restart, the view and the trails stay.
  if (JSON.stringify(page.scenery) !== JSON.stringify(message.scenery)) location.reload();
}

function show(frame) {
  const { scene } = frame;
  showStatus(frame.trouble ? `The daemon ${frame.trouble}` : "Live", frame.trouble ? "trouble" : "live");
  page.inputs.show(frame);
  showWorkers(frame.workers);
  page.parameters.show(frame.parameters);
  if (scene) {
    page.targets.take(scene.targets);
    page.pasts.take(scene.pasts);
    page.stage.show(scene);
    page.list.show(scene.selected?.posterior.id);
    page.scene = scene;
    const notice = whatIsLeftOut(frame);
    setText(byId("notice"), notice);
    byId("notice").hidden = !notice;
  }
  page.details.show(selected, page.scene, frame.now);
}

function whatIsLeftOut({ total, scene }) {
  const shown = Math.min(scene.targets.id.length, scene.inView);
  const notes = [];
  if (!total) notes.push(page.scenery.scans ? "No track is confirmed yet." : "Waiting for the first observation.");
  if (shown < scene.inView && page.stage instanceof MapView) {
    notes.push(
      `Showing ${count(shown)} of the ${count(scene.inView)} targets in view. Zoom in, or find one by its id.`,
    );
  }
  if (scene.detected > scene.detections?.length) {
    notes.push(`Showing ${count(scene.detections.length)} of ${count(scene.detected)} detections.`);
  }
  return notes.join(" ");
}

function cutOff() {
  showStatus("Reconnecting", "cut-off");
}

function showStatus(text, state) {
  setText(byId("status"), text);
  byId("status").className = document.body.className = state;
}

byId("deselect").onclick = () => select(null);
addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
