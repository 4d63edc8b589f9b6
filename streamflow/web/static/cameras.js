// The camera in focus, large and at its full rate, and a slower thumbnail of each.

import { byId, clock, get, html } from "./dom.js";

export const view = { focus: null };

const WIDTHS = [640, 960, 1280, 1920]; // Few, so that viewers share encodings.
const THUMBNAIL = 320;
const IDLE = 3; // After this many seconds a picture is marked as old.
const tiles = new Map();
const painting = {};
let chosen = null; // By name: a camera that restarts comes back with another id.
let seen;

// Replacing `seen` also disowns the requests that are under way.
export function forgetPictures() {
  seen = { picture: 0, thumbnails: 0 };
}
forgetPictures();

function focusOn(id) {
  if (id === view.focus) return;
  view.focus = id;
  byId("picture").hidden = true;
  forgetPictures();
}

function addTile({ id, name }) {
  const tile = html("button", { title: name }, html("img", { alt: "" }), html("span", {}, name));
  tile.onclick = () => {
    chosen = name;
    focusOn(id);
  };
  tiles.set(id, tile);
}

export function listCameras(cameras, focus) {
  focusOn(focus);
  if (cameras.length !== tiles.size || cameras.some(({ id }) => !tiles.has(id))) {
    for (const tile of tiles.values()) URL.revokeObjectURL(tile.firstChild.src);
    tiles.clear();
    cameras.forEach(addTile);
    byId("cameras").replaceChildren(...tiles.values());
    byId("cameras").hidden = tiles.size < 2;
    forgetPictures();
    focusOn(cameras.find(({ name }) => name === chosen)?.id ?? focus);
  }
  for (const { id, name, size, idle } of cameras) {
    const stale = !size || idle > IDLE;
    tiles.get(id).setAttribute("aria-pressed", id === view.focus);
    tiles.get(id).classList.toggle("stale", stale);
    if (id !== view.focus) continue;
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
  image.hidden = false;
  await image.decode().finally(() => URL.revokeObjectURL(old));
}

async function update(kind, query, images) {
  const asked = seen;
  const form = await (await get("pictures", { after: asked[kind], ...query })).formData();
  await painting[kind]; // One picture is fetched while the one before it is decoded.
  if (asked !== seen) return;
  seen[kind] = form.get("version");
  painting[kind] = Promise.allSettled(images.map(([id, image]) => form.has(id) && paint(image, form.get(id))));
}

export async function showPicture() {
  const needed = byId("screen").clientWidth * Math.min(devicePixelRatio, 2);
  const width = WIDTHS.find((width) => width >= needed) ?? WIDTHS.at(-1);
  const redrawn = new Promise(requestAnimationFrame); // A batch run can be faster than any screen.
  if (view.focus !== null) await update("picture", { only: view.focus, width }, [[view.focus, byId("picture")]]);
  await redrawn;
}

export async function showThumbnails() {
  const images = [...tiles].map(([id, tile]) => [id, tile.firstChild]);
  if (images.length > 1) await update("thumbnails", { width: THUMBNAIL }, images);
}
