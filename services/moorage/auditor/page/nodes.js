// A node's card: its zones, cores and devices, each in the colour of the pod that holds it.

import { button, el, meter, reachable, titled } from "./dom.js";
import { nodeTraffic } from "./traffic.js";
import { bytes, count, cpus, plural, share } from "./words.js";

const COLOURS = 10;
const MOST_SHARING_NAMED = 12;

/** Gives each of a node's pods a colour, derived from its name unless an older pod there has that colour. */
function coloursOf(pods) {
  const colours = new Map();
  const taken = new Set();
  for (const pod of pods.toSorted((a, b) => a.created.localeCompare(b.created))) {
    let colour = [...pod.name].reduce((hash, char) => (hash * 33 + char.codePointAt(0)) % 65521, 7) % COLOURS;
    if (taken.size === COLOURS) taken.clear();
    while (taken.has(colour)) colour = (colour + 3) % COLOURS;
    taken.add(colour);
    colours.set(pod.uid, colour);
  }
  return colours;
}

export function nodeCard({ node, search }, choose) {
  const pods = new Map(node.pods.map((pod) => [pod.uid, pod]));
  const holding = node.pods.filter((pod) => pod.cpus || pod.devices.length);
  const sharing = node.pods.filter((pod) => !holding.includes(pod));
  const colours = coloursOf(holding);
  const reserved = new Set(node.reserved_cpus);
  const nameOf = (pod) => `${pod.namespace}/${pod.name}`;
  const isFound = (pod) => search && `${nameOf(pod)} ${pod.namespace}/${pod.gang}`.toLowerCase().includes(search);

  function paint(element, pod) {
    element.dataset.pod = nameOf(pod);
    element.addEventListener("click", () => choose(pod));
    if (colours.has(pod.uid)) {
      element.classList.add("held");
      element.style.setProperty("--holder", `var(--pod-${colours.get(pod.uid)})`);
    }
    return element;
  }

  function cpu(id) {
    const pod = pods.get(node.pinned[id]);
    const use = pod ? nameOf(pod) : reserved.has(id) ? "reserved" : "shared";
    const square = pod ? paint(el("i.cpu"), pod) : el(`i.cpu.${reserved.has(id) ? "reserved" : ""}`);
    return reachable(titled(square, `CPU ${id}: ${use}`), `${node.name} ${id}`, id === node.zones[0].cores[0]?.[0]);
  }

  function device(each) {
    const holders = each.holders.map((uid) => pods.get(uid)).filter(Boolean);
    const marks = holders.map((pod) => paint(el("i"), pod));
    const kind = `span.device.${each.claims.length ? "claimed" : ""}.${each.taints.length ? "tainted" : ""}`;
    const lines = [...holders.map(nameOf), ...each.claims.map((claim) => `claim ${claim}`), ...each.taints];
    const name = `${each.driver}/${each.name}`;
    const matches = search && name.toLowerCase().includes(search);
    const box = el(`${kind}.${matches ? "found" : ""}`, el("span.marks", marks), el("b", each.name));
    return reachable(titled(box, name, ...lines), `${node.name} ${name}`, each === node.devices[0]);
  }

  function zone(each) {
    const local = node.devices.filter((found) => found.zone === each.id);
    const free = each.memory.total > 0 && `${bytes(each.memory.total - each.memory.used)} free`;
    return el(
      "div.zone",
      el("div.label", titled(el("b", `zone ${each.id}`), `CPUs ${each.cpus}`), el("span.quiet", free)),
      el(
        "div.cores",
        each.cores.map((core) => el("span.core", core.map(cpu))),
      ),
      local.length > 0 && el("div.devices", local.map(device)),
    );
  }

  function tenant(pod) {
    const facts = [
      pod.policy,
      pod.zones.length && `zone ${pod.zones.join(",")}`,
      pod.cpus && `CPUs ${pod.cpus}`,
      pod.devices.join(" "),
      pod.gpus && plural(pod.gpus, "GPU"),
      pod.gang && `gang ${pod.gang}`,
      `class ${pod.network_class}`,
    ];
    const kind = `tenant.${pod.terminating ? "leaving" : ""}.${isFound(pod) ? "found" : ""}`;
    const chip = button(kind, null, el("i"), pod.name, pod.cpus && el("span.quiet", pod.cpus));
    chip.dataset.key = pod.uid;
    return titled(paint(chip, pod), nameOf(pod), ...facts);
  }

  const named = sharing.filter((pod, index) => index < MOST_SHARING_NAMED || isFound(pod));
  const others = sharing.filter((pod) => !named.includes(pod));
  const more = button("tenant", () => more.replaceWith(...others.map(tenant)), `and ${count(others.length)} more`);
  const elsewhere = node.devices.filter((each) => !node.zones.some(({ id }) => id === each.zone));
  const { millicores, memory } = node.load;
  const usage = (label, use, text) =>
    el("span.usage", label, meter(["used", share(use)]), el("b", `${text(use.used)} / ${text(use.total)}`));
  return [
    el(
      "div.title",
      el("h3", node.name),
      node.not_ready && el("span.tag.bad", "NotReady"),
      node.cordoned && el("span.tag.warn", "cordoned"),
      node.gpus.total > 0 && usage("GPUs", node.gpus, count),
      usage("CPU", millicores, cpus),
      usage("memory", memory, bytes),
    ),
    node.taints.length > 0 && el("div.tenants", node.taints.map((taint) => el("span.tag.warn", `taint ${taint}`))),
    node.problem && el("p.problem", node.problem),
    node.zones.length > 0 && el("div.zones", node.zones.map(zone)),
    elsewhere.length > 0 && el("div.devices", elsewhere.map(device)),
    node.pods.length > 0 && el("div.tenants", [...holding, ...named].map(tenant), others.length > 0 && more),
    node.traffic && nodeTraffic(node.traffic),
  ];
}

/** The arrow keys move among a node's CPUs and devices, and Enter or Space opens the pod that holds one. */
export function steer(event) {
  const { target, key } = event;
  if (!target.matches(".cpu, .device") || event.altKey) return;
  const all = [...target.closest(".node").querySelectorAll(".cpu, .device")];
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[key];
  if (step) all[all.indexOf(target) + step]?.focus();
  else if (key === "Enter" || key === " ") (target.querySelector("[data-pod]") ?? target).click();
  else return;
  event.preventDefault();
}

/** Highlights everything that one pod holds. */
export function spotlight(parent, name) {
  for (const element of parent.querySelectorAll("[data-pod]")) {
    element.classList.toggle("lit", element.dataset.pod === name);
  }
}

/** The heading over the nodes of one network domain. */
export function domainTitle({ domains }) {
  return domains.map(({ level, name }) => `${level} ${name}`).join(" / ") || "In no network domain";
}
