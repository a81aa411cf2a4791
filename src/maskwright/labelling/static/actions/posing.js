/**
 * Placing and mending keypoints. Each click is a saved step of its own, so no half-made object can
 * be lost, and Undo takes back one point.
 */

import { distance } from "../geometry/boxes.js";
import { boxAround, isBoxedByPoints, rounded, withPoints } from "../geometry/poses.js";
import { shapeAt } from "../geometry/shapes.js";
import { computed, Signal } from "../signal.js";
import { current } from "../state/classes.js";
import { record } from "../state/history.js";
import { skeleton } from "../state/project.js";
import { shown } from "../state/proposals.js";
import { askFor, asking, inHand, keepInHand, noteDrawn, select } from "../state/selection.js";
import { marks, wholeImage } from "../state/sheet.js";
import { newItem } from "./editing.js";
import { edited, replace } from "./replacing.js";

/** The one object in hand, whose points the list shows. */
export const posed = computed(() => (inHand.value.length === 1 ? inHand.value[0] : undefined));

/** The id of the point whose row in the list is under the pointer. */
export const pointedAt = new Signal(/** @type {number | null} */ (null));

/** @param {Item | undefined} item @param {number} id */
export const pointOn = (item, id) => item?.points?.find((point) => point.id === id);

/** The ids of a class's points, in the order in which they are clicked. @param {number | undefined} classId */
function orderFor(classId) {
  const all = skeleton.value.points;
  const own = all.filter(({ classes }) => !classes || classes.includes(classId ?? -1));
  return (own.length ? own : all).map(({ id }) => id);
}

/** The points that are still to be clicked on the object that has been begun. */
const remaining = computed(() => {
  const { points, isNew } = asking.value;
  if (!posed.value && !isNew) return [];
  const known = new Set(skeleton.value.points.map(({ id }) => id));
  return points.filter((id) => known.has(id) && !pointOn(posed.value, id));
});

export const isPlacing = computed(() => remaining.value.length > 0);

/** The point that the next click places, on the object that has been begun or else on a new one. */
export const nextPoint = computed(() => {
  const id = remaining.value[0] ?? orderFor(current.value?.id)[0];
  return skeleton.value.points.find((point) => point.id === id);
});

/** The nearest point within reach, of an object or else of a proposal. @param {Point} at @param {number} reach */
export function pointNear(at, reach) {
  const [own, proposed] = [marks.value.objects, shown.value].map((items) =>
    items
      .flatMap((item) => (item.points ?? []).map((point) => ({ item, point })))
      .filter(({ point }) => distance(point.at, at) < reach)
      .sort((a, b) => distance(a.point.at, at) - distance(b.point.at, at))
      .at(0),
  );
  return own ?? proposed;
}

/** Within the image. @param {Point} at */
export const placeOf = (at) =>
  /** @type {Point} */ (
    at.map((value, i) => rounded(Math.min(Math.max(value, 0), wholeImage()[i + 2])))
  );

/** Start asking for all the points: of an object that has none yet, or of a new one. @param {Item} [item] */
function begin(item) {
  noteDrawn(item ? [item] : []);
  askFor(orderFor(item?.class ?? current.value.id), !item);
}

/** @param {Point} at @param {boolean} isHidden */
export function placeNext(at, isHidden) {
  if (!isPlacing.value) {
    const bare = marks.value.objects.filter(
      (item) => !item.points?.length && (item.kind ?? "normal") === "normal",
    );
    begin(
      shapeAt(
        bare.filter((item) => item === posed.value),
        at,
      ) ?? shapeAt(bare, at),
    );
  }
  const [item, id] = [posed.value, remaining.value[0]];
  if (id === undefined) return;
  const point = { id, at: placeOf(at), hidden: isHidden || undefined };
  if (item) return setPoints(item, [...(item.points ?? []), point]);
  const made = newItem({ box: boxAround([point], wholeImage()), points: [point] }, "hand");
  replace([], [made]);
  keepInHand(made);
}

/** Leave the next point unlabelled. It is a step of its own, or Undo would take the point before. */
export function skipNext() {
  if (!isPlacing.value) begin();
  const [before, skipped] = [asking.value, remaining.value[0]];
  /** @param {number[]} points */
  const resume = (points) => asking.value.since === before.since && askFor(points);
  const redo = () => resume(before.points.filter((id) => id !== skipped));
  redo();
  record({ undo: () => resume(before.points), redo });
}

/** Ask for this point next: on the object in hand or the only one that lacks it, or else on a new one. @param {number} id */
export function chooseNext(id) {
  if (pointOn(posed.value, id)) return;
  if (!posed.value && !isPlacing.value) {
    const lacking = marks.value.objects.filter(
      (item) => !pointOn(item, id) && orderFor(item.class).includes(id),
    );
    if (lacking.length === 1) select(lacking);
    else begin();
  }
  askFor([id, ...asking.value.points.filter((other) => other !== id)]);
}

/** A proposal is accepted as it changes. @param {Item} item @param {Keypoint[]} points */
function setPoints(item, points) {
  if (item !== posed.value) select([item]);
  if (!points.length && isBoxedByPoints(item, wholeImage())) return replace([item], []);
  // Clicking an object's points one after another is drawing it, and not mending it.
  const isMended = item.edited || !asking.value.isNew || !isPlacing.value;
  const successor = edited(item, { ...withPoints(item, points, wholeImage()), edited: isMended });
  replace([item], [successor]);
  keepInHand(successor);
}

/** @param {Item} item @param {number} id @param {Partial<Keypoint>} changes */
export const changePoint = (item, id, changes) =>
  setPoints(
    item,
    (item.points ?? []).map((each) => (each.id === id ? { ...each, ...changes } : each)),
  );

/** @param {Item} item @param {Keypoint} point */
export const toggleHidden = (item, { id, hidden }) =>
  changePoint(item, id, { hidden: !hidden || undefined });

/** @param {Item} item @param {Keypoint} point */
export function removePoint(item, { id }) {
  setPoints(
    item,
    (item.points ?? []).filter((each) => each.id !== id),
  );
  askFor(asking.value.points.filter((other) => other !== id));
}
