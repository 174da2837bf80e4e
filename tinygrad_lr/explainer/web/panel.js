// What is said beside the graph.

const derivative = (name) => `∂${output.name}/∂${name}`;
const why = (value) => words(value.why?.map((id) => texts[id]));

function heading(kicker, value, title = value.op ? `${value.name} = ${value.expression}` : value.name) {
  const where = [texts[value.place], texts[value.scope.at(-1)]].filter((part) => part).join(" · in ");
  return [
    html("div", "kicker", kicker),
    html("h2", "", title),
    where && html("div", "source", html("span", "hint", where), html("code", "", texts[value.line])),
    value === values[data.alarm?.value] && html("div", "card alarm", words(data.alarm.cause)),
  ];
}

function equation(left, ...rights) {
  const parts = [...new Set(rights.filter((right) => right))];
  return html("div", "formula", parts.map((right, i) => [
    html("span", "grad", i ? "" : left), html("span", "", "="),
    html("span", i && i === parts.length - 1 ? "grad" : "", right)]));
}

function help() {
  return html("p", "hint", "← → step · space plays · Home, End and B jump to the start, the end and the backward pass · click a box for its numbers");
}

function showStart() {
  return [html("div", "kicker", "Start"), html("h2", "", `${count(ops.length, "op")} to ${output.name}`),
    words(["The forward pass computes each value from the ones above it, and records how. The backward pass then walks that record in reverse, and applies the chain rule at each op.",
      "Round boxes are leaves, whose gradients are wanted. Dashed boxes need no gradient."]), help()];
}

function showForward({ value }) {
  const cuts = { detach: "The result is detached, so no gradient passes back through here.",
    no_grad: "This ran under no_grad, so no gradient passes back through here.",
    integer: "The result holds integers or booleans, so no gradient passes back through here." };
  return [heading(`Forward · op ${value.born} of ${ops.length}`, value), value.cut && words([cuts[value.cut]]),
    html("div", "card", html("h3", "", "From"), figures(value.parents.slice(0, 8).map((x) => figure(x.name, x.array, "value")))),
    html("div", "card", html("h3", "", "It computes"), figures(figure(value.name, value.array, "value")))];
}

function showSeed() {
  if (output.grad === null) return [heading("There is no backward pass", output), why(output)];
  return [heading("Backward · start", output), figures(figure(output.name, output.array, "value")),
    equation(derivative(output.name), "1"),
    words([`\`${output.name}\` changes exactly as fast as itself, so the pass starts from 1. It visits the newest op first: by then, every use of that op's result has added its share to the gradient.`]), help()];
}

// The sum that undoes a broadcast. Rows of numbers stand above their sum, as on paper.
function broadcastSum(share, label) {
  const [raw, grad] = share.arrays, { shape, cells } = arrays[raw], width = size(arrays[grad].shape);
  const lined = cells && arrays[grad].cells && shape.at(-1) === width && !share.axes.includes(shape.length - 1);
  const rows = () => grids({ cells, shape: [size(shape) / width, width] }, numbers(arrays[grad]));
  return [words([`\`${share.name}\` was broadcast: ${share.broadcast}.`]),
    lined ? figures(html("figure", "grad", html("figcaption", "label", `a row per use, and their sum ${label}`), rows()))
      : figures(figure("per use", raw, "grad"), figure(label, grad, "grad"))];
}

function shareCard(share) {
  const [raw, grad, before, total] = share.arrays, scalar = size(arrays[raw].shape) === 1;
  const label = share.alone ? derivative(share.name) : "share";
  const saved = share.worked ? [] : share.saved.map(([name, id]) => figure(name, id, "value"));
  const shown = [...saved, ...(scalar || share.broadcast ? [] : [figure(label, raw, "grad")])];
  return html("div", "card", html("h3", "", "To ", html("code", "", share.name)),
    equation(share.broadcast ? "per use" : label, share.formula, share.worked?.replace(/^\(([^()]*)\)$/, "$1"), scalar && arrays[raw].cells),
    shown.length && figures(shown),
    share.broadcast && broadcastSum(share, label),
    share.reused && words([`\`${share.name}\` is used more than once, so its shares add up.` + (before === null ? " This is the first." : "")]),
    before !== null && (size(arrays[total].shape) === 1
      ? equation("so far", `${arrays[before].cells} + ${arrays[grad].cells}`, arrays[total].cells) : figures(figure("so far", total, "grad"))),
    texts[share.source] && html("details", "", html("summary", "", "The rule's source"), html("pre", "", texts[share.source])));
}

function showHook({ value }) {
  return [heading("Backward · hook", value),
    words([`A hook on \`${value.name}\` replaces its gradient. The pass goes on with the new one.`]),
    figures(figure("before the hook", value.beforeHook, "grad"), figure("after the hook", value.grad, "grad"))];
}

function showBackward({ value, step, number }) {
  return [heading(`Backward · step ${number} of ${steps.length}`, value, step.title),
    figures(step.outputs.map((x) => figure(`grad${x.part === null ? "" : `[${x.part}]`} = ${derivative(x.name)}`, x.grad, "grad"))),
    step.shares.map(shareCard), step.more && html("p", "hint", `And ${count(step.more, "more input")}: see story.steps.`)];
}

function showEnd() {
  const leaves = values.filter((value) => value.tracked && !value.op), shown = leaves.slice(0, 12);
  return [html("div", "kicker", "Done"), html("h2", "", `The gradients of ${output.name}`),
    html("p", "hint", "backward() adds these to each leaf's .grad. Click a leaf in the graph to see why its gradient is what it is."),
    figures(shown.map((leaf) => (leaf.grad === null ? html("span", "label", `${leaf.name}: no gradient`) : figure(derivative(leaf.name), leaf.grad, "grad")))),
    leaves.length > shown.length && html("p", "hint", `And ${leaves.length - shown.length} more in the graph.`)];
}

function showLeaf(value) {
  return [heading(value.tracked ? "Leaf" : "Constant: it needs no gradient", value),
    figures(figure(value.name, value.array, "value"), value.grad !== null && figure(derivative(value.name), value.grad, "grad")),
    why(value)];
}

const SHOW = { start: showStart, forward: showForward, seed: showSeed, hook: showHook, backward: showBackward, end: showEnd };

// One row for each layer, with a dot on a log scale, so that vanishing gradients show as a slope.
function plotLayers() {
  const powers = data.layers.map((layer) => Math.log10(layer.size)), finite = powers.filter(Number.isFinite);
  const low = Math.min(...finite), span = Math.max(2, Math.max(...finite) - low);
  $("sizes").hidden = data.layers.length < 2;
  $("plot").append(...data.layers.map((layer, i) => {
    const dot = html("i", "");
    dot.style.left = `${Number.isFinite(powers[i]) ? 10 + 80 * (powers[i] - low) / span : powers[i] < 0 ? 0 : 100}%`;
    layer.element = html("div", "", html("span", "name", layer.name), html("span", "track", dot), html("span", "", layer.size));
    layer.element.onclick = () => values[layer.value] && find(values[layer.value]);
    return layer.element;
  }));
}
