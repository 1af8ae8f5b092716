// Traffic by class, for the cluster and for one node.

import { el, meter, titled } from "./dom.js";
import { count, plural, rate } from "./words.js";

const CLASSES = ["SYSTEM", "LS", "BE"];
const DIRECTIONS = ["egress", "ingress"];

const sum = (flow) => flow.rates.reduce((a, b) => a + b);

function bar(flow) {
  const parts = CLASSES.map((name, index) => [name, flow.rates[index] / flow.capacity]);
  return titled(meter(...parts), ...CLASSES.map((name, index) => `${name}: ${rate(flow.rates[index])}`));
}

/** The shaped directions with their flows. One that is not shaped has no capacity, and is left out. */
const flowsOf = (traffic) => DIRECTIONS.map((name) => [name, traffic?.[name]]).filter(([, flow]) => flow?.capacity);

const usage = ([name, flow]) =>
  el("span.usage", name, bar(flow), el("b", `${rate(sum(flow))} / ${rate(flow.capacity)}`));

export const nodeTraffic = (traffic) => el("div.flows", flowsOf(traffic).map(usage));

export function clusterTraffic({ traffic, pods_by_class }) {
  const flows = flowsOf(traffic);
  const rows = CLASSES.map((name, index) =>
    el(
      "tr",
      el("th", el(`i.swatch.${name}`), name),
      el("td", count(pods_by_class[name])),
      flows.map(([, flow]) => el("td", rate(flow.rates[index]))),
    ),
  );
  return [
    traffic && nodeTraffic(traffic),
    el(
      "table",
      el(
        "tr.quiet",
        el("th", "class"),
        el("td", "pods"),
        flows.map(([name]) => el("td", name)),
      ),
      rows,
    ),
    el(
      "p.quiet",
      traffic
        ? `Rates are summed across ${plural(traffic.nodes, "shaped node")}.`
        : "Rates appear once an enforcer shapes a node with tc.",
    ),
  ];
}
