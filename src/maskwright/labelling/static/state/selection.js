/**
 * The objects in hand. One that was just drawn can be mended or deleted. Only one that the person
 * selected has handles, moves, or takes another class.
 */

import { computed, Signal } from "../signal.js";
import { current } from "./classes.js";
import { beforeLeaving, marks } from "./sheet.js";

const choice = new Signal({ ids: new Set(), isSelected: false, classThen: -1 });
/**
 * The keypoints that are asked for, in order, and whether they are for an object that `isNew`.
 * Any other selection ends that, and has another `since`.
 */
export const asking = new Signal({ points: /** @type {number[]} */ ([]), isNew: false, since: {} });
beforeLeaving.push(() => select([]));

export const inHand = computed(() => {
  const { ids } = choice.value;
  return ids.size ? marks.value.objects.filter((item) => ids.has(item.id)) : [];
});
export const selected = computed(() => (choice.value.isSelected ? inHand.value : []));

/** A class that was chosen after the selection is meant for a new object. */
export const hasChosenClassSince = () => choice.value.classThen !== current.value.id;

/** @param {Item[]} items */
export function select(items, isSelected = true) {
  const ids = new Set(items.map((item) => item.id));
  choice.value = { ids, isSelected, classThen: current.value?.id };
  asking.value = { points: [], isNew: false, since: {} };
}

/** Add an object's successor. The earlier ones stay in hand, for when Undo brings one back. @param {Item} item */
export function keepInHand(item) {
  choice.value = { ...choice.value, ids: new Set([...choice.value.ids, item.id]) };
}

/** @param {number[]} points */
export function askFor(points, isNew = asking.value.isNew) {
  asking.value = { ...asking.value, points, isNew };
}

/** @param {Item[]} items */
export const noteDrawn = (items) => select(items, false);
