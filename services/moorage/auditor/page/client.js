// The client for the auditor's API. A token is kept for this tab only, and travels in a header, never in a URL.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const keepToken = (token) => sessionStorage.setItem("token", token.replace(/[^!-~]/g, ""));
export const hasToken = () => Boolean(sessionStorage.getItem("token"));

export async function ask(path, query = {}, signal = AbortSignal.timeout(60_000)) {
  const given = Object.entries(query).filter(([, value]) => value);
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {};
  let response, answer;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { headers, signal });
    answer = await response.json();
  } catch {
    throw new Refusal(0, "the auditor does not answer");
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

const SETTLING_MS = 300;
const ERROR_KEPT_MS = 5000;

/** Keeps the answer to a costly question, and renews it in the background, so that no refresh waits for it. */
export function background(keepMs, arrived) {
  let kept = {};

  async function renew(it, path, query) {
    it.until = Infinity;
    await new Promise((resolve) => setTimeout(resolve, SETTLING_MS));
    const signal = AbortSignal.any([it.control.signal, AbortSignal.timeout(60_000)]);
    it.answer = await ask(path, query, signal).catch((error) => ({ error: error.message }));
    it.until = performance.now() + (it.answer.error ? ERROR_KEPT_MS : keepMs);
    if (it === kept) arrived();
  }

  return (path, query, key) => {
    const question = JSON.stringify([path, query, key]);
    if (kept.question !== question) {
      kept.control?.abort();
      kept = { question, until: 0, control: new AbortController() };
    }
    if (performance.now() >= kept.until) renew(kept, path, query);
    return kept.answer ?? null;
  };
}
