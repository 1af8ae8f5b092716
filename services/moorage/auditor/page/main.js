// The page's state, and the loop that fetches what it shows. Only one round of API requests runs at a time.

import { readAddress, writeAddress } from "./address.js";
import { Refusal, ask, background, hasToken, keepToken } from "./client.js";
import { byId, el, printable, show, showEach } from "./dom.js";
import { domainTitle, nodeCard, spotlight, steer } from "./nodes.js";
import { confirm, fail, say } from "./notice.js";
import { drawMap, pages, reasons, totals, waitingPod } from "./overview.js";
import { ages, isPending, pathOf, podPanel, storyOf } from "./pod.js";
import { queueRow } from "./queues.js";
import { shadowReport } from "./shadow.js";
import { clusterTraffic } from "./traffic.js";
import { usageTable } from "./usage.js";
import { count } from "./words.js";

const NODES_PER_PAGE = 24;
const PENDING_PER_PAGE = 6;
const QUEUES_PER_PAGE = 12;
const FINDINGS_SHOWN = 5;
const REFRESH_MS = 1000;
// A past message does not change, but the auditor drops what nobody has asked about for a minute.
const PAST_MS = 20_000;
const OUTLOOK_MS = 30_000;
const USAGE_MS = 300_000;

const view = { at: "", q: "", pod: "", uid: "", nodeOffset: 0, pendingOffset: 0, queueOffset: 0 };
let isChanged = true;
let wake = () => {};
let podShown = "";
let logShown = "";
let pastShown = null;
let nodeAt = () => 0;

function change(changes) {
  Object.assign(view, changes);
  isChanged = true;
  wake();
}

const askOutlook = background(OUTLOOK_MS, () => change({}));
const askUsage = background(USAGE_MS, () => change({}));
const choose = (pod) => change({ pod: `${pod.namespace}/${pod.name}`, uid: pod.uid });

function followAddress() {
  change(readAddress());
  byId("search").value = view.q;
  writeAddress(view);
}

async function refresh(isSame) {
  const askedAt = Date.now();
  const log = await ask("log");
  const isNewLog = logShown && logShown !== log.id;
  logShown = log.id;
  if (isNewLog) return change({ at: "", pod: "", uid: "" });
  showSpan(log);
  const { at, pod, uid } = view;
  const isKept = isSame && pastShown && askedAt - pastShown.askedAt < PAST_MS;
  const cluster = isKept ? pastShown : { ...(await showCluster(log)), askedAt };
  pastShown = /^\d+$/.test(at) ? cluster : null;
  confirm(log, askedAt, at ? log.last : cluster.sequence, cluster.doubt);
  if (pod) await showPod({ pod, uid, at }, log, cluster);
  byId("pod").hidden = !pod;
  if (pod && pod !== podShown) byId("pod").scrollIntoView({ block: "nearest" });
  podShown = pod;
  if (byId("using").open) {
    const query = { by: byId("usage-by").value, since: byId("usage-since").value };
    show(byId("usage"), askUsage("usage", query, log.id), usageTable);
  }
}

async function showCluster(log) {
  const { at, nodeOffset, pendingOffset, queueOffset } = view;
  const q = view.q.toLowerCase();
  pastShown = null;
  const [cluster, loads, { nodes }, { pending }, { queues }, { shadow }] = await Promise.all([
    ask("summary", { at }),
    ask("loads", { at, order: "domain" }),
    ask("nodes", { at, order: "domain", q, offset: nodeOffset, limit: NODES_PER_PAGE }),
    ask("pending", { at, q, offset: pendingOffset, limit: PENDING_PER_PAGE }),
    ask("queues", { at, offset: queueOffset, limit: QUEUES_PER_PAGE }),
    ask("shadow", { limit: FINDINGS_SHOWN }),
  ]);
  byId("login").hidden = true;
  byId("board").hidden = false;
  showPosition(cluster, log);
  show(byId("totals"), cluster.summary, totals);
  show(byId("traffic"), cluster.summary, clusterTraffic);
  showNodes(nodes, loads, q);
  showPending(pending, cluster.summary);
  showQueues(queues);
  byId("shadowing").hidden = !shadow;
  if (shadow) show(byId("shadow"), shadow, shadowReport);
  return cluster;
}

async function showPod({ pod, uid, at }, log, cluster) {
  const story = await storyOf({ pod, uid, at: at && String(cluster.sequence) }, log);
  const waiting = story.explanation && isPending(story.explanation) ? story.explanation : null;
  const outlook = waiting && askOutlook(`outlook/${pathOf(pod)}`, { uid: waiting.pod.ref.uid, at }, log.id);
  show(byId("pod"), { pod, story, until: at ? cluster.sequence : null, outlook }, (data) => podPanel(data, change));
  if (waiting) byId("pod").querySelector(".ages").textContent = ages(waiting, at ? cluster.time : log.now);
}

function showSpan(log) {
  Object.assign(byId("slider"), { min: log.first, max: log.last });
  byId("live").ariaPressed = !view.at;
}

