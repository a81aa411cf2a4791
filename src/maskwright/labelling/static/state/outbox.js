/**
 * Changes on their way to the server, in order. They wait in the browser's storage too, so a later
 * page sends what this one could not. Sending one twice does no harm.
 */

import { ask, pause, Refusal } from "./server.js";
import { Signal, store } from "./signal.js";

/** @typedef {{key: string, change: Change}} Letter */

/** @type {Signal<Letter[]>} */
export const unsaved = new Signal(/** @type {Letter[]} */ ([]));
/** Why the first of them can't be saved. */
export const obstacle = new Signal("");
/** The last answer: an image's new revision, or why its change was refused for good. */
export const receipts = new EventTarget();

let shelf = "";
let isDelivering = false;

/** Take over what earlier pages of this project left unsent. @param {string} project */
export function openOutbox(project) {
  const prefix = `unsaved/${project}/`;
  shelf = prefix + Date.now() + crypto.randomUUID();
  for (const name of Object.keys(localStorage).sort()) {
    if (!name.startsWith(prefix)) continue;
    /** @type {Letter[]} */
    const letters = JSON.parse(localStorage.getItem(name) ?? "[]");
    localStorage.removeItem(name);
    for (const { key, change } of letters) send(key, change);
  }
  // A later page has taken them over. Sent from here too, they could undo what it does next.
  addEventListener("storage", (event) => event.key === shelf && !event.newValue && keep([]));
  addEventListener("beforeunload", (event) => unsaved.value.length && event.preventDefault());
}

/** @param {string} key @param {Change} change */
export function send(key, change) {
  keep([...unsaved.value, { key, change }]);
  if (!isDelivering) void deliver();
}

/** Resolves once everything is saved, and is refused if something stands in the way. */
export async function allSaved() {
  while (unsaved.value.length) {
    if (obstacle.value) throw new Error(obstacle.value);
    await pause(30);
  }
}

/** @param {Letter[]} letters */
function keep(letters) {
  unsaved.value = letters;
  if (letters.length) store(shelf, letters);
  else localStorage.removeItem(shelf);
}

async function deliver() {
  isDelivering = true;
  while (unsaved.value.length) {
    const [letter] = unsaved.value;
    const { key, change } = letter;
    const answer = await ask(`images/${key}/changes`, change).catch((error) => ({ error }));
    if (answer.error instanceof Refusal && answer.error.passes) {
      obstacle.value = answer.error.message;
      await pause(1000);
      continue;
    }
    obstacle.value = "";
    keep(unsaved.value.filter((other) => other !== letter));
    receipts.dispatchEvent(new CustomEvent("receipt", { detail: { key, ...answer } }));
  }
  [isDelivering, obstacle.value] = [false, ""];
}
