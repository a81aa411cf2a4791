/** The classes: which one is being drawn, and changes to the list. */

import { record } from "./history.js";
import { allSaved } from "./outbox.js";
import { background, classById, classes, refresh } from "./project.js";
import { ask } from "./server.js";
import { computed, Signal } from "./signal.js";

const UNKNOWN = "#a0a0a0";

export const chosen = new Signal(-1);
/** All but the background of label maps, which is whatever is left unpainted. */
export const drawable = computed(() => classes.value.filter(({ id }) => id !== background.value));
export const current = computed(() => classById.value.get(chosen.value) ?? drawable.value[0]);

/** @param {Item} item */
export const colourOf = (item) =>
  (item.kind ?? "normal") === "normal"
    ? (classById.value.get(item.class)?.colour ?? UNKNOWN)
    : UNKNOWN;

/** @param {LabelClass} entry */
const put = (entry) => ask("classes", entry, "PUT").then(refresh);

/** @param {LabelClass} entry */
async function drop(entry) {
  await allSaved();
  await ask("classes", entry, "DELETE");
  await refresh();
}

/** @param {string} name */
export async function addClass(name, isChosen = true) {
  /** @type {LabelClass} */
  const entry = await ask("classes", { name });
  record({ undo: () => drop(entry), redo: () => put(entry) });
  await refresh();
  if (isChosen) chosen.value = entry.id;
}

/** @param {LabelClass} entry @param {Partial<LabelClass>} changes */
export async function changeClass(entry, changes) {
  await put({ ...entry, ...changes });
  record({ undo: () => put(entry), redo: () => put({ ...entry, ...changes }) });
}

/** @param {LabelClass} entry */
export async function removeClass(entry) {
  await drop(entry);
  record({ undo: () => put(entry), redo: () => drop(entry) });
}
