// Moving through the frames, by button, key, search and address.

function go(frame, picked = null) {
  state.frame = Math.min(frames.length - 1, Math.max(0, frame));
  state.picked = picked;
  $("scrub").value = state.frame;
  const now = frames[state.frame];
  $("detail").replaceChildren(html("div", "", picked ? showLeaf(picked) : SHOW[now.kind](now)));
  $("detail").scrollTop = $("panel").scrollTop = 0; // on a phone it is the whole panel that scrolls
  paint();
  reveal();
}

function seek(frame, picked) {
  play(false);
  go(frame, picked);
  writeAddress();
}

// "#7" is frame 7, and "#7/w" has the value w picked as well. Within another page there is no
// address, and the name of the iframe stands in for it.
function writeAddress() {
  const picked = state.picked ? `/${encodeURIComponent(state.picked.name)}` : "";
  if (location.protocol !== "about:") history.replaceState(null, "", `#${state.frame}${picked}`);
}

function followAddress() {
  const [frame, name] = (location.protocol === "about:" ? window.name : location.hash.slice(1)).split("/");
  const value = values.find((value) => encodeURIComponent(value.name) === name);
  play(false);
  go(frame === "end" ? Infinity : Math.trunc(frame) || 0);
  if (value) find(value);
}

// Opens the modules around a value, and picks it.
function find(value) {
  const closed = rows[value.row].modules.filter((module) => module.closed);
  for (const module of closed) module.closed = false;
  if (closed.length) draw();
  pick(value);
}

function search() {
  const wanted = $("search").value.trim().toLowerCase();
  const name = (value) => value.name.toLowerCase();
  const found = values.find((value) => name(value) === wanted) ?? values.find((value) => name(value).includes(wanted));
  $("search").setCustomValidity(found ? "" : "No value has such a name");
  if ($("search").reportValidity() && wanted) find(found);
}

function showAlarm() {
  go(data.alarm.backward ? turn : 0); // an op is picked in the pass that is on show
  find(values[data.alarm.value]);
}

function pick(value) {
  if (!value.op || (!data.hasForward && !value.visited)) seek(state.frame, value);
  else seek(state.frame >= turn ? value.visited ?? value.born : value.born);
}

function play(on) {
  clearInterval(state.timer);
  $("play").textContent = on ? "Pause" : "Play";
  const advance = () => {
    go(state.frame === frames.length - 1 ? 0 : state.frame + 1);
    if (state.frame === frames.length - 1) seek(state.frame);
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
  play: () => (state.timer ? seek(state.frame) : play(true)),
  forward: () => seek(0),
  backward: () => seek(turn),
  expand: () => foldAll(Infinity),
  collapse: () => foldAll(0),
  "zoom-in": () => zoom(1.25),
  "zoom-out": () => zoom(0.8),
};
const keys = {
  ArrowLeft: actions.previous, ArrowRight: actions.next, " ": actions.play, b: actions.backward,
  Home: actions.forward, End: () => seek(Infinity), "+": actions["zoom-in"], "-": actions["zoom-out"],
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
$("scrub").oninput = () => seek(+$("scrub").value);
$("search").onchange = search;
$("search").oninput = () => $("search").setCustomValidity("");
addEventListener("resize", scale);
addEventListener("hashchange", followAddress);
addEventListener("keydown", (event) => {
  const taken = event.target === $("search") || (event.key === " " && event.target.matches?.("button, summary"));
  if (!keys[event.key] || taken || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
});

document.title = $("title").textContent = `The backward pass of ${output.name}`;
$("notes").textContent = data.notes.join(" ");
$("scrub").max = frames.length - 1;
$("forward").hidden = !data.hasForward;
$("forward").style.flexGrow = turn;
$("backward").style.flexGrow = frames.length - 1 - turn;
$("expand").hidden = $("collapse").hidden = !foldable.length;
if (values.some((value) => size(value.shape) > 1)) $("legend").lastChild.append(" (rms)");
$("search").hidden = values.length <= 12;
$("names").append(...values.filter((value) => value.named).map((value) => new Option(value.name)));
if (data.alarm) fill($("alarm"), {}, [words([data.alarm.summary]), values[data.alarm.value] && button("Show where", showAlarm)]);
plotLayers();
closeToFit();
draw();
followAddress();
