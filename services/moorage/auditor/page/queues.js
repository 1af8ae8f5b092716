// One queue of the tree: for each resource that it has amounts for or borrows, its use against them.
import { el, meter } from "./dom.js";
import { amount, plural } from "./words.js";

export function queueRow(queue) {
  const resources = Object.keys({ ...queue.deserved, ...queue.limit, ...queue.borrowed }).sort();
  const row = el(
    "div.queue",
    el(
      "span.label",
      el("b", queue.name, el("span.quiet", queue.pool === "default" ? "" : ` in ${queue.pool}`)),
      el("span.reason.warn", queue.waiting_jobs ? `${plural(queue.waiting_jobs, "job")} waiting` : ""),
    ),
    el("span.reason.bad", queue.problem),
    resources.flatMap((resource) => share(queue, resource)),
  );
  row.style.marginLeft = `${12 * Math.min(queue.depth, 8)}px`;
  return row;
}

function share(queue, resource) {
  const [used, deserved, borrowed] = [queue.used, queue.deserved, queue.borrowed].map((each) => each[resource] ?? 0);
  const limit = queue.limit[resource];
  const said = [
    `${amount(resource, used)} used`,
    deserved && `${amount(resource, deserved)} deserved`,
    borrowed && `${amount(resource, borrowed)} borrowed`,
    limit !== undefined && `limit ${amount(resource, limit)}`,
  ];
  const whole = Math.max(used, limit ?? deserved);
  return [
    el("span.quiet", `${resource}: ${said.filter(Boolean).join(", ")}`),
    meter(["used", (used - borrowed) / whole], ["waiting", borrowed / whole]),
  ];
}
