// The client for the auditor's API. A token is kept for this tab only, and travels in a header, never in a URL.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const keepToken = (token) => sessionStorage.setItem("token", token.replace(/[^!-~]/g, ""));
export const hasToken = () => Boolean(sessionStorage.getItem("token"));

export async function ask(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {};
  let response, answer;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { headers, signal: AbortSignal.timeout(60_000) });
    answer = await response.json();
  } catch {
    throw new Refusal(0, "the auditor does not answer");
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/** Keeps the answer to a costly question, and renews it in the background, so that no refresh waits for it. */
export function background(keepMs, arrived) {
  let kept = {};
  return (path, query, key = "") => {
    const question = JSON.stringify([path, query, key]);
    if (kept.question !== question) kept = { question, until: 0 };
    const mine = kept;
    if (performance.now() >= mine.until) {
      mine.until = Infinity;
      ask(path, query)
        .catch((error) => ({ error: error.message }))
        .then((answer) => {
          Object.assign(mine, { answer, until: performance.now() + keepMs });
          arrived();
        });
    }
    return mine.answer ?? null;
  };
}