function showPosition({ sequence, time }, log) {
  if (!isChanged) byId("slider").value = view.at ? sequence : log.last;
  if (document.activeElement !== byId("clock")) byId("clock").value = time.slice(0, 19);
  byId("position").textContent = `UTC · message ${count(sequence)}`;
}

function showNodes({ items, offset, total }, loads, search) {
  if (offset && offset >= total) change({ nodeOffset: 0 });
  const titles = items.some((node) => node.domains.length) ? items.map(domainTitle) : [];
  const cards = items.map((node, at) => ({ node, search, domain: titles[at] === titles[at - 1] ? "" : titles[at] }));
  const nothing = () => el("p.quiet", search ? "No node, bound pod, gang or device has such a name." : "There are no nodes.");
  showEach(byId("nodes"), "article.card.node", cards.length ? cards : [{ search }], (card) =>
    card.node ? [card.domain && el("p.domain", card.domain), nodeCard(card, choose)] : nothing(),
  );
  show(byId("node-pages"), { offset, total, size: NODES_PER_PAGE }, (page) =>
    pages(page, (to) => change({ nodeOffset: to })),
  );
  spotlight(byId("nodes"), view.pod);
  byId("mapping").hidden = loads.loads.length <= NODES_PER_PAGE;
  if (!byId("mapping").hidden) nodeAt = drawMap(byId("map"), loads, offset, search ? 0 : offset + items.length);
}

function showPending({ items, offset, total }, summary) {
  if (offset && offset >= total) change({ pendingOffset: 0 });
  show(byId("reasons"), summary.pending_by_reason, (counts) =>
    summary.pending_pods ? reasons(counts) : el("p.quiet", "No pod is waiting."),
  );
  showEach(byId("pending"), "div", items, (pod) => waitingPod(pod, choose));
  show(byId("pending-pages"), { offset, total, size: PENDING_PER_PAGE }, (page) =>
    pages(page, (to) => change({ pendingOffset: to })),
  );
}

function showQueues({ items, offset, total }) {
  if (offset && offset >= total) change({ queueOffset: 0 });
  byId("sharing").hidden = !total;
  showEach(byId("queues"), "div", items, queueRow);
  show(byId("queue-pages"), { offset, total, size: QUEUES_PER_PAGE }, (page) =>
    pages(page, (to) => change({ queueOffset: to })),
  );
}

let pointed = null;

/** Names the node under the pointer. The map's own answer has no names, since it comes every second. */
async function nameNode(offset) {
  if (pointed === offset) return;
  pointed = offset;
  await new Promise((resolve) => setTimeout(resolve, 50));
  if (pointed !== offset) return;
  const answer = await ask("nodes", { at: view.at, order: "domain", offset, limit: 1 }).catch(() => null);
  const node = answer?.nodes.items[0];
  const place = node?.domains.length ? ` in ${domainTitle(node)}` : "";
  if (pointed === offset) byId("pointed").textContent = node ? printable(node.name + place) : "";
}

function listen() {
  const on = (id, event, act) => byId(id).addEventListener(event, act);
  const slider = byId("slider");
  const travel = () => change({ at: slider.value === slider.max ? "" : slider.value });
  on("slider", "input", travel);
  on("earlier", "click", () => (slider.stepDown(), travel()));
  on("later", "click", () => (slider.stepUp(), travel()));
  on("clock", "change", ({ target }) => target.value && change({ at: target.value }));
  on("live", "click", () => change({ at: view.at ? "" : slider.value }));
  on("search", "input", ({ target }) =>
    change({ q: target.value.trim(), nodeOffset: 0, pendingOffset: 0 }),
  );
  on("nodes", "pointerover", ({ target }) =>
    spotlight(byId("nodes"), target.closest("[data-pod]")?.dataset.pod ?? view.pod),
  );
  on("nodes", "keydown", steer);
  on("using", "toggle", () => change({}));
  on("using", "change", () => change({}));
  on("map", "pointermove", ({ offsetX, offsetY }) => nameNode(nodeAt(offsetX, offsetY)));
  on("map", "click", ({ offsetX, offsetY }) => {
    byId("search").value = "";
    change({ q: "", nodeOffset: nodeAt(offsetX, offsetY) });
  });
  on("login", "submit", (event) => {
    event.preventDefault();
    keepToken(byId("token").value);
    change({});
  });
  addEventListener("hashchange", followAddress);
  addEventListener("resize", () => change({}));
  addEventListener("keydown", ({ key }) => key === "Escape" && change({ pod: "", uid: "" }));
  document.addEventListener("visibilitychange", () => change({}));
}

/** Fetches and draws the page once. Returns whether to go on polling. */
async function round() {
  const isSame = !isChanged;
  isChanged = false;
  writeAddress(view);
  try {
    await refresh(isSame);
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    if (error.status === 401) {
      byId("login").hidden = false;
      byId("board").hidden = true;
      say(hasToken() ? "That is not the token." : "");
      return false;
    }
    fail(error.message);
  }
  return true;
}

listen();
followAddress();
for (;;) {
  const again = await round();
  await new Promise((resolve) => {
    wake = resolve;
    if (isChanged) resolve();
    else if (again && !document.hidden) setTimeout(resolve, REFRESH_MS);
  });
}
