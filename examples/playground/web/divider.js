// The bar between the code and the picture, which a pointer or the arrow keys can move.

const divider = document.getElementById("divider");

function moveTo(x) {
  const percent = Math.round(Math.min(80, Math.max(20, (100 * x) / innerWidth)));
  divider.parentElement.style.setProperty("--split", `${percent}%`);
  divider.setAttribute("aria-valuenow", percent);
}

divider.onpointerdown = (event) => {
  event.preventDefault(); // or the drag would select text
  divider.setPointerCapture(event.pointerId);
};
divider.onpointermove = ({ pointerId, clientX }) => divider.hasPointerCapture(pointerId) && moveTo(clientX);
divider.onkeydown = ({ key }) => {
  const side = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (side) moveTo(divider.offsetLeft + (side * innerWidth) / 20);
};
