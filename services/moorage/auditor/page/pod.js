// One pod's panel: what it asked for, what it got or why not at the chosen moment, and its whole timeline.

import { ask } from "./client.js";
import { button, el, titled } from "./dom.js";
import { outlookOf } from "./outlook.js";
import { amounts, count, isOfTrial, plural, span, withoutTrial } from "./words.js";

const KEEP_MS = 3000;
const TONES = {
  good: ["bound", "enforced"],
  warn: ["refused", "nominated", "preempting", "fenced", "released", "terminating"],
  bad: ["failed", "problem", "evicted"],
  quiet: ["seen", "finished", "deleted"],
};

let kept = {};

export const pathOf = (pod) => encodeURIComponent(pod).replace("%2F", "/");

/** A pod's explanation. It costs the auditor a search of the log, so it is cached, and fetched less often. */
export async function storyOf({ pod, uid, at }, log) {
  const question = JSON.stringify([log.id, pod, uid, at]);
  const same = kept.story && kept.question === question;
  if (same && (kept.last >= log.last || performance.now() - kept.at < KEEP_MS)) return kept.story;
  kept = { question, at: performance.now() };
  try {
    const { sequence, explanation, entries_left_out } = await ask(`pods/${pathOf(pod)}`, { uid, at });
    if (at) {
      const { timeline } = (await ask(`pods/${pathOf(pod)}`, { uid: explanation.pod.ref.uid })).explanation;
      explanation.timeline.push(...timeline.filter((entry) => entry.sequence > sequence));
    }
    Object.assign(kept, { last: at ? log.last : sequence, story: { explanation, entries_left_out } });
  } catch (error) {
    if (![400, 404].includes(error.status)) throw error;
    kept.story = { error: at ? `At that moment, ${error.message}` : error.message };
  }
  return kept.story;
}

export const isPending = ({ pod, deleted }) => !(pod.node || deleted || pod.finished || pod.terminating);

/** How long a pod has waited by `now`, and how old its reason is. */
export function ages({ pod, decision, decided_at }, now) {
  const since = (time) => span((new Date(now) - new Date(time)) / 1000);
  const waiting = pod.created && `Waiting for ${since(pod.created)}.`;
  return [waiting, decision?.condition && `Last refused ${since(decided_at)} ago.`].filter(Boolean).join(" ");
}

export function podPanel({ pod, story, until, outlook }, change) {
  const close = button("close", () => change({ pod: "", uid: "" }), "×");
  close.ariaLabel = "Close";
  if (story.error) return [el("div.label", el("h2", pod), close), el("p.problem", story.error)];
  const { explanation, entries_left_out } = story;
  const labels = Object.entries(explanation.pod.labels ?? {}).map(([key, value]) => el("span.tag", `${key}=${value}`));
  const lacking = entries_left_out
    ? `${count(entries_left_out)} earlier lines are left out.`
    : "Its beginning may have been trimmed from the log.";
  return [
    el("div", el("div.label", el("h2", pod), close), state(explanation), el("p.ages.quiet")),
    labels.length > 0 && el("div.labels", labels),
    el(
      "dl",
      [...facts(explanation)].filter(([, text]) => text).map(([name, text]) => [el("dt", name), el("dd", text)]),
    ),
    !isOfTrial(explanation.decision?.condition?.message) && (explanation.decision?.groups ?? []).map(refusal),
    isPending(explanation) && outlookOf(outlook),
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
  if (decision?.placement) {
    const scores = (decision.scores ?? []).map(({ node, total, by_plugin = {} }) => {
      const parts = Object.entries(by_plugin).filter(([, points]) => points);
      return el("p", `${node} ${total} `, el("span.quiet", parts.map((part) => part.join(" ")).join(", ")));
    });
    const isChoice = decision.candidates > 1;
    yield ["Choice", isChoice ? `the best of ${count(decision.candidates)} candidates` : "the only candidate"];
    yield ["Scores", isChoice && [scores, el("p.quiet", "Each plugin's points times its weight. The highest sum wins.")]];
  }
  const condition = pod.node ? null : (decision?.condition ?? pod.condition);
  if (condition) {
    const isInGroups = decision?.groups && !pod.gang;
    yield ["Reason", isInGroups ? condition.reason : `${condition.reason}: ${withoutTrial(condition.message ?? "")}`];
  }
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
  return el(`li.${tone}.${until !== null && sequence > until ? "later" : ""}`, heading, el("p", withoutTrial(text)));
}
