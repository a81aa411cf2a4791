/** Clicking an object's keypoints in order, and dragging them. */

import {
  changePoint,
  isPlacing,
  nextPoint,
  placeNext,
  placeOf,
  pointedAt,
  pointNear,
  pointOn,
  removePoint,
  skipNext,
  toggleHidden,
} from "../actions/posing.js";
import { accept, reject, takeBack } from "../actions/replacing.js";
import { circlePath, tag, trace } from "../canvas/pen.js";
import { definitions, drawPose } from "../canvas/skeletons.js";
import { view } from "../canvas/viewport.js";
import { holds } from "../geometry/boxes.js";
import { Signal } from "../signal.js";
import { labelsHidden } from "../state/look.js";
import { tell } from "../state/notices.js";
import { shown } from "../state/proposals.js";
import { select } from "../state/selection.js";
import { marks, wholeImage } from "../state/sheet.js";
import { rejectionAt } from "./select.js";

const REACH_PX = 9;

/** What a drag has taken hold of, and where that is now. @type {Signal<{item: Item, point: Keypoint} | null>} */
const dragged = new Signal(null);

/** Labels that can't be seen can't be pointed at. @param {Point} at */
const grabbed = (at) =>
  labelsHidden.value ? undefined : pointNear(at, REACH_PX / view.value.scale);

/** The point keeps its offset from the pointer. @param {Point} at @param {Point} start */
function moved(at, start) {
  const held = grabbed(start);
  if (!held) return null;
  const [x, y] = held.point.at;
  const to = placeOf([x + at[0] - start[0], y + at[1] - start[1]]);
  return { item: held.item, point: { ...held.point, at: to } };
}

/** @param {Touch2D} touch */
function place({ at, shift }) {
  if (holds(wholeImage(), at)) placeNext(at, shift);
  else if (isPlacing.value) tell("That is outside the image. Right-click to skip this point.");
  else select([]);
}

/** @type {Tool} */
export const pointsTool = {
  name: "points",
  key: "Z",
  title: "Keypoints",
  icon: "M4 17a2 2 0 1 0 4 0a2 2 0 1 0-4 0M9 7a2 2 0 1 0 4 0a2 2 0 1 0-4 0M16 14a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 15l3-6M12.5 8.5l4 4",
  hint: "Drag a point to mend it. Shift-click marks it as hidden, and right-click removes it.",
  cursor: "crosshair",

  click(touch) {
    const { at, shift, negative } = touch;
    // Points may lie on each other, so while an object is being clicked, a click always places one.
    const hit = isPlacing.value ? undefined : grabbed(at);
    const rejection = !isPlacing.value && rejectionAt(at);
    if (hit && shown.value.includes(hit.item) && !shift) (negative ? reject : accept)([hit.item]);
    else if (hit && negative) removePoint(hit.item, hit.point);
    else if (hit && shift) toggleHidden(hit.item, hit.point);
    else if (hit) select([hit.item]);
    else if (rejection) negative || takeBack([rejection]);
    else if (negative) skipNext();
    else place(touch);
  },
  drag({ at }, start) {
    dragged.value = moved(at, start);
  },
  drop(touch, start) {
    const held = moved(touch.at, start);
    if (held) changePoint(held.item, held.point.id, held.point);
    else place(touch);
  },
  reset() {
    dragged.value = null;
  },

  draw(context, pixel, pointer) {
    const held = dragged.value;
    if (held) {
      const points = (held.item.points ?? []).map((p) => (p.id === held.point.id ? held.point : p));
      drawPose(context, points, pixel, "#ffffff");
    }
    for (const item of [...marks.value.objects, ...shown.value]) {
      const point = pointOn(item, pointedAt.value ?? -1);
      if (point && !pointer) highlight(context, point, pixel);
    }
    if (!pointer) return;
    const hit = held ?? (isPlacing.value ? undefined : grabbed(pointer));
    const next = nextPoint.value?.name;
    if (hit) highlight(context, hit.point, pixel);
    else if (next) caption(context, pointer, pixel, isPlacing.value ? next : `New object: ${next}`);
  },
};

/** Ring a point, and name it. @param {CanvasRenderingContext2D} context @param {Keypoint} point @param {number} pixel */
function highlight(context, { id, at }, pixel) {
  trace(context, circlePath(at, REACH_PX * pixel), pixel);
  caption(context, at, pixel, definitions.value.get(id)?.name ?? "");
}

/** @param {CanvasRenderingContext2D} context @param {Point} at @param {number} pixel @param {string} text */
function caption(context, [x, y], pixel, text) {
  tag(context, [x + 14 * pixel, y - 10 * pixel], pixel, text, "#ffffff");
}
