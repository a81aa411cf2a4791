/** Drawing an outline corner by corner, or freehand. */

import { dot, linePath, trace } from "../canvas/pen.js";
import { view } from "../canvas/viewport.js";
import { distance } from "../geometry/boxes.js";
import { polygon } from "../geometry/raster.js";
import { current } from "../state/classes.js";
import { paint } from "../state/editing.js";
import { Signal } from "../state/signal.js";

const corners = new Signal(/** @type {Point[]} */ ([]));
let isFreehand = false;

/** @param {Point} a @param {Point} b @param {number} screenPixels */
const isNear = (a, b, screenPixels) => distance(a, b) * view.value.scale < screenPixels;

function close() {
  const ring = corners.value;
  corners.value = [];
  if (ring.length > 2) paint(polygon(ring));
}

/** @type {Tool} */
export const polygonTool = {
  name: "polygon",
  key: "P",
  title: "Polygon",
  icon: "M12 4l8 6-3 9.5H7.5L4 11z",
  hint: "Click the corners, then the first one again or Enter. Or drag round the object.",
  cursor: "crosshair",
  tasks: ["masks", "label_maps"],

  down() {
    isFreehand = !corners.value.length;
  },
  drag({ at }, start) {
    corners.value = [...(corners.value.length ? corners.value : [start]), at];
  },
  drop({ at }) {
    if (isFreehand || isNear(at, corners.value[0] ?? at, 9)) close();
  },
  click({ at, negative }) {
    const ring = corners.value;
    if (negative) corners.value = ring.slice(0, -1);
    else if (ring.length > 2 && (isNear(at, ring[0], 9) || isNear(at, ring[ring.length - 1], 3)))
      close();
    else corners.value = [...ring, at];
  },
  press(key) {
    if (!corners.value.length) return false;
    if (key === "Enter") close();
    else corners.value = key === "Escape" ? [] : corners.value.slice(0, -1);
    return true;
  },
  reset() {
    corners.value = [];
  },
  draw(context, pixel, pointer) {
    if (!corners.value.length) return;
    const path = linePath(pointer ? [...corners.value, pointer] : corners.value);
    context.fillStyle = `${current.value.colour}40`;
    context.fill(path, "evenodd");
    trace(context, path, pixel, current.value.colour);
    dot(context, corners.value[0], pixel, "#ffffff");
  },
};
