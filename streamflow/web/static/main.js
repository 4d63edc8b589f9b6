import { forgetPictures, listCameras, showPicture, showThumbnails, view } from "./cameras.js";
import { byId, clock, get, html, repeat } from "./dom.js";
import { showGraph } from "./graph.js";
import { showPlot } from "./plot.js";
import "./sketch.js";

history.replaceState(null, "", location.pathname); // The token is in a cookie by now.

function showStatus(text, kind) {
  Object.assign(byId("status"), { textContent: text, className: kind });
}

function showEvents(events) {
  const rows = events.map(({ time, name, kind, details }) =>
    html(
      "li",
      {},
      html("time", { class: "faint" }, clock(time)),
      html("b", {}, name),
      html("span", { class: "kind" }, kind),
      html("span", { class: "faint details", title: details }, details),
    ),
  );
  byId("events").replaceChildren(...rows);
}

async function refresh() {
  const asked = view.focus;
  const { cameras, focus, run } = await (await get("state", { focus: asked ?? "" })).json();
  if (asked !== view.focus) return;
  listCameras(cameras, focus);
  if (!run) return showStatus("No camera", "warn");
  showStatus(`${run.live ? "Live" : "Batch"} · ${clock(run.now)}`, "good");
  byId("bottleneck").textContent = run.bottleneck;
  byId("latency").hidden = !run.live;
  showPlot(run.delays, run.now);
  showEvents(run.events);
  showGraph(run.nodes);
}

function lost(error) {
  console.debug(error);
  showStatus("Stopped or out of reach", "bad");
  forgetPictures(); // What answers next may be a new run.
}

repeat(refresh, 500, lost);
repeat(showPicture, 0, lost);
repeat(showThumbnails, 200, lost);
