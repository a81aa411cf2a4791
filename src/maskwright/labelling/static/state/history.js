/** Undo and redo, across images. */

import { Signal } from "../signal.js";
import { idsOf } from "../sync/changes.js";
import { isStale } from "../sync/server.js";
import { takeBackDraft } from "./drafts.js";
import { labelsHidden } from "./look.js";
import { complain } from "./notices.js";
import { watched } from "./project.js";
import { apply, isOpening, marks, open, picture } from "./sheet.js";

/** @typedef {{undo(): unknown, redo(): unknown}} Step */

const LONGEST = 1000;
export const past = new Signal(/** @type {Step[]} */ ([]));
export const future = new Signal(/** @type {Step[]} */ ([]));

/** Remember something that has just been done. @param {Step} step */
export function record(step) {
  past.value = [...past.value.slice(-LONGEST), step];
  future.value = [];
}

/** Change the image on screen, as one step. @param {Partial<Marks>} add @param {{id: string}[]} gone */
export function commit(add, gone = []) {
  const [key, removed, added] = [picture.value?.key, gone.map((mark) => mark.id), idsOf(add)];
  if (!key || isOpening.value || isStale.value || !(removed.length || added.length)) return;
  const doomed = new Set(removed);
  const lost = Object.entries(marks.value).map(([kind, all]) => [
    kind,
    all.filter((mark) => doomed.has(mark.id)),
  ]);
  /** @param {Change} change */
  const visiting = (change) => async () => {
    labelsHidden.value = false;
    apply(key, change);
    if (watched.value !== key) await open(key);
  };
  const redo = visiting({ add, remove: removed });
  record({ undo: visiting({ add: Object.fromEntries(lost), remove: added }), redo });
  void redo();
}

let latest = Promise.resolve();

/** @param {Signal<Step[]>} from @param {Signal<Step[]>} to @param {keyof Step} way */
function travel(from, to, way) {
  latest = latest
    .then(async () => {
      const step = from.value.at(-1);
      if (!step || isStale.value) return;
      [from.value, to.value] = [from.value.slice(0, -1), [...to.value, step]];
      await Promise.resolve(step[way]()).catch((error) => {
        to.value = to.value.filter((other) => other !== step);
        throw error;
      });
    })
    .catch(complain);
}

export const undo = () => takeBackDraft() || travel(past, future, "undo");
export const redo = () => travel(future, past, "redo");
