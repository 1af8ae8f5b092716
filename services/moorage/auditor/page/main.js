// The page's state, and the loop that fetches what it shows. Only one round of API requests runs at a time.

import { Refusal, ask, hasToken, keepToken } from "./client.js";
import { byId, el, printable, show, showEach } from "./dom.js";
import { domainTitle, nodeCard, spotlight } from "./nodes.js";
import { drawMap, pages, reasons, totals, waitingPod } from "./overview.js";
import { podPanel, storyOf } from "./pod.js";
import { queueRow } from "./queues.js";
import { shadowReport } from "./shadow.js";
import { clusterTraffic } from "./traffic.js";
import { count } from "./words.js";

const NODES_PER_PAGE = 24;
const PENDING_PER_PAGE = 6;
const QUEUES_PER_PAGE = 12;
const FINDINGS_SHOWN = 5;
const REFRESH_MS = 1000;
const IN_ADDRESS = ["at", "q", "pod", "uid"];

const view = { at: "", q: "", pod: "", uid: "", nodeOffset: 0, pendingOffset: 0, queueOffset: 0 };
let stale = true;
let wake = () => {};
let podShown = "";
let nodeAt = () => 0;

function change(changes) {
  Object.assign(view, changes);
  stale = true;
  wake();
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) keepToken(given.get("token"));
  change(Object.fromEntries(IN_ADDRESS.map((name) => [name, given.get(name) ?? ""])));
  byId("search").value = view.q;
  writeAddress();
}

function writeAddress() {
  const hash = String(new URLSearchParams(IN_ADDRESS.map((name) => [name, view[name]]).filter(([, value]) => value)));
  if (hash !== location.hash.slice(1)) history.replaceState(null, "", hash ? `#${hash}` : location.pathname);
}

const choose = (pod) => change({ pod: `${pod.namespace}/${pod.name}`, uid: pod.uid });

function say(text) {
  byId("notice").hidden = !text;
  byId("notice").textContent = printable(text);
}

async function refresh() {
  const { at, q, pod, uid, nodeOffset, pendingOffset, queueOffset } = view;
  const log = await ask("log");
  showSpan(log);
  const [cluster, { loads }, { nodes }, { pending }, { queues }, { shadow }] = await Promise.all([
    ask("summary", { at }),
    ask("loads", { at, order: "domain" }),
    ask("nodes", { at, order: "domain", q, offset: nodeOffset, limit: NODES_PER_PAGE }),
    ask("pending", { at, q, offset: pendingOffset, limit: PENDING_PER_PAGE }),
    ask("queues", { at, offset: queueOffset, limit: QUEUES_PER_PAGE }),
    ask("shadow", { limit: FINDINGS_SHOWN }),
  ]);
  byId("login").hidden = true;
  byId("board").hidden = false;
  say(cluster.doubt && `This picture may be incomplete: ${cluster.doubt}.`);
  showPosition(cluster, log);
  show(byId("totals"), cluster.summary, totals);
  show(byId("traffic"), cluster.summary, clusterTraffic);
  showNodes(nodes, loads, q);
  showPending(pending, cluster.summary);
  showQueues(queues);
  byId("shadowing").hidden = !shadow;
  if (shadow) show(byId("shadow"), shadow, shadowReport);
  if (pod) {
    const story = await storyOf(pod, uid, log.last);
    show(byId("pod"), { pod, story, until: at ? cluster.sequence : null }, (data) => podPanel(data, change));
  }
  byId("pod").hidden = !pod;
  if (pod && pod !== podShown) byId("pod").scrollIntoView({ block: "nearest" });
  podShown = pod;
}

function showSpan(log) {
  Object.assign(byId("slider"), { min: log.first, max: log.last });
  byId("live").ariaPressed = !view.at;
}

function showPosition({ sequence, time }, log) {
  if (!stale) byId("slider").value = view.at ? sequence : log.last;
  if (document.activeElement !== byId("clock")) byId("clock").value = time.slice(0, 19);
  byId("position").textContent = `UTC · message ${count(sequence)}`;
}

function showNodes({ items, offset, total }, loads, search) {
  if (offset && offset >= total) change({ nodeOffset: 0 });
  const titles = items.some((node) => node.domains.length) ? items.map(domainTitle) : [];
  const cards = items.map((node, at) => ({ node, search, domain: titles[at] === titles[at - 1] ? "" : titles[at] }));
  const nothing = () => el("p.quiet", search ? "No node or bound pod has such a name." : "There are no nodes.");
  showEach(byId("nodes"), "article.card.node", cards.length ? cards : [{ search }], (card) =>
    card.node ? [card.domain && el("p.domain", card.domain), nodeCard(card, choose)] : nothing(),
  );
  show(byId("node-pages"), { offset, total, size: NODES_PER_PAGE }, (page) =>
    pages(page, (to) => change({ nodeOffset: to })),
  );
  spotlight(byId("nodes"), view.pod);
  byId("map").hidden = loads.length <= NODES_PER_PAGE;
  if (!byId("map").hidden) nodeAt = drawMap(byId("map"), loads, offset, search ? 0 : offset + items.length);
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
    change({ q: target.value.trim().toLowerCase(), nodeOffset: 0, pendingOffset: 0 }),
  );
  on("nodes", "pointerover", ({ target }) =>
    spotlight(byId("nodes"), target.closest("[data-pod]")?.dataset.pod ?? view.pod),
  );
  on("map", "click", ({ offsetX, offsetY }) => {
    byId("search").value = "";
    change({ q: "", nodeOffset: nodeAt(offsetX, offsetY) });
  });
  on("login", "submit", (event) => {
    event.preventDefault();
    keepToken(byId("token").value);
    change({});
  });
  addEventListener("hashchange", readAddress);
  addEventListener("resize", () => change({}));
  addEventListener("keydown", ({ key }) => key === "Escape" && change({ pod: "", uid: "" }));
  document.addEventListener("visibilitychange", () => change({}));
}

/** Fetches and draws the page once. Returns whether polling again could show something new. */
async function round() {
  stale = false;
  writeAddress();
  try {
    await refresh();
    return !view.at;
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    if (error.status === 401) {
      byId("login").hidden = false;
      byId("board").hidden = true;
      say(hasToken() ? "That is not the token." : "");
      return false;
    }
    say(`Not up to date: ${error.message}.`);
    return ![400, 404].includes(error.status);
  }
}

listen();
readAddress();
for (;;) {
  const again = await round();
  await new Promise((resolve) => {
    wake = resolve;
    if (stale) resolve();
    else if (again && !document.hidden) setTimeout(resolve, REFRESH_MS);
  });
}
