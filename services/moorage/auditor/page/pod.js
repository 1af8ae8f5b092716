// One pod's panel: what it asked for, what it got or why not, and its whole timeline, wherever the time slider is.

import { ask } from "./client.js";
import { button, el, titled } from "./dom.js";
import { amounts, count, plural } from "./words.js";

const KEEP_MS = 3000;
const TONES = {
  good: ["bound", "enforced"],
  warn: ["refused", "nominated", "preempting", "fenced", "released", "terminating"],
  bad: ["failed", "problem", "evicted"],
  quiet: ["seen", "finished", "deleted"],
};

let kept = {};

/** A pod's explanation. It costs the auditor a search of the log, so it is cached, and fetched less often. */
export async function storyOf(pod, uid, last) {
  const same = kept.story && kept.pod === pod && kept.uid === uid;
  if (same && (kept.sequence >= last || performance.now() - kept.at < KEEP_MS)) return kept.story;
  kept = { pod, uid, at: performance.now() };
  try {
    const path = `pods/${encodeURIComponent(pod).replace("%2F", "/")}`;
    const { sequence, explanation, entries_left_out } = await ask(path, { uid });
    Object.assign(kept, { sequence, story: { explanation, entries_left_out } });
  } catch (error) {
    if (![400, 404].includes(error.status)) throw error;
    kept.story = { error: error.message };
  }
  return kept.story;
}

export function podPanel({ pod, story, until }, change) {
  const close = button("close", () => change({ pod: "", uid: "" }), "×");
  close.ariaLabel = "Close";
  if (story.error) return [el("div.label", el("h2", pod), close), el("p.problem", story.error)];
  const { explanation, entries_left_out } = story;
  const labels = Object.entries(explanation.pod.labels ?? {}).map(([key, value]) => el("span.tag", `${key}=${value}`));
  const lacking = entries_left_out
    ? `${count(entries_left_out)} earlier lines are left out.`
    : "Its beginning may have been trimmed from the log.";
  return [
    el("div", el("div.label", el("h2", pod), close), state(explanation)),
    labels.length > 0 && el("div.labels", labels),
    el(
      "dl",
      [...facts(explanation)].filter(([, text]) => text).map(([name, text]) => [el("dt", name), el("dd", text)]),
    ),
    (explanation.decision?.groups ?? []).map(refusal),
    (entries_left_out > 0 || explanation.trimmed) && el("p.quiet", lacking),
    el(
      "ol.timeline",
      explanation.timeline.map((entry) => line(entry, until, change)),
    ),
  ];
}

function state({ pod, deleted }) {
  if (deleted || pod.finished)
    return el("p.quiet", deleted ? "was deleted" : "has finished", pod.node && `; it was on ${pod.node}`);
  return pod.node ? el("p.good", `is bound to ${pod.node}`) : el("p.warn", "is Pending");
}

function* facts({ pod, decision, failure, paused }) {
  yield ["Requests", [amounts(pod.requests ?? {}) || "nothing", pod.numa?.policy].filter(Boolean).join("; ")];
  yield ["Gang", pod.gang?.name];
  yield ["CPUs", pod.allocation?.cpus];
  const devices = decision?.placement?.devices ?? [];
  yield ["Devices", devices.map(({ device }) => device.split("/").at(-1)).join(", ")];
  yield ["Not met", decision?.placement?.compromises?.join("; ")];
  const scores = (decision?.scores ?? []).map(({ node, total }) => `${node} ${total}`).join(", ");
  if (decision?.placement) {
    yield [
      "Choice",
      decision.candidates > 1 ? `the best of ${count(decision.candidates)} candidates: ${scores}` : "the only candidate",
    ];
  }
  const condition = pod.node ? null : (decision?.condition ?? pod.condition);
  if (condition)
    yield ["Reason", decision?.groups ? condition.reason : `${condition.reason}: ${condition.message ?? ""}`];
  yield ["Paused", paused && "Moorage decides nothing while the pause switch is on"];
  yield ["Failed", failure];
  yield ["Problem", (pod.node && pod.problem) || pod.network?.problem];
}

const refusal = ({ nodes, reason, examples = [] }) =>
  el(
    "div",
    el("b", `${plural(nodes, "node")}: ${reason}`),
    examples.map(({ node, detail }) => el("p.quiet", node, detail && `: ${detail}`)),
  );

function line({ sequence, time, stage, text, count: times }, until, change) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(stage)) ?? "usual";
  const clock = new Date(time).toISOString().slice(11, 23);
  const visit = titled(
    button("visit", () => change({ at: String(sequence) }), clock),
    time,
    `Show the cluster at message ${sequence}`,
  );
  const heading = el("div.label", el("b", stage, times > 1 && ` ×${count(times)}`), visit);
  return el(`li.${tone}.${until !== null && sequence > until ? "later" : ""}`, heading, el("p", text));
}
