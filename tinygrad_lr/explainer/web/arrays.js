// An array as a figure: its numbers, or a heat map and a histogram.

const numbers = (array) => array.cells.split(" ").filter((text) => text);

function cell(text, top) {
  const element = html("span", isNaN(text) ? "bad" : +text ? "" : "zero", text);
  element.style.setProperty("--size", Math.abs(text) / top || 0);
  return element;
}

// The index of matrix number `n`, as in "[1, 0]".
function matrixIndex(n, shape) {
  const outer = shape.slice(0, -2);
  return `[${outer.map((length, axis) => Math.floor(n / size(outer.slice(axis + 1))) % length).join(", ")}]`;
}

// A matrix is a row of whole columns, which wraps where the panel ends: no number is ever cut.
// `sums` go under their columns.
function grids(array, sums) {
  const cells = numbers(array), { shape } = array, width = shape.at(-1), each = size(shape.slice(-2));
  const top = Math.max(...[...cells, ...(sums ?? [])].map((text) => (isFinite(text) ? Math.abs(text) : 0))) || 1;
  const matrix = (own) => html("div", "cells", own.slice(0, width).map((_, j) => html("div", "column",
    width > 3 && shape.length > 1 && html("small", "", `col ${j}`),
    own.filter((_, i) => i % width === j).map((text) => cell(text, top)),
    sums && html("div", "sum", cell(sums[j], top)))));
  return html("div", "matrices", Array.from({ length: cells.length / each || 0 }, (_, n) => html("div", "",
    shape.length > 2 && html("span", "hint", matrixIndex(n, shape)), matrix(cells.slice(n * each, (n + 1) * each)))));
}

function heatMap({ heat, width }) {
  const height = heat.length / width, side = Math.min(0.9, 7 / width, 7 / height), paths = {};
  [...heat].forEach((letter, i) => {
    const shape = letter === "!" ? "l.9 .9m0-.9l-.9 .9" : letter > "m" ? "h.9v.9h-.9z" : "m0 .45a.45 .45 0 0 0 .9 0a.45 .45 0 0 0-.9 0";
    paths[letter] = (paths[letter] ?? "") + `M${(i % width) + 0.05} ${Math.floor(i / width) + 0.05}${shape}`;
  });
  delete paths.m;
  const strength = (letter) => 0.1 + 0.9 * Math.abs(letter.charCodeAt() - "m".charCodeAt()) / 12;
  return svg("svg", { class: "heat", width: `${width * side}em`, height: `${height * side}em`, viewBox: `0 0 ${width} ${height}` },
    svg("title", {}, "A sample of the first matrix. Square: positive. Round: negative. Blank: zero. Cross: NaN or infinite."),
    Object.entries(paths).map(([letter, d]) => svg("path", letter === "!" ? { d, class: "bad" } : { d, opacity: strength(letter) })));
}

function histogram({ bins, stats: [low, high] }) {
  const bars = [...bins].map((letter, i) => {
    const height = (letter.charCodeAt() - "a".charCodeAt()) * 1.4;
    return svg("rect", { x: i * 4, y: 36 - height, width: 3.2, height });
  });
  return html("div", "histogram", svg("svg", { viewBox: "0 0 96 36", preserveAspectRatio: "none" }, bars),
    html("div", "hint", html("span", "", low), html("span", "", high)));
}

function figure(label, id, kind) {
  const array = arrays[id], caption = html("figcaption", "", html("span", "label", label));
  if (!array || size(array.shape) === 1) {
    caption.append(array ? html("span", "label", ` = ${array.cells}`) : html("span", "hint", "not kept by the graph"));
    return html("figure", kind, caption);
  }
  caption.append(html("span", "hint", `[${array.shape.join("×")}]`));
  if (array.everywhere) return html("figure", kind, caption, html("p", "", `${array.everywhere} in every element`));
  if (!array.stats) return html("figure", kind, caption, grids(array));
  const facts = [`rms ${array.stats[2]}${array.bad ? " where finite" : ""}`, array.zeros && `${array.zeros} zero`, array.bad && `${array.bad} NaN or infinite`];
  return html("figure", kind, caption, html("div", "plots", heatMap(array), histogram(array)),
    html("p", "hint", facts.filter((fact) => fact).join(" · ")));
}

const figures = (...items) => html("div", "arrays", items);
