/**
 * The image on screen with its labels: what the server holds, and on top what is not yet saved.
 *
 * A mark never changes: an edit removes it and adds another. Its id is unique only in its image.
 */

import { computed, effect, Signal } from "../signal.js";
import { BLANK, changed } from "../sync/changes.js";
import { receipts, send, unsaved } from "../sync/outbox.js";
import { ask } from "../sync/server.js";
import { complain } from "./notices.js";
import { fileOf, refresh, stored, watched } from "./project.js";

export const picture = new Signal(/** @type {Picture | null} */ (null));
export const marks = new Signal(BLANK);
/** Why the chosen image can't be shown. */
export const trouble = new Signal("");
/** Another image was asked for, so a gesture now is not meant for the one that is still there. */
export const isOpening = computed(
  () => watched.value !== (picture.value?.key ?? "") && !trouble.value,
);
/** Called while the image that is being left can still be changed. @type {(() => void)[]} */
export const beforeLeaving = [];

/** The revision that `marks` rests on, and the highest that each image was saved at from here. */
const revision = new Signal(0);
/** @type {Map<string, number>} */
const savedAt = new Map();

/** @returns {Box} */
export const wholeImage = () => [0, 0, ...(picture.value?.size ?? [0, 0])];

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

/** @param {string} key @param {Labels} labels @returns {Marks} */
const withUnsaved = (key, { objects, regions, rejected, accepted = [] }) =>
  unsaved.value
    .filter((letter) => letter.key === key)
    .map((letter) => letter.change)
    .reduce(changed, { objects, regions, rejected, accepted });

/** Those of any image. @param {string} key */
export const marksOf = async (key) => withUnsaved(key, await fetchLabels(key));

/** @param {string} key */
export async function open(key) {
  if (key !== watched.value) for (const finish of beforeLeaving) finish();
  [watched.value, trouble.value] = [key, ""];
  history.replaceState(null, "", `#${key}`);
  try {
    const [found, labels] = await Promise.all([ask(`images/${key}`), fetchLabels(key)]);
    if (watched.value !== key) return;
    // A change may have been saved while the picture was on its way.
    if (labels.revision < (savedAt.get(key) ?? 0)) return await open(key);
    [picture.value, revision.value] = [found, labels.revision];
    marks.value = withUnsaved(key, labels);
  } catch (error) {
    if (watched.value !== key) return;
    [picture.value, marks.value] = [null, BLANK];
    trouble.value = /** @type {Error} */ (error).message;
  }
}

/** @param {string} key of any plane of the file @param {number} plane */
export const keyOfPlane = (key, plane) => fileOf(key) + (plane ? `-${plane}` : "");

/** @param {number} plane */
export function openPlane(plane) {
  if (!picture.value || plane < 0 || plane >= picture.value.planes) return;
  void open(keyOfPlane(picture.value.key, plane));
}

/** @param {string} key */
async function reload(key) {
  const labels = await fetchLabels(key);
  if (key !== picture.value?.key || labels.revision < revision.value) return;
  // Within one image an id means one shape, so what has been worked out from it is kept.
  const known = new Map(marks.value.objects.map((item) => [item.id, item]));
  const objects = labels.objects.map((item) => known.get(item.id) ?? item);
  [revision.value, marks.value] = [labels.revision, withUnsaved(key, { ...labels, objects })];
}

receipts.addEventListener("receipt", (event) => {
  const { key, revision: saved, error } = /** @type {CustomEvent} */ (event).detail;
  if (error) {
    complain(`That change was not saved. ${error.message}`);
    reload(key).catch(complain);
    return;
  }
  savedAt.set(key, saved);
  // Any other answer means that another tab has been at work, or that the change did nothing.
  if (key === picture.value?.key && saved === revision.value + 1) revision.value = saved;
  else if (key === picture.value?.key) reload(key).catch(complain);
  if (!unsaved.value.length) void refresh();
});

// Another tab has changed this image.
effect(() => {
  const { key, revision: latest } = stored.value;
  const isBehind = key === picture.value?.key && latest > revision.value;
  if (isBehind && !unsaved.value.length) reload(key).catch(complain);
});
