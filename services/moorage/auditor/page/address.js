// The part of the page's state that its address keeps, and the steps that the Back button retraces.

import { keepToken } from "./client.js";

const KEPT = ["at", "q", "pod", "uid"];
// A token may hold any sign, so it reaches up to the next known parameter.
const TOKEN = new RegExp(`(?:^|&)token=(.*?)(?=&(?:${KEPT.join("|")})=|$)`);

let step = null;
let known = null;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function readAddress() {
  known = location.hash;
  const hash = known.slice(1);
  const token = hash.match(TOKEN);
  if (token) keepToken(decoded(token[1]));
  const given = new URLSearchParams(hash.replace(TOKEN, ""));
  step = null;
  const view = Object.fromEntries(KEPT.map((name) => [name, (given.get(name) ?? "").trim()]));
  return { ...view, pod: view.pod.toLowerCase() };
}

/** Opening a pod, leaving the present and beginning a search are steps. Typing on and dragging the slider are not. */
export function writeAddress(view) {
  if (location.hash !== known) return; // the user has changed it, and the browser has yet to say so
  const hash = String(new URLSearchParams(KEPT.map((name) => [name, view[name]]).filter(([, value]) => value)));
  const before = step;
  step = JSON.stringify([view.pod, Boolean(view.at), Boolean(view.q)]);
  const how = before === null || before === step ? "replaceState" : "pushState";
  if (hash !== location.hash.slice(1)) history[how](null, "", hash ? `#${hash}` : location.pathname);
  known = location.hash;
}
