/** Asking SAM for outlines, in the order of the clicks. */

import { visible } from "../canvas/viewport.js";
import { area, around, shared } from "../geometry/boxes.js";
import { partAt } from "../geometry/parts.js";
import {
  areaOf,
  overlap,
  shapeIou,
  shapeOf,
  spansOf,
  unclaimed,
  under,
} from "../geometry/shapes.js";
import { covers, difference, intersection, NOTHING, pixelCount, union } from "../geometry/spans.js";
import { effect } from "../signal.js";
import { current } from "../state/classes.js";
import { waiting } from "../state/drafts.js";
import { neighbour } from "../state/listing.js";
import { look } from "../state/look.js";
import { complain, tell } from "../state/notices.js";
import { boxesFromPoints, sam, suggestion, task } from "../state/project.js";
import { noteDrawn, select, selected } from "../state/selection.js";
import { beforeLeaving, marks, picture } from "../state/sheet.js";
import { ask } from "../sync/server.js";
import { newItem, sparingEnclosed } from "./editing.js";
import { edited, latestOf, place } from "./replacing.js";

const SETTLING_MS = 350;
const LEFT_TOO_SOON =
  "You left that image before SAM had answered, so your last clicks there outlined nothing.";

/** For an object that is SAM's work alone, all that SAM was asked. @type {WeakMap<Item, Prompt>} */
export const promptOf = new WeakMap();
/** The object that each prompt made or corrected. @type {WeakMap<Prompt, Item>} */
const resultOf = new WeakMap();

let latest = Promise.resolve();

beforeLeaving.push(() => {
  if (waiting.value.length) tell(LEFT_TOO_SOON, true);
  waiting.value = [];
});

/**
 * Outline a new object, or correct one: an object, or whatever a waiting prompt makes.
 * @param {Prompt} prompt @param {Item | Prompt} [target]
 */
export function requestOutline(prompt, target) {
  const [key, classId] = [picture.value?.key, current.value.id];
  if (sam.value.state === "unavailable") return tell(sam.value.message, true);
  const setting = { view: visible.value, look: look.value };
  /** Null if it is no longer wanted. @param {Prompt} whole @returns {Promise<Spans | null>} */
  const askSam = async (whole) => {
    while (waiting.value.includes(prompt)) {
      const { ready, mask } = await ask(`images/${key}/outline`, { ...setting, ...whole });
      if (ready && waiting.value.includes(prompt))
        return mask ? spansOf({ box: mask.box, mask }) : NOTHING;
    }
    return null;
  };
  const answer = async () => {
    if (!target) {
      const found = await askSam(prompt);
      return found ? keepOutline(found, classId, prompt) : undefined;
    }
    const old = latestOf("id" in target ? target : resultOf.get(target));
    return old && ((await correct(old, prompt, askSam)) ?? old);
  };
  if (!target) select([]);
  waiting.value = [...waiting.value, prompt];
  latest = latest
    .then(answer)
    .then((item) => void (item && resultOf.set(prompt, item)), complain)
    .then(() => waiting.set(waiting.value.filter((other) => other !== prompt)));
}

/** Less the pixels of its neighbours. A nucleus is no neighbour of its cell. @param {Spans} spans @param {number} classId @param {Item} [own] */
function besideOthers(spans, classId, own) {
  const shape = shapeOf(spans);
  const isNested = (/** @type {Item} */ item) =>
    item.class !== classId && overlap(item, shape) > 0.8 * Math.min(areaOf(item), areaOf(shape));
  const others = under(marks.value.objects, spans).filter(
    (item) => item !== own && !isNested(item),
  );
  return sparingEnclosed(unclaimed(spans, others), classId);
}

/** Make a new object, which never replaces one. @param {Spans} spans @param {number} classId @param {Prompt} prompt */
function keepOutline(spans, classId, prompt) {
  if (!spans.rows.length)
    return void tell("Nothing was found there. Try dragging a box round the object.");
  const found = shapeOf(spans);
  const twin = marks.value.objects.find(
    (item) => shapeIou(item, found) > (item.class === classId && item.mask ? 0.5 : 0.9),
  );
  if (twin) return void tell("That object is labelled already. Click it to select it.");
  /** @type {Shape} */
  let shape = { box: found.box };
  if (task.value !== "boxes") {
    const own = besideOthers(spans, classId);
    shape = pixelCount(own) > areaOf(found) / 5 ? shapeOf(own) : found;
  }
  const item = newItem(shape, "sam", classId);
  place([], [item]);
  promptOf.set(item, prompt);
  if (!selected.value.length) noteDrawn([item]);
  return item;
}

/**
 * A click that adds only adds, and one that removes only removes. Unless the object is SAM's work
 * alone, only the part under the click changes, and what a person mended beside it stays.
 * @param {Item} old @param {Prompt} click @param {(prompt: Prompt) => Promise<Spans | null>} askSam
 */
async function correct(old, { points, labels }, askSam) {
  const [known, adds] = [promptOf.get(old), labels[0] === 1];
  const start = known ?? { points: [], labels: [], box: old.box };
  const whole = {
    points: [...start.points, ...points],
    labels: [...start.labels, ...labels],
    box: start.box,
  };
  const before = known || !old.mask ? NOTHING : await askSam(start);
  const [after, item] = [before && (await askSam(whole)), latestOf(old)];
  if (!before || !after || !item) return;
  const isUnmended = known && item === old;
  /** @type {Shape | null} */
  let shape = null;
  if (item.mask) {
    const own = spansOf(item);
    /** The pixels that this click could change, by one of SAM's answers. @param {Spans} answer */
    const disputed = (answer) => (adds ? difference(answer, own) : difference(own, answer));
    const mended = disputed(known ? spansOf(old) : before);
    const aimed = covers(mended, points[0])
      ? intersection(disputed(after), mended)
      : difference(disputed(after), mended);
    const part = isUnmended ? disputed(after) : partAt(aimed, points[0]);
    const added = adds && part.rows.length ? besideOthers(part, item.class, item) : NOTHING;
    const spans = adds ? union(own, added) : difference(own, part);
    if (spans.rows.length && pixelCount(spans) !== areaOf(item)) shape = shapeOf(spans);
  } else if (after.rows.length) {
    const box = (adds ? around : shared)(item.box, shapeOf(after).box);
    if (area(box) > 1 && area(box) !== area(item.box)) shape = { box };
  }
  if (!shape) return void tell("SAM sees no separate part there. Mend it by hand instead.");
  const [successor, wasSelected] = [
    edited(item, { ...shape, edited: !isUnmended }),
    selected.value.includes(item),
  ];
  place([item], [successor]);
  if (isUnmended) promptOf.set(successor, whole);
  if (wasSelected || !selected.value.length) select([successor], wasSelected);
  return successor;
}

/** Tell the server where the person looks, and may look next, so that it encodes ahead. */
export function startEncodingAhead() {
  let [timer, last] = [0, ""];
  effect(() => {
    const key = picture.value?.key;
    const ahead = [suggestion.value, neighbour(1)].filter(Boolean);
    const focus = { view: visible.value, look: look.value, ahead };
    clearTimeout(timer);
    if (!key || boxesFromPoints.value) return;
    const announce = () => ask(`images/${key}/focus`, focus).catch(console.warn);
    timer = setTimeout(announce, key === last ? SETTLING_MS : SETTLING_MS / 3);
    last = key;
  });
}
