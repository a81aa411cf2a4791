/** Drawing an outline corner by corner, or freehand. */

import { closePolygon } from "../actions/editing.js";
import { dot, linePath, trace } from "../canvas/pen.js";
import { view } from "../canvas/viewport.js";
import { distance } from "../geometry/boxes.js";
import { Signal } from "../signal.js";
import { current } from "../state/classes.js";
import { corners } from "../state/drafts.js";
import { select } from "../state/selection.js";

/** The line of a drag, which joins the corners when it is let go. */
const dragged = new Signal(/** @type {Point[]} */ ([]));

/** @param {Point} a @param {Point} b @param {number} screenPixels */
const isNear = (a, b, screenPixels) => distance(a, b) * view.value.scale < screenPixels;

/** @type {Tool} */
export const polygonTool = {
  name: "polygon",
  key: "P",
  title: "Polygon",
  icon: "M12 4l8 6-3 9.5H7.5L4 11z",
  hint: "Click the corners, then the first one again or Enter. Or drag round the object.",
  cursor: "crosshair",
  tasks: ["masks", "label_maps"],

  down: () => select([]),
  drag({ at }, start) {
    dragged.value = [...(dragged.value.length ? dragged.value : [start]), at];
  },
  drop({ at }) {
    const isFreehand = !corners.value.length;
    corners.value = [...corners.value, ...dragged.value];
    if (isFreehand || isNear(at, corners.value[0], 9)) closePolygon();
  },
  click({ at, negative }) {
    const ring = corners.value;
    if (negative) corners.value = ring.slice(0, -1);
    else if (ring.length > 2 && (isNear(at, ring[0], 9) || isNear(at, ring[ring.length - 1], 3)))
      closePolygon();
    else corners.value = [...ring, at];
  },
  secondClick({ negative }) {
    if (!negative && corners.value.length > 2) closePolygon();
  },
  reset() {
    dragged.value = [];
  },
  draw(context, pixel, pointer) {
    const ring = [...corners.value, ...dragged.value];
    if (!ring.length) return;
    const path = linePath(pointer ? [...ring, pointer] : ring);
    context.fillStyle = `${current.value.colour}40`;
    context.fill(path, "evenodd");
    trace(context, path, pixel, current.value.colour);
    dot(context, ring[0], pixel, "#ffffff");
  },
};
