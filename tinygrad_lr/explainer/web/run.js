// The findings of a run, over its plots through time.

const MEASURES = {
  activation: "Activations: the rms of each layer's output",
  gradient: "Gradient size: the rms for each layer's weights",
  update: "Update relative to the weights, per step",
};

// The page of a story lies in the data, and opens at the value named `focus`.
function openPass(story, focus) {
  const { step, page } = data.stories[story];
  const name = focus ? `end/${encodeURIComponent(focus)}` : "";
  $("which").textContent = `Step ${step}`;
  $("pass").querySelector("iframe")?.remove();
  $("pass").append(fill(html("iframe", ""), { name, title: "The backward pass", sandbox: "allow-scripts", srcdoc: page }, []));
  $("pass").showModal();
}

function findingCard({ kind, summary, lines, story, focus }, i) {
  return html("div", i ? "card" : "card alarm", html("div", "kicker", `${i + 1} · ${kind}`), html("h2", "", summary), words(lines),
    story !== null && html("p", "", button(`Open the backward pass of step ${data.stories[story].step}`, () => openPass(story, focus))));
}

const tone = (i, n) => `--tone: color-mix(in oklch, var(--value), var(--grad-wire) ${100 * i / Math.max(n - 1, 1)}%)`;
const label = (x) => (x && (Math.abs(x) < 1e-2 || Math.abs(x) >= 1e4) ? x.toExponential(1) : `${+x.toPrecision(3)}`);

// `lines` are lists of [step, value]. The scale is logarithmic unless a value is negative, and
// what a scale cannot show leaves a gap.
function chart(title, lines, [first, last]) {
  const logarithmic = !lines.flat().some(([, y]) => y < 0);
  const [there, back] = logarithmic ? [Math.log10, (y) => 10 ** y] : [Number, Number];
  const height = (y) => (y === null ? NaN : there(y));
  const heights = lines.flat().map(([, y]) => height(y)).filter(Number.isFinite);
  const heading = html("h3", "", title, logarithmic && heights.length && html("span", "hint", " log scale"));
  if (!heights.length) return html("div", "card", heading, html("p", "hint", "Nothing but zeros, or nothing finite, was measured."));
  const low = Math.min(...heights), span = Math.max(Math.max(...heights) - low, 0.01);
  const across = (step) => 100 * (step - first) / (last - first || 1);
  const path = (line) => line.map(([step, y], i) => {
    const joined = i && Number.isFinite(height(line[i - 1][1]));
    return Number.isFinite(height(y)) ? `${joined ? "L" : "M"}${across(step)} ${100 - 100 * (height(y) - low) / span}h0` : "";
  }).join("");
  const marks = data.findings.filter(({ step }) => step >= first && step <= last);
  const axis = (kind, labels) => html("div", `hint axis ${kind}`, labels.map((text) => html("span", "", text)));
  return html("div", "card", heading, html("figure", "chart",
    axis("up", [0, 0.5, 1].map((part) => label(back(low + part * span)))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      marks.map(({ step, kind }) => svg("path", { class: "found", d: `M${across(step)} 0V100` }, svg("title", {}, kind))),
      lines.map((line, i) => svg("path", { d: path(line), style: tone(i, lines.length), "data-line": i }))),
    axis("along", [`step ${first}`, `${last}`])));
}

function legend(layers, charts) {
  const buttons = layers.map((layer, i) => fill(button(layer.name, () => {
    const alone = buttons[i].ariaPressed !== "true";
    buttons.forEach((other, j) => (other.ariaPressed = alone && i === j));
    for (const path of charts.flatMap((chart) => [...chart.querySelectorAll("[data-line]")])) {
      path.classList.toggle("aside", alone && +path.dataset.line !== i);
    }
  }), { style: tone(i, layers.length), "aria-pressed": false }, []));
  return html("div", "legend", buttons);
}

function curves({ title, losses, layers, stories, range }) {
  const charts = Object.entries(MEASURES).map(([key, name]) => chart(name, layers.map((layer) => layer[key] ?? []), range));
  return html("div", "", html("h2", "", title), html("div", "charts", chart("Loss", [losses], range), charts), legend(layers, charts),
    stories.length && html("div", "passes", "Open the backward pass of",
      stories.map((story) => button(`step ${data.stories[story].step}`, () => openPass(story)))));
}

$("back").onclick = () => $("pass").close();
document.title = $("title").textContent = data.title;
fill($("findings"), {}, [data.findings.map(findingCard), words(data.notes)]);
fill($("curves"), {}, data.objectives.map(curves));
