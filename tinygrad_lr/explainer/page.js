// Shows the story that page.py gathered. Its texts only ever become text nodes, never markup.
"use strict";

const $ = (id) => document.getElementById(id);
const story = JSON.parse($("data").textContent);
const { values, steps, arrays, texts } = story;
const output = values.at(-1);

const BOX = { width: 168, height: 46, letters: 20 };
const COLUMN = 190, MARGIN = 14;
const GAP = values.some((value) => value.slopes.some((slope) => slope)) ? 40 : 30; // room for labels
const DENSE = 30 * COLUMN; // in a wider graph, all edges but the current ones recede
const COMFORTABLE = 40; // modules start collapsed until about this many boxes are left

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter((child) => child));
  return element;
}
const html = (tag, kind, ...children) => fill(document.createElement(tag), { class: kind }, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS($("graph").namespaceURI, tag), attributes, children);

const clip = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const clipStart = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const size = (shape) => shape.reduce((a, b) => a * b, 1);
const derivative = (name) => `∂${output.name}/∂${name}`;

// ---- The timeline: one frame for each op forward, and one for each step backward ----

const ops = values.filter((value) => value.op);
const frames = story.hasForward ? [{ show: showStart }] : [];
for (const value of values) {
  value.born = value.op && story.hasForward ? frames.push({ show: showForward, value }) - 1 : 0;
  value.arrivals = []; // [frame, the gradient so far]
  value.parents = value.parents.map((id) => values[id]);
}
const turn = frames.push({ show: showSeed, value: output }) - 1;
if (output.grad !== null) output.arrivals.push([turn, output.grad]);
steps.forEach((step, i) => {
  const value = values[step.value];
  value.visited = frames.push({ show: showBackward, value, step, number: i + 1 }) - 1;
  for (const share of step.shares) values[share.to]?.arrivals.push([value.visited, share.arrays[3]]);
  for (const parent of value.parents) {
    if (step.more && parent.grad !== null) parent.arrivals.push([value.visited, parent.grad]);
  }
});
frames.push({ show: showEnd });

const state = { frame: 0, picked: null, zoom: null, timer: null };
const gradientNow = (value) => value.arrivals.findLast(([frame]) => frame <= state.frame)?.[1];

// ---- Modules: each is a run of rows, so collapsing one only drops rows ----

const rows = [], modules = [];
for (const value of values) (rows[value.row] ??= { values: [] }).values.push(value);
rows.forEach((row, r) => {
  const above = rows[r - 1]?.modules ?? [];
  let same = true;
  row.modules = row.values[0].scope.map((label, depth) => {
    same &&= above[depth]?.label === texts[label];
    if (!same) modules.push({ label: texts[label], depth, first: r, members: [], nested: 0 });
    const module = same ? above[depth] : modules.at(-1);
    module.last = r;
    module.nested = Math.max(module.nested, row.values[0].scope.length - depth - 1);
    module.members.push(...row.values);
    return module;
  });
});
for (const row of rows) row.modules = row.modules.filter((module) => module.members.length > 1);
const foldable = modules.filter((module) => module.members.length > 1);
const closedAround = (r) => rows[r].modules.find((module) => module.closed);
const closeFrom = (depth) => foldable.forEach((module) => (module.closed = module.depth >= depth));

function closeToFit() {
  const boxes = () => new Set(values.map((value) => closedAround(value.row) ?? value)).size;
  let depth = Math.max(0, ...foldable.map((module) => module.depth + 1));
  while (depth > 0 && boxes() > COMFORTABLE) closeFrom(--depth);
}

// ---- The graph ----

let boxes, edges, columns, extent;
const boxOf = (value) => boxes.get(closedAround(value.row) ?? value);

// Closes the gaps that collapsed modules leave between columns. Nothing changes sides.
function placeColumns() {
  const widths = new Map(), placed = [];
  for (const value of values) {
    const closed = closedAround(value.row);
    value.trunk.forEach((x, i) => {
      const shown = i ? rows[value.row + i].shown : !closed || closed.members.at(-1) === value;
      if (shown) widths.set(x, Math.max(widths.get(x) ?? 0, i ? 0.35 : 1));
    });
  }
  for (const [old, width] of [...widths].sort(([a], [b]) => a - b)) {
    let x = 0;
    for (let i = placed.length - 1; i >= 0 && placed[i].x + 1 > x; i--) {
      x = Math.max(x, placed[i].x + Math.min(old - placed[i].old, (width + placed[i].width) / 2));
    }
    placed.push({ old, width, x });
  }
  return new Map(placed.map(({ old, x }) => [old, Math.round(x * COLUMN)]));
}

