// Every step of the few targets that are followed closely, joined from the overlapping runs in the frames.

const MOST_STEPS = 600;

export class Histories {
  byId = new Map();

  take(runs) {
    this.byId = new Map(runs.map((run) => [run.id, joined(this.byId.get(run.id) ?? [], run)]));
  }
}

/** A late reading revises the steps after it, so the new run replaces all from its start on. */
function joined(earlier, { id, ...columns }) {
  const fields = Object.entries(columns).filter(([, column]) => column);
  const steps = columns.t.map((_, row) => Object.fromEntries(fields.map(([key, column]) => [key, column[row]])));
  if (!steps.length) return earlier;
  // The run may begin among the readings of one instant, of which it then lacks the first.
  const atStart = (each) => each.filter((step) => step.t === steps[0].t);
  const lacking = atStart(earlier).slice(0, -atStart(steps).length);
  return [...earlier.filter((step) => step.t < steps[0].t), ...lacking, ...steps].slice(-MOST_STEPS);
}
