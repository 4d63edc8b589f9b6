// The latency plot: one line for each picture, and for each result that is read through latest().

import { byId, html, svg, tint } from "./dom.js";

const MARGIN = { left: 52, right: 4, top: 8, bottom: 20 };

const duration = (seconds) => (seconds >= 1 ? `${+seconds.toFixed(1)} s` : `${Math.round(seconds * 1000)} ms`);

function roundUp(seconds) {
  const power = 10 ** Math.floor(Math.log10(seconds));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= seconds);
}

export function showPlot(series, now) {
  const plot = byId("plot");
  const span = now < 20 ? 20 : 60;
  const right = plot.clientWidth - MARGIN.right;
  const bottom = plot.clientHeight - MARGIN.bottom;
  const top = roundUp(Math.max(0.01, ...series.flatMap(({ points }) => points.map(([, delay]) => delay))));
  const x = (time) => right - ((now - time) / span) * (right - MARGIN.left);
  const y = (delay) => bottom - (delay / top) * (bottom - MARGIN.top);

  const rules = [0, top / 2, top].flatMap((delay) => [
    svg("path", { class: "rule", d: `M${MARGIN.left} ${y(delay)}H${right}` }),
    svg("text", { x: MARGIN.left - 8, y: y(delay) + 4, "text-anchor": "end" }, duration(delay)),
  ]);
  const ticks = [[span, "start"], [span / 2, "middle"], [0, "end"]].map(([ago, anchor]) =>
    svg("text", { x: x(now - ago), y: bottom + 16, "text-anchor": anchor }, ago ? `${ago} s ago` : "now"),
  );
  const lines = series.map(({ points }, line) => {
    const steps = points.map(([time, delay], index) => {
      const joined = index && time - points[index - 1][0] < 5;
      return `${joined ? "L" : "M"}${x(time)} ${y(delay)}h0`;
    });
    return svg("path", { class: `trace ${tint(line)}`, d: steps.join("") });
  });
  plot.replaceChildren(...rules, ...ticks, ...lines);
  byId("legend").replaceChildren(
    ...series.map(({ name, points }, line) =>
      html("li", { class: tint(line) }, name, html("b", {}, points.length ? duration(points.at(-1)[1]) : "–")),
    ),
  );
}
