// The table of who has used what.

import { el } from "./dom.js";
import { count, span, utc } from "./words.js";

const MOST_ROWS = 20;
const hours = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 2 : 0 });

export function usageTable(answer) {
  if (!answer) return el("p.quiet", "Adding up…");
  if (answer.error) return el("p.problem", answer.error);
  const { by, since, until, partial, rows } = answer.usage;
  const line = (kind, name, ...cells) => el(`tr.${kind}`, el("th", name), cells.map((cell) => el("td", cell)));
  const row = (each) =>
    line(
      "",
      each.name || "(none)",
      hours(each.gpu_hours),
      each.measured_gpu_hours ? hours(each.idle_gpu_hours) : "–",
      hours(each.cpu_hours),
      each.pods_started ? span(each.mean_wait_seconds) : "–",
      count(each.evictions),
    );
  return [
    el("p.quiet", `From ${utc(since)} to ${utc(until)}`),
    partial.length > 0 && el("p.warn", `Partial: ${partial.join("; ")}.`),
    el("table", line("quiet", by, "GPU h", "idle", "CPU h", "mean wait", "evicted"), rows.slice(0, MOST_ROWS).map(row)),
    rows.length > MOST_ROWS && el("p.quiet", `and ${count(rows.length - MOST_ROWS)} more, which moorage usage lists`),
  ];
}
