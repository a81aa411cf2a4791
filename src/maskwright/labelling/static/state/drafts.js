/** Work that has begun and is no object yet. Undo, Delete and Escape act on it first. */

import { computed, Signal } from "../signal.js";

/** A press of the pointer that hasn't been let go. Making this false calls it off. */
export const isPressing = new Signal(false);
/** Those of the polygon that is being drawn. */
export const corners = new Signal(/** @type {Point[]} */ ([]));
/** The clicks and boxes that SAM hasn't answered yet. */
export const waiting = new Signal(/** @type {Prompt[]} */ ([]));

export const hasDraft = computed(
  () => isPressing.value || corners.value.length > 0 || waiting.value.length > 0,
);

/** Take back its latest piece. Returns whether there was one. */
export function takeBackDraft() {
  if (isPressing.value) isPressing.value = false;
  else if (corners.value.length) corners.value = corners.value.slice(0, -1);
  else if (waiting.value.length) waiting.value = waiting.value.slice(0, -1);
  else return false;
  return true;
}

/** Returns whether there was any. */
export function dropDrafts() {
  const wasAny = hasDraft.value;
  [isPressing.value, corners.value, waiting.value] = [false, [], []];
  return wasAny;
}

addEventListener("beforeunload", (event) => hasDraft.value && event.preventDefault());
