// Drawing a zone or a line on the picture, to get its YAML. Points are in 0–1, as the stages take them.

import { byId, svg } from "./dom.js";

const TOOLS = {
  zone: { least: 3, most: Infinity, hint: "Tap the zone's corners in order. Drag a corner to move it." },
  line: { least: 2, most: 2, hint: "Tap the line's two ends. Drag an end to move it." },
};
const GRIP = 18; // How near, in pixels, a finger must come to take hold of a point.

const sketch = byId("sketch");
const picture = byId("picture");
let tool = null;
let points = [];
let held = -1;

function draw() {
  for (const name in TOOLS) byId(name).setAttribute("aria-pressed", name === tool);
  sketch.toggleAttribute("hidden", !tool);
  byId("drawing").hidden = !tool;
  if (!tool) return;
  const { width, height } = sketch.getBoundingClientRect();
  const pixels = points.map(([x, y]) => [x * width, y * height]);
  sketch.replaceChildren(
    svg("polygon", { points: pixels.join(" ") }),
    ...pixels.map(([cx, cy]) => svg("circle", { cx, cy, r: 6 })),
  );
  const enough = points.length >= TOOLS[tool].least;
  const list = points.map((point) => `[${point.join(", ")}]`).join(", ");
  byId("hint").textContent = TOOLS[tool].hint;
  byId("yaml").textContent = enough ? `{use: ${tool}, points: [${list}]}` : "";
  byId("copy").disabled = !enough;
  byId("undo").disabled = !points.length;
}

function locate({ clientX, clientY }) {
  const { left, top, width, height } = sketch.getBoundingClientRect();
  const parts = [(clientX - left) / width, (clientY - top) / height];
  return parts.map((part) => +Math.min(1, Math.max(0, part)).toFixed(3));
}

sketch.onpointerdown = (event) => {
  const [x, y] = locate(event);
  const { width, height } = sketch.getBoundingClientRect();
  held = points.findIndex(([px, py]) => Math.hypot((px - x) * width, (py - y) * height) < GRIP);
  if (held < 0) {
    if (points.length === TOOLS[tool].most) points = [];
    held = points.push([x, y]) - 1;
  }
  sketch.setPointerCapture(event.pointerId);
  draw();
};
sketch.onpointermove = (event) => {
  if (held < 0) return;
  points[held] = locate(event);
  draw();
};
sketch.onpointerup = sketch.onpointercancel = () => (held = -1);

for (const name in TOOLS) {
  byId(name).onclick = () => {
    tool = tool === name ? null : name;
    points = [];
    draw();
  };
}
byId("undo").onclick = () => {
  points.pop();
  draw();
};
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("yaml"));
  document.execCommand("copy"); // navigator.clipboard does not exist on a plain-HTTP page off loopback.
};
new ResizeObserver(draw).observe(picture);
