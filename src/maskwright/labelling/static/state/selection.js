/**
 * The objects in hand. One that was just drawn can be mended or deleted. Only one that the person
 * selected has handles, moves, or takes another class.
 */

import { computed, Signal } from "../signal.js";
import { current } from "./classes.js";
import { beforeLeaving, marks } from "./sheet.js";

const NONE = { ids: new Set(), isSelected: false, classThen: -1 };
const choice = new Signal(NONE);
beforeLeaving.push(() => choice.set(NONE));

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
  choice.value = { ids, isSelected, classThen: current.value.id };
}

/** @param {Item[]} items */
export const noteDrawn = (items) => select(items, false);
