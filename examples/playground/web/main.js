// The playground: which program is open, its saved edits, and the buttons.
//
// The address says what is open: "#abalone.py" is from the menu, and "#abalone.py/eJw..." carries a
// program. Edits are saved under the address, so opening a link never overwrites any.
import { Editor } from "./editor.js";
import { pack, unpack } from "./links.js";
import { Python } from "./python.js";
import "./divider.js";
import { $, clearOutput, print, showPages, showView } from "./results.js";

const site = await (await fetch("playground.json")).json();
const editor = new Editor($("editor"), saveEdits);
const linkEntry = new Option("From a link"); // the latest stays in the menu, to come back to
let program; // {name, source, address}, where source is the text before any edits
let job = null; // the run that is going on, or is waiting for Python: {source, asked}

const say = (text) => ($("status").textContent = text);

function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = !text;
}

// Edits

const key = () => `tinygrad_lr:${location.pathname.replace(/index\.html$/, "")}#${program.address}`;

function savedEdits() {
  try {
    return localStorage.getItem(key());
  } catch {
    return null; // storage is switched off, which saveEdits will say
  }
}

function saveEdits() {
  try {
    if (editor.text === program.source) localStorage.removeItem(key());
    else localStorage.setItem(key(), editor.text);
  } catch {
    notify("This browser will not keep your edits. Use Share, and keep the link.");
  }
}

// Programs

async function programAt(address) {
  const [name, packed] = address.split("/");
  const listed = site.programs.find((program) => program.name === name);
  if (packed !== undefined) return { name: listed?.name ?? "program.py", source: await unpack(packed), address };
  if (!listed) throw new Error("there is no such program");
  return { ...listed, address };
}

async function followAddress() {
  const first = site.programs[0].name;
  const address = location.hash.slice(1);
  const found = await programAt(address || first).catch(() => null);
  if (address !== location.hash.slice(1)) return; // it changed again meanwhile
  stop();
  program = found ?? (await programAt(first));
  const linked = program.address.includes("/");
  if (!found) notify("This link is incomplete, or too long to open. Here is the first example instead.");
  else notify(linked ? "This program came in a link. Read it before you press Run." : "");
  if (linked) $("menu").prepend(Object.assign(linkEntry, { value: address }));
  $("menu").value = program.address;
  editor.open(savedEdits() ?? program.source);
  clearOutput();
  showPages([]);
  showView("code");
  if (python.state === "idle") say("Ready.");
}

async function share() {
  try {
    $("link").value = new URL(`#${program.name}/${await pack(editor.text)}`, location.href);
  } catch (error) {
    return notify(`There is no link: ${error.message}.`);
  }
  $("sharing").showModal();
  $("link").select();
}

// Running

const python = new Python(site, {
  loading({ share }) {
    $("progress").hidden = false;
    if (share < 1) $("progress").value = share;
    else $("progress").removeAttribute("value");
    const text = share < 1 ? `Loading Python, ${Math.round(site.size / 1e6)} MB…` : "Starting Python…";
    if ($("status").textContent !== text) say(text); // a screen reader would repeat it
  },
  ready() {
    $("progress").hidden = true;
    say("Ready.");
  },
  started: () => say("Running…"),
  output: ({ text }) => print(text),
  done({ pages, problem }) {
    const { source, asked } = job;
    setJob(null);
    showPages(pages);
    say(!problem ? "Done." : problem.line ? `Look at line ${problem.line}.` : "Look at the output.");
    if (problem) print(problem.text, "error");
    if (problem?.line && source === editor.text) editor.showProblem(problem.line, problem.message);
    if (asked && problem?.line) showView("code");
    else if (asked && !problem && pages.length) showView("page");
  },
  failed({ reason }) {
    setJob(null);
    $("progress").hidden = true;
    say("Python has failed. Run starts it again.");
    // A recursion can overflow the browser's stack. Pyodide then prints where it was, and dies.
    const line = $("output").textContent.match(/most recent call first[^]*?"\/lesson\/.*", line (\d+)/)?.[1];
    print(`Python has failed: ${reason}\n`, "error");
    if (line) editor.showProblem(+line, reason);
    showView(line ? "code" : "output");
  },
});

function setJob(next) {
  job = next;
  if (!job && document.activeElement === $("stop")) $("run").focus();
  $("stop").disabled = !job;
}

function run(asked) {
  setJob({ source: editor.text, asked });
  clearOutput();
  editor.clearProblem();
  if (asked) showView("output");
  python.run(program.name, job.source);
}

function stop() {
  if (!job) return;
  python.stop();
  setJob(null);
  showPages([]);
  print("Stopped.\n", "error");
}

// Controls

for (const [label, programs] of Map.groupBy(site.programs, ({ group }) => group)) {
  const group = Object.assign(document.createElement("optgroup"), { label });
  group.append(...programs.map(({ title, name }) => new Option(title, name)));
  $("menu").append(group);
}
$("menu").onchange = () => (location.hash = $("menu").value);
$("run").onclick = () => run(true);
$("stop").onclick = stop;
$("reset").onclick = () => editor.replace(program.source);
$("share").onclick = share;
$("copy").hidden = !navigator.clipboard; // there is none over plain http
$("copy").onclick = () => navigator.clipboard.writeText($("link").value);
for (const button of $("views").children) button.onclick = () => showView(button.value);
addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  run(true);
});
addEventListener("hashchange", followAddress);
addEventListener("storage", (event) => event.key === key() && editor.open(event.newValue ?? program.source));

await followAddress();
// Only the first example runs unasked, and only as it came: an edit could be an endless loop.
if (program.address === site.programs[0].name && editor.text === program.source) run(false);
