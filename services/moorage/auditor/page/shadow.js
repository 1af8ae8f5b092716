// The report of shadow mode: what the cluster's own schedulers did, beside what Moorage would have done.
import { el } from "./dom.js";
import { count, plural } from "./words.js";

export function shadowReport(report) {
  const figures = [
    ["Pods that straddle zones", report.straddling_pods],
    ["GPUs stranded without CPU or memory", report.stranded_gpus],
    ["GPUs left free on partly used nodes", report.fragmented_gpus],
  ];
  return [
    el("p", `Moorage agrees on whether the pod fits for ${count(report.agreed)} of ${plural(report.pods, "pod")}.`),
    el(
      "table",
      el("tr.quiet", el("td", "Of the pods that both place"), el("td", "actual"), el("td", "Moorage")),
      figures.map(([name, each]) => el("tr", [name, count(each.actual), count(each.moorage)].map((x) => el("td", x)))),
    ),
    section("Waited, and Moorage would have started them", report.would_start, pod),
    section("Started, and Moorage would have kept them waiting", report.would_wait, pod),
    section("CPUs and devices straddle zones", report.straddling, pod),
    section("Stranded GPUs", report.stranding, pod),
    section("Gangs on more racks than they need", report.wide_gangs, gang),
    section("Rules that Moorage would refuse", report.rules, rule),
  ];
}

function section(title, { total, items }, draw) {
  const more = total > items.length && el("p.quiet", `and ${count(total - items.length)} more`);
  return [el("h3", `${title}: ${count(total)}`), items.map((item) => el("div.finding", draw(item))), more];
}

const pod = (found) => [
  el("b", found.pod),
  el("span.quiet", `${found.scheduler}: ${choice(found.actual)}`),
  el("span", `Moorage: ${choice(found.moorage)}`),
];

const gang = (found) => [
  el("b", found.gang),
  el("span.quiet", `${plural(found.pods, "pod")} on ${found.racks} racks, with room in ${found.fewest_racks}`),
  el("span", `Moorage: ${found.racks_under_moorage ? plural(found.racks_under_moorage, "rack") : "it would wait"}`),
];

const rule = (found) => [el("span", found.message), el("span.quiet", `${count(found.count)}: ${found.holders.join(", ")}`)];

function choice({ node, refusal, cpu_zones, device_zones, stranded_gpus }) {
  if (refusal) return `${refusal.reason}: ${refusal.message ?? ""}`;
  const zones = (what, ids) => ids && `${what} in ${ids.length > 1 ? "zones" : "zone"} ${ids.join(", ")}`;
  const stranded = stranded_gpus > 0 && `strands ${plural(stranded_gpus, "GPU")}`;
  return [`on ${node}`, zones("CPUs", cpu_zones), zones("devices", device_zones), stranded].filter(Boolean).join("; ");
}
