// A waiting pod's place in line, its expected start, and the changes that would make it fit.

import { el } from "./dom.js";
import { count, plural, span, utc } from "./words.js";

const BASES = {
  declared: "declared run times",
  owner: "earlier pods of the same owner",
  shape: "earlier pods of the same shape",
};

export function outlookOf(answer) {
  if (!answer) return el("p.quiet", "Working out when it will start…");
  if (answer.error) return el("p.problem", `No forecast: ${answer.error}.`);
  return [answer.outlook && forecast(answer.outlook), answer.remedies && remedies(answer.remedies)];
}

function forecast(outlook) {
  const line = `Place ${count(outlook.place)} of ${plural(outlook.waiting_jobs, "waiting job")}`;
  return el(
    "div",
    el("b", outlook.start ? `Expected to start at ${utc(outlook.start)}` : "Its start is unknown"),
    el("p.quiet", outlook.start ? grounds(outlook) : outlook.unknown),
    el("p.quiet", line, outlook.queue && ` in the queue ${outlook.queue}`),
  );
}

function grounds({ in_seconds, earliest_seconds: earliest, latest_seconds: latest, based_on }) {
  if (!in_seconds) return "Now. If it does not, check that a planner runs";
  const range = earliest === latest ? "" : ` (${span(earliest)} to ${latest === null ? "later" : span(latest)})`;
  const bases = based_on.length ? `, by ${based_on.map((each) => BASES[each]).join(" and ")}` : "";
  return `In ${span(in_seconds)}${range}${bases}, if no other job arrives`;
}

function remedies(found) {
  if (!found.length) return el("b", "No change to the pod that was tried makes it fit");
  if (!found[0].changes.length) return el("b", `It fits as things stand, on ${found[0].placement.node}`);
  return el(
    "div",
    el("b", "It would fit if you"),
    found.map(({ changes, placement }, at) =>
      el("p", at > 0 && "or ", changes.join(", and "), el("span.quiet", ` (then on ${placement.node})`)),
    ),
  );
}
