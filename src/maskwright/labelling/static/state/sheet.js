/**
 * The image on screen with its labels: what the server holds, and on top what is not yet saved.
 *
 * A mark never changes. An edit removes it and adds another, so two tabs can't undo each other.
 */

import { complain } from "./notices.js";
import { receipts, send, unsaved } from "./outbox.js";
import { fileOf, images, positions, refresh, stored, watched } from "./project.js";
import { ask } from "./server.js";
import { effect, Signal } from "./signal.js";

/** @type {Marks} */
const BLANK = { objects: [], regions: [], rejected: [] };

export const picture = new Signal(/** @type {Picture | null} */ (null));
export const marks = new Signal(BLANK);
/** Why the chosen image can't be shown. */
export const trouble = new Signal("");

/** The revision that `marks` rests on, and the highest that each image was saved at from here. */
const revision = new Signal(0);
/** @type {Map<string, number>} */
const savedAt = new Map();

/** @param {Marks} before @param {Change} change @returns {Marks} */
function changed(before, { add, remove }) {
  /** @template {Rectangle} T @param {T[]} old @param {T[]} added */
  const merged = (old, added = []) => {
    const gone = new Set([...remove, ...added.map((mark) => mark.id)]);
    return [...old.filter((mark) => !gone.has(mark.id)), ...added];
  };
  return {
    objects: merged(before.objects, add.objects),
    regions: merged(before.regions, add.regions),
    rejected: merged(before.rejected, add.rejected),
  };
}

/** Show a change, and save it. @param {string} key @param {Change} change */
export function apply(key, change) {
  if (key === picture.value?.key) marks.value = changed(marks.value, change);
  send(key, change);
}

/** @param {string} key @returns {Promise<Labels>} */
async function fetchLabels(key) {
  /** @type {Labels} */
  const labels = await ask(`images/${key}/labels`);
  return labels.revision < (savedAt.get(key) ?? 0) ? fetchLabels(key) : labels;
}

/** @param {string} key @param {Labels} labels */
function show(key, labels) {
  const known = new Map(marks.value.objects.map((item) => [item.id, item]));
  const objects = labels.objects.map((item) => known.get(item.id) ?? item);
  const waiting = unsaved.value.filter((letter) => letter.key === key);
  const { regions, rejected } = labels;
  revision.value = labels.revision;
  marks.value = waiting
    .map((letter) => letter.change)
    .reduce(changed, { objects, regions, rejected });
}

/** @param {string} key */
export async function open(key) {
  watched.value = key;
  history.replaceState(null, "", `#${key}`);
  try {
    const [found, labels] = await Promise.all([ask(`images/${key}`), fetchLabels(key)]);
    if (watched.value !== key) return;
    // Ids are unique only within an image, so nothing of the last one may be carried over.
    if (key !== picture.value?.key) marks.value = BLANK;
    [picture.value, trouble.value] = [found, ""];
    show(key, labels);
  } catch (error) {
    if (watched.value !== key) return;
    [picture.value, marks.value] = [null, BLANK];
    trouble.value = /** @type {Error} */ (error).message;
  }
}

/** The key of the image so many places on in the list. @param {number} places */
export function neighbour(places) {
  const at = positions.value.get(fileOf(watched.value)) ?? 0;
  return images.value[at + places]?.key;
}

/** @param {number} plane */
export function openPlane(plane) {
  if (!picture.value || plane < 0 || plane >= picture.value.planes) return;
  void open(fileOf(picture.value.key) + (plane ? `-${plane}` : ""));
}

/** @param {string} key */
async function reload(key) {
  const labels = await fetchLabels(key);
  if (key === picture.value?.key) show(key, labels);
}

receipts.addEventListener("receipt", (event) => {
  const { key, revision: saved, error } = /** @type {CustomEvent} */ (event).detail;
  if (error) {
    complain(`That change was not saved. ${error.message}`);
    reload(key).catch(complain);
    return;
  }
  savedAt.set(key, saved);
  if (key === picture.value?.key && saved === revision.value + 1) revision.value = saved;
  if (!unsaved.value.length) void refresh();
});

// Another tab has changed this image.
effect(() => {
  const { key, revision: latest } = stored.value;
  const isBehind = key === picture.value?.key && latest > revision.value;
  if (isBehind && !unsaved.value.length) reload(key).catch(complain);
});
