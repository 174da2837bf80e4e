// The story as frames: one for each op forward, and one for each step or hook backward.

const { values, steps, arrays, texts } = data;
const output = values.at(-1);
const ops = values.filter((value) => value.op);
const size = (shape) => shape.reduce((a, b) => a * b, 1);

const frames = data.hasForward ? [{ kind: "start" }] : [];
const addFrame = (frame) => frames.push(frame) - 1;

function addHook(value) {
  if (value.beforeHook !== null) value.arrivals.push([addFrame({ kind: "hook", value }), value.grad]);
}

for (const value of values) {
  value.born = value.op && data.hasForward ? addFrame({ kind: "forward", value }) : 0;
  value.arrivals = []; // [frame, the gradient so far]
  value.parents = value.parents.map((id) => values[id]);
}
const turn = addFrame({ kind: "seed", value: output });
if (output.grad !== null) output.arrivals.push([turn, output.beforeHook ?? output.grad]);
steps.forEach((step, i) => {
  step.outputs = step.outputs.map((id) => values[id]);
  step.outputs.forEach(addHook);
  const [value] = step.outputs, frame = addFrame({ kind: "backward", value, step, number: i + 1 });
  for (const made of step.outputs) made.visited = frame;
  for (const [to, total] of step.totals) values[to].arrivals.push([frame, total]);
});
values.filter((value) => !value.op).forEach(addHook);
addFrame({ kind: "end" });

const state = { frame: 0, picked: null, zoom: null, timer: null };
const gradientNow = (value) => value.arrivals.findLast(([frame]) => frame <= state.frame)?.[1];