function placeRows() {
  let y = MARGIN;
  rows.forEach((row, r) => {
    const closed = closedAround(r);
    const open = closed ? row.modules.slice(0, row.modules.indexOf(closed)) : row.modules;
    row.shown = !closed || closed.last === r;
    if (!row.shown) return;
    row.top = y;
    for (const module of open.filter((m) => m.first === (closed?.first ?? r))) {
      module.top = y;
      y += 24;
    }
    row.y = y;
    y += BOX.height;
    for (const module of open.filter((m) => m.last === r).reverse()) module.bottom = y += 8;
    row.bottom = y;
    y += GAP;
  });
  return y - GAP + MARGIN;
}

function clickable(element, action, label) {
  fill(element, { tabindex: 0, role: "button", "aria-label": label }, []);
  element.onclick = action;
  element.onkeydown = (event) => event.key === "Enter" && action();
  return element;
}

function toggle(module) {
  module.closed = !module.closed;
  draw();
  module.handle.focus();
}

function title(value) {
  // Inside its module's frame, "layers.0.weight" is just "weight".
  const owner = value.scope.length ? texts[value.scope.at(-1)].split(" ")[0] + "." : null;
  if (!value.op) return clipStart(value.name.startsWith(owner) ? value.name.slice(owner.length) : value.name, BOX.letters);
  const whole = `${value.name} = ${value.expression}`;
  return clip(whole.length > BOX.letters ? `${value.name} = ${value.op}` : whole, BOX.letters);
}

function makeBox(item) {
  const value = item.members?.at(-1) ?? item; // a collapsed module shows its result
  const kind = item.members ? "module" : !value.tracked ? "constant" : value.op ? "op" : "leaf";
  const box = { value, kind, row: value.row, x: columns.get(value.trunk[0]) };
  const name = item.members ? "▸ " + clipStart(item.label.length <= BOX.letters - 2 ? item.label : item.label.split(" ")[0], BOX.letters - 2) : title(value);
  const full = item.label ?? (value.op ? `${value.name} = ${value.expression}` : value.name);
  const outline = { width: BOX.width, height: BOX.height, rx: kind === "leaf" ? 16 : 6 };
  box.element = svg("g", { transform: `translate(${box.x - BOX.width / 2} ${rows[box.row].y})` },
    svg("title", {}, full),
    item.members && svg("rect", { ...outline, x: 4, y: 4 }),
    svg("rect", outline),
    svg("text", { class: "name", x: 10, y: 19 }, name),
    (box.number = svg("text", { class: "value", x: 10, y: 37 })),
    (box.gradient = svg("text", { class: "grad", x: BOX.width - 10, y: 37 })));
  item.handle = clickable(box.element, () => (item.members ? toggle(item) : pick(value)), full);
  return box;
}

function makeFrame(module) {
  const xs = module.members.map((value) => boxOf(value).x), pad = BOX.width / 2 + 7 + 6 * module.nested;
  const left = Math.min(...xs) - pad, width = Math.max(...xs) + pad - left;
  const label = svg("text", { x: left + 8, y: module.top + 16 }, "▾ " + clipStart(module.label, Math.floor(width / 7) - 4));
  module.handle = clickable(label, () => toggle(module), `Collapse ${module.label}`);
  extent.left = Math.min(extent.left, left);
  extent.right = Math.max(extent.right, left + width);
  return [svg("g", { class: "frame" }, svg("rect", { x: left, y: module.top, width, height: module.bottom - module.top, rx: 10 })),
    svg("g", { class: "frame" }, label)];
}

function makeEdges() {
  const all = [];
  for (const value of values) {
    const to = boxOf(value);
    to.inputs ??= new Map();
    value.parents.forEach((parent, i) => {
      const from = boxOf(parent);
      if (from === to) return;
      if (!to.inputs.has(from)) {
        to.inputs.set(from, { from, to, parent, users: [], slope: to.kind === "module" ? "" : value.slopes[i] });
        all.push(to.inputs.get(from));
      }
      to.inputs.get(from).users.push(value);
    });
  }
  for (const edge of all) {
    edge.lanes = []; // straight runs, as { x, first row, last row }
    const { trunk, row } = edge.parent;
    for (let r = edge.from.row + 1; r < Math.min(edge.to.row, row + trunk.length); r++) {
      if (!rows[r].shown) continue;
      const x = columns.get(trunk[r - row]);
      if (edge.lanes.at(-1)?.x !== x) edge.lanes.push({ x, first: r });
      edge.lanes.at(-1).last = r;
    }
    edge.approach = edge.lanes.at(-1)?.x ?? edge.from.x;
  }
  return all;
}

