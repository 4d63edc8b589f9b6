// The camera in focus, large, and a thumbnail of each.

import { byId, clock, get, html } from "./dom.js";

export const view = { focus: null, version: 0 };

const WIDTHS = [640, 960, 1280, 1920]; // Few, so that viewers share encodings.
const IDLE = 3; // After this many seconds a picture is marked as old.
const tiles = new Map();

function focusOn(id) {
  if (id === view.focus) return;
  Object.assign(view, { focus: id, version: 0 });
  byId("picture").hidden = true;
}

function addTile({ id, name }) {
  const tile = html("button", { title: name }, html("img", { alt: "" }), html("span", {}, name));
  tile.onclick = () => focusOn(id);
  tiles.set(id, tile);
}

export function listCameras(cameras, focus) {
  focusOn(focus);
  const list = byId("cameras");
  const ids = cameras.map(({ id }) => id);
  if (ids.length !== tiles.size || ids.some((id) => !tiles.has(id))) {
    for (const tile of tiles.values()) URL.revokeObjectURL(tile.firstChild.src);
    tiles.clear();
    cameras.forEach(addTile);
    list.replaceChildren(...tiles.values());
    list.hidden = tiles.size < 2;
    view.version = 0;
  }
  for (const { id, name, size, idle } of cameras) {
    const stale = !size || idle > IDLE;
    tiles.get(id).setAttribute("aria-pressed", id === focus);
    tiles.get(id).classList.toggle("stale", stale);
    if (id !== focus) continue;
    if (size) byId("screen").style.setProperty("--ratio", size[0] / size[1]);
    byId("camera").textContent = name;
    byId("size").textContent = size?.join(" × ") ?? "";
    byId("idle").hidden = !stale;
    byId("idle").textContent = size ? `No new picture for ${clock(idle)}` : "Waiting for the first picture";
  }
}

async function paint(image, blob) {
  const old = image.src;
  image.src = URL.createObjectURL(blob);
  await image.decode();
  image.hidden = false;
  URL.revokeObjectURL(old);
}

export async function showPictures() {
  const { focus, version } = view;
  if (focus === null) return new Promise((resolve) => setTimeout(resolve, 30));
  const needed = byId("screen").clientWidth * Math.min(devicePixelRatio, 2);
  const width = WIDTHS.find((width) => width >= needed) ?? WIDTHS.at(-1);
  const form = await (await get("pictures", { after: version, focus, width })).formData();
  if (view.focus !== focus) return;
  if (view.version === version) view.version = Number(form.get("version"));
  const targets = tiles.size > 1 ? [...tiles].map(([id, tile]) => [id, tile.firstChild]) : [];
  targets.push([focus, byId("picture")]);
  await Promise.allSettled(targets.map(([id, image]) => form.has(id) && paint(image, form.get(id))));
  await new Promise(requestAnimationFrame); // A batch run can be faster than any screen.
}
