/** The classes: which one is being drawn, and changes to the list. */

import { computed, Signal } from "../signal.js";
import { allSaved } from "../sync/outbox.js";
import { ask } from "../sync/server.js";
import { record } from "./history.js";
import { background, classById, classes, refresh } from "./project.js";

const UNKNOWN = "#a0a0a0";

const chosen = new Signal(-1);
/** All but the background of label maps, which is whatever is left unpainted. */
export const drawable = computed(() => classes.value.filter(({ id }) => id !== background.value));
export const current = computed(() => classById.value.get(chosen.value) ?? drawable.value[0]);

/** @param {Item} item */
export const colourOf = (item) =>
  (item.kind ?? "normal") === "normal"
    ? (classById.value.get(item.class)?.colour ?? UNKNOWN)
    : UNKNOWN;

/** For the objects that are drawn next. It changes none that is there. @param {LabelClass | undefined} entry */
export const chooseClass = (entry) => entry && chosen.set(entry.id);

/** @param {LabelClass} entry @param {number} [place] in the list, for one that was removed */
const put = (entry, place) => ask("classes", { ...entry, place }, "PUT").then(refresh);

/** @param {LabelClass} entry */
async function drop(entry) {
  await allSaved();
  await ask("classes", entry, "DELETE");
  await refresh();
}

/** @param {string} name */
export async function addClass(name) {
  /** @type {LabelClass} */
  const entry = await ask("classes", { name });
  record({ undo: () => drop(entry), redo: () => put(entry) });
  await refresh();
  chosen.value = entry.id;
}

/** @param {LabelClass} entry @param {Partial<LabelClass>} changes */
export async function changeClass(entry, changes) {
  await put({ ...entry, ...changes });
  record({ undo: () => put(entry), redo: () => put({ ...entry, ...changes }) });
}

/** @param {LabelClass} entry */
export async function removeClass(entry) {
  const place = classes.value.findIndex(({ id }) => id === entry.id);
  await drop(entry);
  record({ undo: () => put(entry, place), redo: () => drop(entry) });
}
