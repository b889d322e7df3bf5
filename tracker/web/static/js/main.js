// Joins the connection to the views.

import { Connection } from "./connection.js";
import { Details } from "./details.js";
import { byId, setText } from "./dom.js";
import { count } from "./format.js";
import { Histories } from "./histories.js";
import { Inputs } from "./inputs.js";
import { TargetList } from "./list.js";
import { MapView } from "./map.js";
import { Parameters } from "./parameters.js";
import { Targets } from "./targets.js";
import { Timelines } from "./timelines.js";
import { showWorkers } from "./workers.js";

let selected = new URLSearchParams(location.hash.slice(1)).get("id");
let page = null;
const connection = new Connection({ view, take, cutOff });

function view() {
  return { selected, bounds: page?.stage.bounds() ?? null };
}

function select(id) {
  selected = id;
  history.replaceState(null, "", id === null ? location.pathname : `#${new URLSearchParams({ id })}`);
  connection.ask();
}

function build(setup) {
  const [targets, histories] = [new Targets(setup), new Histories()];
  const Stage = ["series", "chain"].includes(setup.kind) ? Timelines : MapView;
  const stage = new Stage(setup, { targets, histories, select, moved: () => connection.ask() });
  const reveal = (id) => {
    select(id);
    stage.reveal(id);
  };
  document.title = `${setup.name} · trackerd`;
  setText(byId("name"), setup.name);
  return {
    setup,
    targets,
    histories,
    stage,
    list: new TargetList(setup, targets, reveal),
    details: new Details(setup, targets, histories),
    parameters: new Parameters(setup),
    inputs: new Inputs(setup),
  };
}

function take(message) {
  if (!message.setup) return show(message);
  page ??= build(message.setup);
  // After a mere restart, the view and the trails stay.
  if (JSON.stringify(page.setup) !== JSON.stringify(message.setup)) location.reload();
}

function show(frame) {
  const { scene } = frame;
  showStatus(frame.trouble ? `The daemon ${frame.trouble}` : "Live", frame.trouble ? "trouble" : "live");
  page.inputs.show(frame);
  showWorkers(frame.workers);
  page.parameters.show(frame.parameters);
  if (scene) {
    page.targets.take(scene.targets);
    page.histories.take(scene.histories);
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
  if (!total) notes.push(page.setup.scans ? "No track is confirmed yet." : "Waiting for the first observation.");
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
