// The graph: boxes, edges and the frames of modules.

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 13px ${getComputedStyle($("graph")).fontFamily}`;
const measure = (text) => ruler.measureText(text).width;

// A name loses letters to fit a width. A number never does: the boxes are as wide as the longest.
function clip(text, width, atStart) {
  const letters = [...text.slice(...(atStart ? [-200] : [0, 200]))];
  while (measure(text) > width && letters.length) {
    letters.splice(atStart ? 0 : -1, 1);
    text = atStart ? `…${letters.join("")}` : `${letters.join("")}…`;
  }
  return text;
}
const valueText = (value) => (size(value.shape) === 1 ? arrays[value.array]?.cells ?? "?" : `[${value.shape.join("×")}]`);
const gradientText = (id) => (arrays[id] ? `∇ ${arrays[id].brief}` : "");
const roomFor = (value) => value.arrivals.reduce((most, [, id]) =>
  Math.max(most, measure(`${valueText(value)} ${gradientText(id)}`)), measure(valueText(value)));

const TEXT = Math.ceil(Math.max(measure("0".repeat(20)), ...values.map(roomFor)));
const BOX = { width: TEXT + 20, height: 46 };
const COLUMN = BOX.width + 22, MARGIN = 14;
const GAP = values.some((value) => value.slopes.some((slope) => slope)) ? 40 : 30; // room for labels
const DENSE = 30 * COLUMN; // in a wider graph, all edges but the current ones recede
const COMFORTABLE = 40; // modules start collapsed until about this many boxes are left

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
  element.onkeydown = (event) => {
    if (event.key === "Enter") action();
  };
  return element;
}

function toggle(module) {
  module.closed = !module.closed;
  draw();
  module.handle.focus();
}

function title(item) {
  const fitting = (whole, short) => (measure(whole) <= TEXT ? whole : short);
  if (item.members) return fitting(`▸ ${item.label}`, `▸ ${clip(item.label.split(" ")[0], TEXT - measure("▸ "), true)}`);
  if (item.op) return fitting(`${item.name} = ${item.expression}`, clip(`${item.name} = ${item.op}`, TEXT));
  // Inside its module's frame, "layers.0.weight" is just "weight".
  const owner = item.scope.length ? `${texts[item.scope.at(-1)].split(" ")[0]}.` : "";
  return clip(item.name.startsWith(owner) ? item.name.slice(owner.length) : item.name, TEXT, true);
}

function makeBox(item) {
  const value = item.members?.at(-1) ?? item; // a collapsed module shows its result
  const kind = item.members ? "module" : !value.tracked ? "constant" : value.op ? "op" : "leaf";
  const box = { value, kind, row: value.row, x: columns.get(value.trunk[0]) };
  box.marked = (item.members ?? [item]).includes(values[data.alarm?.value]);
  const full = item.label ?? (value.op ? `${value.name} = ${value.expression}` : value.name);
  const outline = { width: BOX.width, height: BOX.height, rx: kind === "leaf" ? 16 : 6 };
  box.element = svg("g", { transform: `translate(${box.x - BOX.width / 2} ${rows[box.row].y})` },
    svg("title", {}, full),
    item.members && svg("rect", { ...outline, x: 4, y: 4 }),
    svg("rect", outline),
    svg("text", { class: "name", x: 10, y: 19 }, title(item)),
    box.marked && svg("g", { class: "mark" }, svg("circle", { r: 9 }), svg("text", { y: 4.5 }, "!")),
    (box.number = svg("text", { class: "value", x: 10, y: 37 })),
    (box.gradient = svg("text", { class: "grad", x: BOX.width - 10, y: 37 })));
  item.handle = clickable(box.element, () => (item.members ? toggle(item) : pick(value)), full);
  return box;
}

function makeFrame(module) {
  const xs = module.members.map((value) => boxOf(value).x), pad = BOX.width / 2 + 7 + 6 * module.nested;
  const left = Math.min(...xs) - pad, width = Math.max(...xs) + pad - left;
  const label = svg("text", { x: left + 8, y: module.top + 16 }, "▾ " + clip(module.label, width - 32, true));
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
  const width = measure(edge.slope) + 10, free = [...to.inputs.values()].some((other) => other.approach > to.x) ? -1 : 1;
  const aside = Math.abs(edge.approach - end) < 50 ? (side || free) * (width / 2 + 8) : 0;
  edge.label = edge.slope && svg("g", { transform: `translate(${middle[0] + aside} ${middle[1]})` },
    svg("rect", { x: -width / 2, y: -9, width, height: 18, rx: 9 }), svg("text", { y: 4.5 }, edge.slope));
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
  const fit = Math.min((view.offsetWidth - 16) / width, view.offsetHeight / extent.height - 0.01);
  const legible = rem() / 15; // a graph that does not fit scrolls, and is not shrunk below this
  extent.zoom = state.zoom ?? Math.min(1.4 * legible, Math.max(legible, fit));
  fill($("graph"), {
    viewBox: `${extent.left - MARGIN} 0 ${width} ${extent.height}`,
    width: width * extent.zoom,
    height: extent.height * extent.zoom,
  }, []);
}

function zoom(factor) {
  state.zoom = Math.min(5, Math.max(0.05, extent.zoom * factor));
  scale();
  reveal();
}

function reveal() {
  const value = state.picked ?? frames[state.frame].value ?? (state.frame ? null : ops[0]);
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
  const now = frames[state.frame].value, picked = state.picked && boxOf(state.picked);
  const active = frames[state.frame].step?.outputs ?? (now ? [now] : []), lit = active.map(boxOf);
  classify($("graph"), { backward: state.frame >= turn, dense: extent.right - extent.left > DENSE }, "");
  for (const box of boxes.values()) {
    const { value, marked } = box, pending = value.born > state.frame;
    classify(box.element, { pending: pending && !lit.includes(box), current: lit.includes(box), picked: box === picked, marked }, `box ${box.kind}`);
    write(box.number, pending ? "" : valueText(value));
    write(box.gradient, gradientText(gradientNow(value)));
  }
  for (const edge of edges) {
    const flowed = edge.parent.grad !== null && edge.users.some((user) => user.visited <= state.frame);
    const current = edge.users.some((user) => active.includes(user)) && (state.frame < turn || flowed);
    const constant = !edge.parent.tracked || !edge.users[0].tracked;
    classify(edge.element, { flowed, current, constant, pending: edge.users[0].born > state.frame }, "edge");
    if (edge.label) classify(edge.label, { flowed, current }, "slope");
  }
  for (const layer of data.layers) {
    const leaf = values[layer.value];
    if (layer.element) classify(layer.element, { flowed: !leaf || gradientNow(leaf) !== undefined }, "layer");
  }
}
