/**
 * Changes on their way to the server, in order. They wait on a shelf in the browser's storage too,
 * so a later page sends what this one could not. Sending one twice does no harm.
 */

import { effect, Signal, store } from "../signal.js";
import { newId } from "./changes.js";
import { ask, isStale, pause, Refusal, timed } from "./server.js";

/** @typedef {{key: string, change: Change}} Letter */

const YEAR_SECONDS = 365 * 24 * 3600;

/** @type {Signal<Letter[]>} */
export const unsaved = new Signal(/** @type {Letter[]} */ ([]));
/** Why the first of them can't be saved. */
export const obstacle = new Signal("");
/** The other ports of this machine that have unsaved changes, in storage that can't be read here. */
export const otherPorts = new Signal(/** @type {string[]} */ ([]));
/** The last answer: an image's new revision, or why its change was refused for good. */
export const receipts = new EventTarget();

let [prefix, shelf] = ["", ""];
let isDelivering = false;

/**
 * A page holds a lock on its shelf for as long as it can save. Then another takes the shelf over.
 * @param {string} project @param {(key: string, change: Change) => void} adopt
 */
export function openOutbox(project, adopt) {
  prefix = `unsaved/${project}/`;
  shelf = prefix + Date.now() + crypto.randomUUID();
  const lifetime = new Promise((end) => effect(() => isStale.value && end(null)));
  void navigator.locks.request(shelf, () => lifetime);
  const cookies = document.cookie.matchAll(new RegExp(`${cookieName("(\\d+)")}=`, "g"));
  otherPorts.value = [...cookies].map((match) => match[1]).filter((port) => port !== location.port);
  const awaited = new Set([shelf]);
  const inherit = (/** @type {string | null} */ name) => {
    if (!name?.startsWith(prefix) || awaited.has(name)) return;
    awaited.add(name);
    void navigator.locks.request(name, () => {
      awaited.delete(name);
      /** @type {Letter[]} */
      const letters = JSON.parse(localStorage.getItem(name) ?? "[]");
      if (isStale.value || !letters.length) return;
      localStorage.removeItem(name);
      for (const { key, change } of letters) adopt(key, change);
    });
  };
  for (const name of Object.keys(localStorage).sort()) inherit(name);
  addEventListener("storage", ({ key, newValue }) => {
    if (newValue) inherit(key);
    else if (key === shelf) keep([]);
  });
  addEventListener("beforeunload", (event) => unsaved.value.length && event.preventDefault());
}

/** Whether any page of this project, on this port, has unsaved changes. */
export const hasShelves = () => Object.keys(localStorage).some((name) => name.startsWith(prefix));

/** @param {string} key @param {Change} change */
export function send(key, change) {
  keep([...unsaved.value, { key, change: { id: newId(), ...change } }]);
  if (!isDelivering) void deliver();
}

/** Resolves once everything is saved, and is refused if something stands in the way. */
export async function allSaved() {
  while (unsaved.value.length) {
    if (obstacle.value) throw new Error(obstacle.value);
    await pause(30);
  }
}

/** @param {string} port */
const cookieName = (port) => prefix.replaceAll("/", "-") + port;

/** @param {Letter[]} letters */
function keep(letters) {
  const wasEmpty = !unsaved.value.length;
  unsaved.value = letters;
  if (letters.length) store(shelf, letters);
  else localStorage.removeItem(shelf);
  if (wasEmpty === !letters.length) return;
  // Only a cookie can be seen from other ports. It holds no label and no secret.
  const lifetime = hasShelves() ? YEAR_SECONDS : 0;
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API is too new to count on
  document.cookie = `${cookieName(location.port)}=1; path=/; max-age=${lifetime}; samesite=strict`;
}

async function deliver() {
  isDelivering = true;
  while (unsaved.value.length && !isStale.value) {
    const [letter] = unsaved.value;
    const { key, change } = letter;
    const answer = await timed(ask(`images/${key}/changes`, change)).catch((error) => ({ error }));
    if (answer.error instanceof Refusal && answer.error.passes) {
      obstacle.value = answer.error.message;
      await pause(1000);
      continue;
    }
    obstacle.value = "";
    keep(unsaved.value.filter((other) => other !== letter));
    receipts.dispatchEvent(new CustomEvent("receipt", { detail: { key, ...answer } }));
  }
  isDelivering = false;
}
