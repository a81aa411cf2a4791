/** Undo and redo, across images. */

import { complain } from "./notices.js";
import { watched } from "./project.js";
import { apply, marks, open, picture } from "./sheet.js";
import { Signal } from "./signal.js";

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
  const key = picture.value?.key;
  const [removed, added] = [gone, Object.values(add).flat()].map((some) => some.map((m) => m.id));
  if (!key || !(removed.length || added.length)) return;
  const doomed = new Set(removed);
  const lost = Object.entries(marks.value).map(([kind, all]) => [
    kind,
    all.filter((mark) => doomed.has(mark.id)),
  ]);
  /** @param {Change} change */
  const visiting = (change) => async () => {
    apply(key, change);
    if (watched.value !== key) await open(key);
  };
  apply(key, { add, remove: removed });
  record({
    undo: visiting({ add: Object.fromEntries(lost), remove: added }),
    redo: visiting({ add, remove: removed }),
  });
}

let latest = Promise.resolve();

/** @param {Signal<Step[]>} from @param {Signal<Step[]>} to @param {keyof Step} way */
function travel(from, to, way) {
  latest = latest
    .then(async () => {
      const step = from.value.at(-1);
      if (!step) return;
      from.value = from.value.slice(0, -1);
      await step[way]();
      to.value = [...to.value, step];
    })
    .catch(complain);
}

export const undo = () => travel(past, future, "undo");
export const redo = () => travel(future, past, "redo");
