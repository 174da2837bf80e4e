// What the tests ask of a page.
const all = (selector) => [...document.querySelectorAll(selector)];
const text = (selector) => all(selector).map((element) => element.textContent);
const click = (element) => element.dispatchEvent(new MouseEvent("click"));

function overlapping(elements) {
  const boxes = elements.map((element) => element.getBoundingClientRect()).filter((box) => box.width);
  return boxes.some((a, i) => boxes.slice(i + 1).some((b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1));
}

// Every text that is cut off, leaves its box, or is smaller than `smallest` pixels.
function illegible(smallest) {
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, owner = node.parentElement, range = document.createRange();
    range.selectNodeContents(node);
    const inner = range.getBoundingClientRect();
    if (!inner.width || !node.data.trim() || owner.closest(".mark")) continue;
    const size = parseFloat(getComputedStyle(owner).fontSize) * (owner.getScreenCTM?.().a ?? 1);
    const holder = owner.closest(".box")?.querySelector("rect:last-of-type") ?? owner.closest("svg, .card, #detail, body");
    const outer = holder.getBoundingClientRect();
    if (inner.left < outer.left - 1 || inner.right > outer.right + 1) found.push(`cut: ${node.data}`);
    if (size < smallest) found.push(`${size}px: ${node.data}`);
  }
  for (const box of all(".box")) {
    if (overlapping([...box.querySelectorAll(":scope > text")])) found.push(`crowded: ${box.textContent}`);
  }
  found.push(...text(".box .value, .box .grad").filter((number) => number.includes("…")));
  const sideways = all("html, #panel, #detail, #plot, figure, pre").filter((e) => e.scrollWidth > e.clientWidth + 1);
  return [...found, ...sideways.map((element) => `scrolls sideways: ${element.id || element.tagName}`)];
}

// What `look` gives in each frame of a story, from the first.
function inEveryFrame(look) {
  const scrub = document.getElementById("scrub");
  return Array.from({ length: +scrub.max + 1 }, (_, frame) => {
    scrub.value = frame;
    scrub.dispatchEvent(new Event("input"));
    for (const details of all("#detail details")) details.open = true;
    return look();
  });
}

Object.assign(globalThis, { all, text, click, overlapping, illegible, inEveryFrame });
