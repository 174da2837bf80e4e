// What a run leaves on the page. A program's words only ever become text, never markup.

export const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// On a narrow screen, the one of "code", "output" and "page" to show.
export function showView(name) {
  for (const button of $("views").children) {
    button.setAttribute("aria-pressed", button.value === name);
    $(button.value).classList.toggle("shown", button.value === name);
  }
}

export function clearOutput() {
  $("output").replaceChildren();
}

let scrolling;
export function print(text, className) {
  if (text) $("output").append(className ? make("span", { className, textContent: text }) : text);
  cancelAnimationFrame(scrolling);
  scrolling = requestAnimationFrame(() => ($("output").scrollTop = $("output").scrollHeight));
}

// The pages of tl.explain and tl.watch. The sandbox keeps their scripts away from this page.
export function showPages(pages) {
  const show = ({ title, html }) =>
    $("frame").replaceChildren(make("iframe", { sandbox: "allow-scripts", title, srcdoc: html }));
  $("pages").replaceChildren(...pages.map(({ title }) => new Option(title)));
  $("pages").hidden = pages.length < 2;
  $("pages").onchange = () => show(pages[$("pages").selectedIndex]);
  $("frame").replaceChildren();
  if (pages.length) show(pages[0]);
}