function drawEdge(edge) {
  const { from, to } = edge;
  // Edges arrive side by side, in the order in which they come down.
  const side = Math.sign(edge.approach - to.x), room = BOX.width / 2 - 14;
  const fellows = [...to.inputs.values()].filter((other) => Math.sign(other.approach - to.x) === side);
  const place = fellows.filter((other) => side * other.approach <= side * edge.approach).length;
  const end = to.x + side * place * Math.min(46, room / fellows.length);
  let x = from.x, y = rows[from.row].bottom, middle;
  let path = `M${x} ${rows[from.row].y + BOX.height + (from.kind === "module" ? 8 : 4)}V${y + 8}`;
  for (const { x: next, first, last } of [...edge.lanes, { x: end, first: to.row }]) {
    const { top } = rows[first], stop = last ? rows[last].bottom + 5 : rows[first].y - 1;
    middle = [(x + next) / 2, (y + top) / 2];
    path += `C${x} ${middle[1] + 4} ${next} ${middle[1] - 4} ${next} ${top - 5}V${stop}`;
    [x, y] = [next, stop - 8];
    extent.left = Math.min(extent.left, x);
    extent.right = Math.max(extent.right, x);
  }
  edge.element = svg("path", { d: path });
  const width = edge.slope.length * 6.8 + 10, free = [...to.inputs.values()].some((other) => other.approach > to.x) ? -1 : 1;
  const aside = Math.abs(edge.approach - end) < 50 ? (side || free) * (width / 2 + 8) : 0;
  edge.label = edge.slope && svg("g", { transform: `translate(${middle[0] + aside} ${middle[1]})` },
    svg("rect", { x: -width / 2, y: -8, width, height: 16, rx: 8 }), svg("text", { y: 4 }, edge.slope));
}

function draw() {
  const height = placeRows();
  columns = placeColumns();
  const items = new Set(values.map((value) => closedAround(value.row) ?? value));
  boxes = new Map([...items].map((item) => [item, makeBox(item)]));
  const xs = [...boxes.values()].map((box) => box.x);
  extent = { left: Math.min(...xs) - BOX.width / 2, right: Math.max(...xs) + BOX.width / 2, height };
  const open = foldable.filter((m) => !m.closed && !(closedAround(m.first)?.depth < m.depth)).map(makeFrame);
  edges = makeEdges();
  edges.forEach(drawEdge);
  $("drawing").replaceChildren(svg("g", {}, open.map(([outline]) => outline), edges.map((edge) => edge.element),
    [...boxes.values()].map((box) => box.element), open.map(([, label]) => label), edges.map((edge) => edge.label)));
  scale();
  paint();
}

function scale() {
  const width = extent.right - extent.left + 2 * MARGIN, view = $("viewport");
  const fit = Math.min((view.offsetWidth - 16) / width, Math.max(view.offsetHeight / extent.height - 0.01, 0.85));
  extent.zoom = state.zoom ?? Math.min(1.3, Math.max(0.6, fit));
  fill($("graph"), {
    viewBox: `${extent.left - MARGIN} 0 ${width} ${extent.height}`,
    width: width * extent.zoom,
    height: extent.height * extent.zoom,
  }, []);
}

function zoom(factor) {
  state.zoom = Math.min(2.5, Math.max(0.05, extent.zoom * factor));
  scale();
  reveal();
}

