// What both pages are built with. The data's texts only ever become text nodes, never markup.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const SVG = document.querySelector("svg").namespaceURI;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child));
  return element;
}
const html = (tag, kind, ...children) => fill(document.createElement(tag), { class: kind }, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
const button = (label, onclick) => Object.assign(html("button", "", label), { onclick });

const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

// Paragraphs, in which `this` is code and an indent marks an item.
function words(lines) {
  return (lines ?? []).map((line) => html("p", line.startsWith(" ") ? "item" : "",
    line.split("`").map((part, i) => (i % 2 ? html("code", "", part) : part))));
}

$("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
