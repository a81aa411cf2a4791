/** Requests to the server. Addresses are relative, and so carry the page's secret. */

import { Signal } from "../signal.js";

const PATIENCE_MS = 5000;
export const NO_ANSWER = "maskwright isn't answering.";
const STALE =
  "maskwright has been started again, so this page can't be used any more. " +
  "Open the whole address that it printed.";

/** The server has another secret now, so no request from this page will succeed again. */
export const isStale = new Signal(false);
/** How many of the requests that should be quick have had no answer for long. */
export const overdue = new Signal(0);

export class Refusal extends Error {
  /** @param {number} status 0 if there was no answer @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may succeed later, from this page or a later one. */
  get passes() {
    return this.status === 0 || this.status === 403 || this.status >= 500;
  }
}

/**
 * @param {string} path
 * @param {unknown} [body]
 * @param {string} [method]
 * @returns {Promise<any>}
 */
export async function ask(path, body, method = body === undefined ? "GET" : "POST") {
  const headers = { "Content-Type": "application/json" };
  const answer = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) })
    .then(async (response) => ({ status: response.status, text: await response.text() }))
    .catch(() => ({ status: 0, text: NO_ANSWER }));
  if (answer.status === 403) isStale.value = true;
  if (answer.status !== 200) throw new Refusal(answer.status, isStale.value ? STALE : answer.text);
  return JSON.parse(answer.text);
}

/** Counts a request as overdue while it takes long. It may yet succeed. @template T @param {Promise<T>} request */
export function timed(request) {
  let isLate = false;
  const timer = setTimeout(() => {
    isLate = true;
    overdue.value++;
  }, PATIENCE_MS);
  return request.finally(() => {
    clearTimeout(timer);
    if (isLate) overdue.value--;
  });
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