function reveal() {
  const value = state.picked ?? frames[state.frame].value;
  if (!value) return;
  const view = $("viewport"), outer = view.getBoundingClientRect();
  const inner = boxOf(value).element.getBoundingClientRect(), room = Math.min(130, outer.height / 3);
  if (inner.top < outer.top + room || inner.bottom > outer.bottom - room / 2) {
    view.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2 - room / 4;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    view.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

// Only what has changed is touched, which keeps a step quick in a large graph.
function classify(element, flags, always) {
  const names = [always, ...Object.keys(flags).filter((name) => flags[name])].join(" ");
  if (element.names !== names) element.setAttribute("class", (element.names = names));
}
function write(element, text) {
  if (element.written !== text) element.textContent = element.written = text;
}

function paint() {
  const now = frames[state.frame].value, lit = now && boxOf(now), picked = state.picked && boxOf(state.picked);
  classify($("graph"), { backward: state.frame >= turn, dense: extent.right - extent.left > DENSE }, "");
  for (const box of boxes.values()) {
    const { value } = box, pending = value.born > state.frame, grad = arrays[gradientNow(value)];
    const shown = size(value.shape) === 1 ? arrays[value.array]?.cells ?? "?" : `[${value.shape.join("×")}]`;
    const gradient = grad ? `∇ ${grad.brief}` : "";
    classify(box.element, { pending: pending && box !== lit, current: box === lit, picked: box === picked }, `box ${box.kind}`);
    write(box.number, pending ? "" : clip(shown, BOX.letters - gradient.length - 1));
    write(box.gradient, gradient);
  }
  for (const edge of edges) {
    const flowed = edge.parent.grad !== null && edge.users.some((user) => user.visited <= state.frame);
    const current = edge.users.includes(now) && (state.frame < turn || flowed);
    const constant = !edge.parent.tracked || !edge.users[0].tracked;
    classify(edge.element, { flowed, current, constant, pending: edge.users[0].born > state.frame }, "edge");
    if (edge.label) classify(edge.label, { flowed, current }, "slope");
  }
  for (const layer of story.layers) {
    const leaf = values[layer.value];
    if (layer.element) classify(layer.element, { flowed: !leaf || gradientNow(leaf) !== undefined }, "layer");
  }
}

// ---- Arrays: a grid of numbers, or a heat map and a histogram ----

function grid(array) {
  const cells = array.cells.split(" ").filter((text) => text);
  const top = Math.max(...cells.map((text) => Math.abs(text) || 0)) || 1;
  const table = html("div", "cells", cells.map((text) => {
    const cell = html("span", isNaN(text) ? "bad" : +text ? "" : "zero", text);
    cell.style.setProperty("--size", Math.abs(text) / top || 0);
    return cell;
  }));
  table.style.gridTemplateColumns = `repeat(${array.shape.length > 1 ? array.shape.at(-1) : Math.min(cells.length, 6)}, auto)`;
  return table;
}

function heatMap({ heat, width }) {
  const height = heat.length / width, cell = Math.min(12, 96 / width, 96 / height), paths = {};
  [...heat].forEach((letter, i) => {
    const shape = letter === "!" ? "l.9 .9m0-.9l-.9 .9" : letter > "m" ? "h.9v.9h-.9z" : "m0 .45a.45 .45 0 0 0 .9 0a.45 .45 0 0 0-.9 0";
    paths[letter] = (paths[letter] ?? "") + `M${(i % width) + 0.05} ${Math.floor(i / width) + 0.05}${shape}`;
  });
  delete paths.m;
  const strength = (letter) => 0.1 + 0.9 * Math.abs(letter.charCodeAt() - "m".charCodeAt()) / 12;
  return svg("svg", { class: "heat", width: width * cell, height: height * cell, viewBox: `0 0 ${width} ${height}` },
    svg("title", {}, "A sample of the first matrix. Square: positive. Round: negative. Blank: zero. Cross: NaN or infinite."),
    Object.entries(paths).map(([letter, d]) => svg("path", letter === "!" ? { d, class: "bad" } : { d, opacity: strength(letter) })));
}

function histogram({ bins, stats }) {
  const [low, high] = stats.map((text) => (text.length > 6 ? Number(text).toExponential(0) : text));
  const bars = [...bins].map((letter, i) => {
    const height = (letter.charCodeAt() - "a".charCodeAt()) * 1.4;
    return svg("rect", { x: i * 4, y: 36 - height, width: 3.2, height });
  });
  return svg("svg", { class: "histogram", width: 96, height: 49 }, bars,
    svg("line", { x2: 96, y1: 36.5, y2: 36.5 }), svg("text", { y: 48 }, low),
    svg("text", { x: 96, y: 48, "text-anchor": "end" }, high));
}

function figure(label, id, kind) {
  const array = arrays[id], caption = html("figcaption", "", html("span", "label", label));
  if (!array || size(array.shape) === 1) {
    caption.append(array ? html("span", "label", ` = ${array.cells}`) : html("span", "hint", "not kept by the graph"));
    return html("figure", kind, caption);
  }
  caption.append(html("span", "hint", `[${array.shape.join("×")}]`));
  if (!array.stats) return html("figure", kind, caption, grid(array));
  if (array.constant) return html("figure", kind, caption, html("p", "", `${array.constant} in every element`));
  const facts = [`rms ${array.stats[2]}`, array.zeros && `${array.zeros} zero`, array.bad && `${array.bad} NaN or infinite`];
  return html("figure", kind, caption, html("div", "plots", heatMap(array), histogram(array)),
    html("p", "hint", facts.filter((fact) => fact).join(" · ")));
}

const figures = (...items) => html("div", "arrays", items);

// ---- What is said beside the graph ----

function heading(kicker, value) {
  const where = [texts[value.place], texts[value.scope.at(-1)]].filter((part) => part).join(" · in ");
  return [
    html("div", "kicker", kicker),
    html("h2", "", value.op ? `${value.name} = ${value.expression}` : value.name),
    where && html("div", "source", html("span", "hint", where), html("code", "", texts[value.line])),
  ];
}

function words(lines) {
  return (lines ?? []).map((line) => html("p", line.startsWith(" ") ? "item" : "",
    line.split("`").map((part, i) => (i % 2 ? html("code", "", part) : part))));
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
  if (output.grad === null) return [heading("There is no backward pass", output), words(output.why)];
  return [heading("Backward · start", output), figures(figure(output.name, output.array, "value")),
    equation(derivative(output.name), "1"),
    words([`\`${output.name}\` changes exactly as fast as itself, so the pass starts from 1. It visits the newest op first: by then, every use of that op's result has added its share to the gradient.`]), help()];
}

function shareCard(share) {
  const [raw, grad, before, total] = share.arrays, scalar = size(arrays[raw].shape) === 1;
  const first = before === null && (values[share.to]?.arrivals.length ?? 1) === 1;
  const label = first ? derivative(share.name) : "share", summed = share.axes.length > 0;
  const card = html("div", "card", html("h3", "", "To ", html("code", "", share.name)),
    equation(summed ? "per use" : label, share.formula, share.worked?.replace(/^\(([^()]*)\)$/, "$1"), scalar && arrays[raw].cells));
  const saved = share.worked ? [] : share.saved.map(([name, id]) => figure(name, id, "value"));
  fill(card, {}, [
    (saved.length || !scalar) && figures(saved, !scalar && figure(summed ? "per use" : label, raw, "grad")),
    summed && [words([`\`${share.name}\` was broadcast, so each element was used many times. Its gradient is the sum over axis ${share.axes.join(" and ")}.`]),
      figures(figure(label, grad, "grad"))],
    !first && words([`\`${share.name}\` is used more than once, so its shares add up.` + (before === null ? " This is the first." : "")]),
    before !== null && (scalar ? equation("so far", `${arrays[before].cells} + ${arrays[grad].cells}`, arrays[total].cells) : figures(figure("so far", total, "grad"))),
    texts[share.source] && html("details", "", html("summary", "", "The rule's source"), html("pre", "", texts[share.source])),
  ]);
  return card;
}

function showBackward({ value, step, number }) {
  return [heading(`Backward · step ${number} of ${steps.length}`, value),
    figures(figure(`grad = ${derivative(value.name)}`, value.grad, "grad")),
    step.shares.map(shareCard), step.more && html("p", "hint", `And ${count(step.more, "more input")}: see story.steps.`)];
}

function showEnd() {
  const leaves = values.filter((value) => value.tracked && !value.op), shown = leaves.slice(0, 12);
  return [html("div", "kicker", "Done"), html("h2", "", `The gradients of ${output.name}`),
    html("p", "hint", "backward() adds these to each leaf's .grad. Click a leaf in the graph to see why its gradient is what it is."),
    figures(shown.map((leaf) => (leaf.grad === null ? html("span", "label", `${leaf.name}: no gradient`) : figure(derivative(leaf.name), leaf.grad, "grad")))),
    words(leaves.find((leaf) => leaf.grad !== null && isNaN(arrays[leaf.grad].brief))?.why),
    leaves.length > shown.length && html("p", "hint", `And ${leaves.length - shown.length} more in the graph.`)];
}

function showLeaf(value) {
  return [heading(value.tracked ? "Leaf" : "Constant: it needs no gradient", value),
    figures(figure(value.name, value.array, "value"), value.grad !== null && figure(derivative(value.name), value.grad, "grad")),
    words(value.why)];
}

// ---- Gradient size by layer ----

function plotLayers() {
  const { layers } = story, powers = layers.map((layer) => Math.log10(layer.size));
  $("sizes").hidden = layers.length < 2;
  const finite = powers.filter(Number.isFinite);
  const low = Math.floor(Math.min(...(finite.length ? finite : [0]))), high = Math.max(low + 2, Math.ceil(Math.max(...finite)));
  const letters = Math.min(26, Math.max(...layers.map((layer) => layer.name.length)));
  const left = letters * 6.1 + 26, right = 366, pitch = Math.min(15, 190 / layers.length), bottom = layers.length * pitch + 8;
  const x = (power) => (power === -Infinity ? left - 12 : Number.isFinite(power) ? left + (right - left) * (power - low) / (high - low) : right + 6);
  const y = (i) => 6 + (i + 0.5) * pitch, ticks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 5)) {
    ticks.push(svg("line", { x1: x(power), x2: x(power), y2: bottom }),
      svg("text", { x: x(power), y: bottom + 12, "text-anchor": "middle" }, low >= -4 && high <= 4 ? `${Number(`1e${power}`)}` : `1e${power}`));
  }
  const marks = layers.map((layer, i) => {
    const labelled = i % Math.ceil(12 / pitch) === 0;
    layer.element = svg("g", {}, svg("title", {}, `${layer.name}: ${layer.size}`),
      svg("circle", { cx: x(powers[i]), cy: y(i), r: Math.min(3.5, Math.max(1.5, pitch / 2)) }),
      labelled && [svg("text", { class: "name", x: left - 20, y: y(i) + 3.5 }, clipStart(layer.name, letters)),
        svg("text", { x: 424, y: y(i) + 3.5, "text-anchor": "end" }, layer.size)]);
    layer.element.onclick = () => values[layer.value] && pick(values[layer.value]);
    return layer.element;
  });
  const line = svg("polyline", { points: powers.map((power, i) => `${x(power)},${y(i)}`).join(" ") });
  $("sizes").append(svg("svg", { id: "plot", viewBox: `0 0 426 ${bottom + 16}` }, ticks, line, marks));
}

