// Elements are only ever made here, from text nodes, so a name or label can never become markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const tint = (index) => `tint${index % 6}`;

export const clock = (seconds) =>
  `${Math.floor(seconds / 3600) || ""}${new Date(seconds * 1000).toISOString().slice(seconds < 3600 ? 14 : 13, 19)}`;

// Calls `step` again and again, `pause` milliseconds apart, but not while the tab is hidden.
export async function repeat(step, pause, failed) {
  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  for (;;) {
    while (document.hidden) await sleep(200);
    try {
      await step();
      if (pause) await sleep(pause);
    } catch (error) {
      failed(error);
      await sleep(1000);
    }
  }
}

export async function get(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(15000) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}
