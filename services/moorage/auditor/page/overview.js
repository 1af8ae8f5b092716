// The totals, the map of all nodes, the pending pods, and the buttons that turn pages.

import { button, el, meter } from "./dom.js";
import { bytes, count, cpus, share, withoutTrial } from "./words.js";

export function totals({ nodes, bound_pods, pending_pods, load }) {
  const tile = (label, value, note, ...rest) =>
    el("div.card.tile", el("span.quiet", label), el("div", el("b", value), el("span.quiet", note)), rest);
  const use = (label, amounts, text) =>
    tile(label, text(amounts.used), `of ${text(amounts.total)}`, meter(["used", share(amounts)]));
  const all = bound_pods + pending_pods;
  return [
    tile("Nodes", count(nodes)),
    tile(
      "Pods bound",
      count(bound_pods),
      `and ${count(pending_pods)} pending`,
      meter(["used", bound_pods / all], ["waiting", pending_pods / all]),
    ),
    use("CPUs requested", load.millicores, cpus),
    use("CPUs pinned", load.pinned_cpus, count),
    use("Memory requested", load.memory, bytes),
    use("GPUs and devices held", load.devices, count),
  ];
}

const MAP_HEIGHT = 96;

/** Draws one square for each node, column by column. Returns a function from a point to the index of its node. */
export function drawMap(canvas, { loads, marked }, first, last) {
  const width = canvas.clientWidth;
  const side = Math.max(2, Math.min(16, Math.floor(Math.sqrt((width * MAP_HEIGHT) / loads.length))));
  const rows = Math.ceil(loads.length / Math.max(Math.floor(width / side), 1));
  const gap = side > 3 ? 1 : 0;
  canvas.width = width * devicePixelRatio;
  canvas.height = rows * side * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const [usual, onPage, unusable] = ["--accent", "--warn", "--marked"].map((name) => style.getPropertyValue(name));
  const marks = new Set(marked);
  pen.scale(devicePixelRatio, devicePixelRatio);
  loads.forEach((percent, index) => {
    const shown = index >= first && index < last;
    pen.fillStyle = marks.has(index) ? unusable : shown ? onPage : usual;
    pen.globalAlpha = Math.max(0.1 + 0.009 * percent, shown || marks.has(index) ? 0.5 : 0);
    pen.fillRect(Math.floor(index / rows) * side, (index % rows) * side, side - gap, side - gap);
  });
  return (x, y) => Math.min(Math.floor(x / side) * rows + Math.floor(y / side), loads.length - 1);
}

export function pages({ offset, total, size }, turnTo) {
  if (total <= size && offset === 0) return [];
  const turn = (sign, label, to) => {
    const element = button("step", () => turnTo(Math.max(to, 0)), sign);
    element.disabled = to >= total || to <= -size;
    element.ariaLabel = label;
    return element;
  };
  const range = `${count(offset + 1)}–${count(Math.min(offset + size, total))} of ${count(total)}`;
  return [el("span.quiet", range), turn("‹", "Previous page", offset - size), turn("›", "Next page", offset + size)];
}

const tone = (reason) =>
  ["Unschedulable", "Queued"].includes(reason) || reason.startsWith("Waiting") ? "warn" : "bad";

export const reasons = (counts) =>
  Object.entries(counts).map(([reason, pods]) => el(`span.tag.${tone(reason)}`, `${count(pods)} ${reason}`));

export function waitingPod(pod, choose) {
  const row = button(
    "waiting",
    () => choose(pod),
    el(
      "span.label",
      el("b", el("span.quiet", `${pod.namespace}/`), pod.name),
      el(`span.reason.${tone(pod.reason)}`, pod.reason),
    ),
    el("span.message", withoutTrial(pod.message) || `${pod.scheduler} has not answered yet`),
  );
  row.dataset.key = pod.uid;
  return row;
}
