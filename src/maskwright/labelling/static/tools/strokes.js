/** The tools that follow the pointer: brush, eraser and knife. */

import { erase, paint, split } from "../actions/editing.js";
import { circlePath, linePath, trace } from "../canvas/pen.js";
import { view } from "../canvas/viewport.js";
import { stroke } from "../geometry/raster.js";
import { remembered, Signal } from "../signal.js";
import { current } from "../state/classes.js";

/** On screen, so that zooming in paints finer. */
export const brushWidth = remembered("brush", 18);

/** @param {number} factor */
export function resizeBrush(factor) {
  brushWidth.value = Math.min(Math.max(brushWidth.value * factor, 2), 200);
}

const radius = () => Math.max(brushWidth.value / view.value.scale / 2, 0.71);

/**
 * @param {(points: Point[], touch: Touch2D) => void} use
 * @param {() => string} [colour] of a wide stroke. Without it the line is thin.
 */
function following(use, colour) {
  const points = new Signal(/** @type {Point[]} */ ([]));
  /** @param {Touch2D} touch */
  const extend = ({ at }) => {
    points.value = [...points.value, at];
  };
  /** @param {Touch2D} touch */
  const end = (touch) => void (points.value.length && use([...points.value, touch.at], touch));
  return /** @satisfies {Partial<Tool>} */ ({
    tasks: ["masks", "label_maps"],
    cursor: "crosshair",
    down: extend,
    drag: extend,
    drop: end,
    click: end,
    reset() {
      points.value = [];
    },
    draw(context, pixel, pointer) {
      const line = linePath([...points.value.slice(0, 1), ...points.value]);
      if (!colour) return trace(context, line, pixel);
      [context.lineCap, context.lineJoin] = ["round", "round"];
      [context.strokeStyle, context.lineWidth] = [`${colour()}90`, 2 * radius()];
      context.stroke(line);
      if (pointer) trace(context, circlePath(pointer, radius()), pixel, "#ffffff", 1);
    },
  });
}

/** @type {Tool} */
export const brushTool = {
  ...following(
    (points, { shift }) => paint(stroke(points, radius()), points[0], shift),
    () => current.value.colour,
  ),
  name: "brush",
  key: "B",
  title: "Brush",
  icon: "M20 4c-4 2-8 6-10 9l2 2c3-2 6-7 8-11zM9 14.5c-2.5 0-3 2-3.2 3.2C5.6 19 4.8 19.6 4 20c4 .5 7-.5 6.8-3.6",
  hint: "Paint an object; a closed loop is filled. Start on an object or a proposal to extend it.",
};

/** @type {Tool} */
export const eraserTool = {
  ...following(
    (points) => erase(stroke(points, radius())),
    () => "#ffffff",
  ),
  name: "eraser",
  key: "E",
  title: "Eraser",
  icon: "M9 19l-4.5-4.5a1.4 1.4 0 0 1 0-2L12 5a1.4 1.4 0 0 1 2 0l5 5a1.4 1.4 0 0 1 0 2l-7 7zM8 9l7 7M12 19h8",
  hint: "Rub out parts of objects and proposals. If some are selected, only those change.",
};

/** @type {Tool} */
export const knifeTool = {
  ...following(split),
  name: "knife",
  key: "X",
  title: "Split",
  icon: "M4 7a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0M4 17a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0M8.5 8.5 20 18M8.5 15.5 20 6",
  hint: "Draw a line across an object, or between its parts, to split it.",
};
