// A node's card: its zones, cores and devices, each in the colour of the pod that holds it.

import { button, el, meter, titled } from "./dom.js";
import { nodeTraffic } from "./traffic.js";
import { bytes, count, cpus, share } from "./words.js";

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
    if (pod) return titled(paint(el("i.cpu"), pod), `CPU ${id}: ${nameOf(pod)}`);
    return reserved.has(id)
      ? titled(el("i.cpu.reserved"), `CPU ${id}: reserved`)
      : titled(el("i.cpu"), `CPU ${id}: shared`);
  }

  function device(each) {
    const holders = each.holders.map((uid) => pods.get(uid)).filter(Boolean);
    const marks = holders.map((pod) => paint(el("i"), pod));
    const kind = `span.device.${each.claims.length ? "claimed" : ""}.${each.taints.length ? "tainted" : ""}`;
    const lines = [...holders.map(nameOf), ...each.claims.map((claim) => `claim ${claim}`), ...each.taints];
    return titled(el(kind, el("span.marks", marks), el("b", each.name)), `${each.driver}/${each.name}`, ...lines);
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
      pod.gang && `gang ${pod.gang}`,
      `class ${pod.network_class}`,
    ];
    const kind = `tenant.${pod.terminating ? "leaving" : ""}.${search && nameOf(pod).includes(search) ? "found" : ""}`;
    const chip = button(kind, null, el("i"), pod.name, pod.cpus && el("span.quiet", pod.cpus));
    return titled(paint(chip, pod), nameOf(pod), ...facts);
  }

  const named = sharing.filter((pod, index) => index < MOST_SHARING_NAMED || (search && nameOf(pod).includes(search)));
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
      node.cordoned && el("span.tag.warn", "cordoned"),
      usage("CPU", millicores, cpus),
      usage("memory", memory, bytes),
    ),
    node.problem && el("p.problem", node.problem),
    node.zones.length > 0 && el("div.zones", node.zones.map(zone)),
    elsewhere.length > 0 && el("div.devices", elsewhere.map(device)),
    node.pods.length > 0 && el("div.tenants", [...holding, ...named].map(tenant), others.length > 0 && more),
    node.traffic && nodeTraffic(node.traffic),
  ];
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