// ---- Controls ----

function go(frame, picked = null) {
  state.frame = Math.min(frames.length - 1, Math.max(0, frame));
  state.picked = picked;
  $("scrub").value = state.frame;
  const now = frames[state.frame];
  $("detail").replaceChildren(html("div", "", picked ? showLeaf(picked) : now.show(now)));
  $("detail").scrollTop = 0;
  paint();
  reveal();
}

function seek(frame, picked) {
  play(false);
  go(frame, picked);
}

function pick(value) {
  if (!value.op || (!story.hasForward && !value.visited)) seek(state.frame, value);
  else seek(state.frame >= turn ? value.visited ?? value.born : value.born);
}

function play(on) {
  clearInterval(state.timer);
  $("play").textContent = on ? "Pause" : "Play";
  const advance = () => {
    go(state.frame === frames.length - 1 ? 0 : state.frame + 1);
    if (state.frame === frames.length - 1) play(false);
  };
  state.timer = on ? setInterval(advance, Math.min(1400, Math.max(60, 40000 / frames.length))) : null;
  if (on) advance();
}

function foldAll(depth) {
  closeFrom(depth);
  draw();
  reveal();
}

const actions = {
  previous: () => seek(state.frame - 1),
  next: () => seek(state.frame + 1),
  play: () => play(!state.timer),
  forward: () => seek(0),
  backward: () => seek(turn),
  expand: () => foldAll(Infinity),
  collapse: () => foldAll(0),
  "zoom-in": () => zoom(1.25),
  "zoom-out": () => zoom(0.8),
  theme() {
    const style = document.documentElement.style;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  },
};
const keys = {
  ArrowLeft: actions.previous, ArrowRight: actions.next, " ": actions.play, b: actions.backward,
  Home: actions.forward, End: () => seek(Infinity), "+": actions["zoom-in"], "-": actions["zoom-out"],
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
$("scrub").oninput = () => seek(+$("scrub").value);
addEventListener("resize", scale);
addEventListener("keydown", (event) => {
  const presses = event.key === " " && event.target.matches?.("button, summary");
  if (!keys[event.key] || presses || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
});

document.title = $("title").textContent = `The backward pass of ${output.name}`;
$("notes").textContent = story.notes.join(" ");
$("scrub").max = frames.length - 1;
$("forward").hidden = !story.hasForward;
$("forward").style.flexGrow = turn;
$("backward").style.flexGrow = frames.length - 1 - turn;
$("expand").hidden = $("collapse").hidden = !foldable.length;
if (values.some((value) => size(value.shape) > 1)) $("legend").lastChild.append(" (rms)");
plotLayers();
closeToFit();
draw();
go(+location.hash.slice(1) || 0); // backward.html#7 opens at frame 7
