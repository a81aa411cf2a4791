/** What the tools and keys do to objects. */

import { around, touch } from "../geometry/boxes.js";
import { cut } from "../geometry/parts.js";
import { areaOf, shapeIou, shapeOf, spansOf } from "../geometry/shapes.js";
import { difference, extent, intersection, ofBox, pixelCount, union } from "../geometry/spans.js";
import { current } from "./classes.js";
import { commit } from "./history.js";
import { tell } from "./notices.js";
import { task } from "./project.js";
import { marks, picture } from "./sheet.js";
import { computed, Signal } from "./signal.js";

/** An object that was just drawn is selected to be mended, but a digit is meant for the next one. */
const choice = new Signal({ key: "", ids: new Set(), isDeliberate: false });

export const selected = computed(() => {
  const { key, ids } = choice.value;
  return key === picture.value?.key ? marks.value.objects.filter((item) => ids.has(item.id)) : [];
});
export const picked = computed(() => (choice.value.isDeliberate ? selected.value : []));

export const newId = () => crypto.randomUUID().replaceAll("-", "").slice(-15);

/** @param {Item[]} items */
export function select(items, isDeliberate = true) {
  const key = picture.value?.key ?? "";
  choice.value = { key, ids: new Set(items.map((item) => item.id)), isDeliberate };
}

/** @param {Spans} spans */
const inImage = (spans) => intersection(spans, ofBox([0, 0, ...(picture.value?.size ?? [0, 0])]));

/** An object's successor. @param {Item} item @param {Partial<Item>} changes @returns {Item} */
export const edited = (item, changes) => ({ ...item, ...changes, id: newId(), edited: true });

/** None if nothing is left. @param {Item} item @param {Spans} spans */
const reshaped = (item, spans) => (spans.rows.length ? [edited(item, shapeOf(spans))] : []);

/** The masks that have pixels among these. @param {Item[]} items @param {Spans} spans */
export function under(items, spans) {
  const box = extent(spans);
  return items.filter(
    (item) => item.mask && touch(item.box, box) && intersection(spansOf(item), spans).rows.length,
  );
}

/** Pixels that no other object has. @param {Spans} spans @param {Item[]} others */
export const unclaimed = (spans, others) =>
  under(others, spans).reduce((left, item) => difference(left, spansOf(item)), spans);

/** Add an object in the place of some. In a label map it takes its pixels from the others. */
export function place(/** @type {Item} */ item, /** @type {Item[]} */ replaced = []) {
  const others = marks.value.objects.filter((other) => !replaced.includes(other));
  const covered = task.value === "label_maps" ? under(others, spansOf(item)) : [];
  const remains = covered.flatMap((old) => reshaped(old, difference(spansOf(old), spansOf(item))));
  commit({ objects: [...remains, item] }, [...replaced, ...covered]);
  select([item], false);
  return item;
}

/** @param {Shape} shape @param {Item["origin"]} origin @returns {Item} */
export const newItem = (shape, origin, classId = current.value.id) => ({
  ...shape,
  id: newId(),
  class: classId,
  origin,
});

/** Make an object of what was drawn, or add that to one. @param {Spans} drawn @param {Item} [onto] */
export function paint(drawn, onto) {
  const spans = inImage(drawn);
  if (!spans.rows.length) return;
  if (onto) place(edited(onto, shapeOf(union(spansOf(onto), spans))), [onto]);
  else place(newItem(shapeOf(spans), "hand"));
}

/** From the selected objects if it touches any, else from all. @param {Spans} spans */
export function erase(spans) {
  const own = under(picked.value, spans);
  const touched = own.length ? own : under(marks.value.objects, spans);
  const objects = touched.flatMap((item) => reshaped(item, difference(spansOf(item), spans)));
  commit({ objects }, touched);
  select(objects, own.length > 0);
}

/**
 * Keep what SAM outlined. It replaces an object that is much the same, and leaves the others whole.
 * @param {Shape} found @param {number} classId @param {Item} [old] the object that it corrects
 */
export function keepOutline(found, classId, old) {
  const { objects } = marks.value;
  const twin = old ?? objects.find((item) => shapeIou(item, found) > 0.5);
  /** @type {Shape} */
  let shape = { box: found.box, mask: undefined };
  if (task.value !== "boxes") {
    const own = unclaimed(
      spansOf(found),
      objects.filter((item) => item !== twin),
    );
    shape = pixelCount(own) > areaOf(found) / 5 ? shapeOf(own) : found;
  }
  if (!twin) return place(newItem(shape, "sam", classId));
  return place({ ...edited(twin, shape), edited: twin.origin !== "sam" || twin.edited }, [twin]);
}

/** @param {Point[]} line */
export function split(line) {
  const box = line.reduce(
    (all, at) => around(all, [...at, ...at]),
    /** @type {Box} */ ([...line[0], ...line[0]]),
  );
  const results = marks.value.objects
    .filter((item) => item.mask && touch(item.box, box))
    .map((item) => ({ item, pieces: cut(spansOf(item), line) }))
    .filter(({ pieces }) => pieces.length > 1);
  if (!results.length) tell("Draw the line right across an object, from outside to outside.");
  const objects = results.flatMap(({ item, pieces }) => pieces.flatMap((p) => reshaped(item, p)));
  commit(
    { objects },
    results.map(({ item }) => item),
  );
}

export function merge() {
  const items = selected.value;
  if (items.length < 2) return tell("Select two objects or more: press V, and drag round them.");
  const shape = items.every((item) => item.mask)
    ? shapeOf(items.map(spansOf).reduce(union))
    : { box: items.map((item) => item.box).reduce(around), mask: undefined };
  place(edited(items[0], shape), items);
}

/** A model's object is also rejected, or its proposal would come back. @param {Item[]} items */
export function remove(items) {
  const proposed = items.filter((item) => item.origin === "model");
  commit({ rejected: proposed.map(({ box }) => ({ id: newId(), box })) }, items);
}

/** Give the objects that were picked this class. @param {number} id */
export function reclassify(id) {
  const items = picked.value.filter((item) => item.class !== id);
  const objects = items.map((item) => edited(item, { class: id, kind: "normal" }));
  const unchanged = picked.value.filter((item) => item.class === id);
  commit({ objects }, items);
  select([...unchanged, ...objects]);
}
