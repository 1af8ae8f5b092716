// The notice over the page, and the watch on whether what the page shows is still true.

import { byId, printable } from "./dom.js";
import { utc } from "./words.js";

const PATIENCE_MS = 5000;

let trueAt = null;
let shownAt = 0;
let awaited = null;
let [failure, unwatchedSince, remark] = ["", "", ""];

function staleness() {
  const since = (time) => (time ? `Not up to date since ${utc(time)}` : "Not up to date");
  if (failure) return `${since(unwatchedSince || trueAt)}: ${failure}.`;
  if (unwatchedSince) return `${since(unwatchedSince)}: the watcher has stopped, or cannot reach the API server.`;
  const isLate = trueAt && !document.hidden && Date.now() - Math.max(trueAt, shownAt) > PATIENCE_MS;
  if (isLate) return `${since(trueAt)}: the auditor is slow, or does not answer.`;
  return "";
}

function draw() {
  const stale = staleness();
  const text = printable([stale, remark].filter(Boolean).join(" "));
  document.body.classList.toggle("stale", Boolean(stale));
  document.title = stale ? "Stale · Moorage" : "Moorage";
  byId("notice").hidden = !text;
  if (byId("notice").textContent !== text) byId("notice").textContent = text;
}

/** The picture is true of a time once it has taken in all that the log held at that time. */
export function confirm(log, askedAt, sequence, doubt) {
  if (!awaited || sequence >= log.last || log.last < awaited.last) awaited = { last: log.last, at: askedAt };
  if (sequence >= awaited.last) [trueAt, awaited] = [awaited.at, null];
  [failure, unwatchedSince, remark] = ["", log.stale_since, doubt && `This picture may be incomplete: ${doubt}.`];
  draw();
}

export function fail(cause) {
  [failure, remark] = [cause, ""];
  draw();
}

/** For a page that shows no picture. */
export function say(text) {
  [trueAt, failure, unwatchedSince, remark] = [null, "", "", text];
  draw();
}

// A hidden tab asks nothing, which is not the auditor's fault.
document.addEventListener("visibilitychange", () => (shownAt = Date.now()));
setInterval(draw, 500);
