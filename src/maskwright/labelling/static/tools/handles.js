/** Moving and resizing what is selected, and dragging an outline's corners, under any pointing tool. */

import { inImage, reshapeSelected, shifted } from "../actions/editing.js";
import { dot, square, trace } from "../canvas/pen.js";
import { drawPose } from "../canvas/skeletons.js";
import { view } from "../canvas/viewport.js";
import { distance } from "../geometry/boxes.js";
import { cornersOf, withCornerAt } from "../geometry/corners.js";
import { pathOf, shapeAt, shapeOf, spansOf } from "../geometry/shapes.js";
import { stretched } from "../geometry/spans.js";
import { computed, effect, Signal } from "../signal.js";
import { boxesFromPoints } from "../state/project.js";
import { selected } from "../state/selection.js";
import { wholeImage } from "../state/sheet.js";

/** @typedef {{at: Point, cursor: string, shapes(shift: Point): Shape[]}} Handle */

/** Screen pixels: to grab a handle from; between a mask and its frame; that an object needs for its finer handles. */
const [REACH_PX, FRAME_PX, ROOMY_PX] = [8, 12, 36];
const LEAST_SIDE = 2;
/** Each handle of a frame moves the low edge (-1), the high edge (1) or neither, across and down. */
const SIDES = [-1, 0, 1].flatMap((x) => [-1, 0, 1].flatMap((y) => (x || y ? [[x, y]] : [])));

/** Apart from the view, so that panning doesn't work the handles out again. */
const scale = new Signal(1);
effect(() => scale.set(view.value.scale));

/** @param {Box} box @param {number[]} sides @param {Point} shift @returns {Box} */
function resized(box, sides, shift) {
  const [edges, limits] = [[...box], wholeImage()];
  sides.forEach((side, i) => {
    const [low, high] = [box[i], box[i + 2]];
    if (side < 0) edges[i] = Math.max(Math.min(Math.round(low + shift[i]), high - LEAST_SIDE), 0);
    if (side > 0)
      edges[i + 2] = Math.min(
        Math.max(Math.round(high + shift[i]), low + LEAST_SIDE),
        limits[i + 2],
      );
  });
  return /** @type {Box} */ (edges);
}

/** @param {Item} item @param {boolean} isRoomy @returns {Handle[]} */
function frameOf(item, isRoomy) {
  const [box, gap] = item.mask ? [item.mask.box, FRAME_PX / scale.value] : [item.box, 0];
  return SIDES.filter(([x, y]) => (x && y) || isRoomy).map((sides) => ({
    at: /** @type {Point} */ (
      sides.map((side, i) => (box[i] + box[i + 2] + side * (box[i + 2] - box[i] + 2 * gap)) / 2)
    ),
    cursor: `${["n", "", "s"][sides[1] + 1]}${["w", "", "e"][sides[0] + 1]}-resize`,
    shapes(shift) {
      const to = resized(box, sides, shift);
      return [item.mask ? shapeOr(item, stretched(spansOf(item), box, to)) : { box: to }];
    },
  }));
}

/** @param {Item} item @returns {Handle[]} */
function outlineOf(item) {
  const [spans, pixel] = [spansOf(item), 1 / scale.value];
  return cornersOf(spans, Math.max(2.5 * pixel, 0.9), 2 * ROOMY_PX * pixel).map((corner) => ({
    at: corner.at,
    cursor: "pointer",
    shapes: ([x, y]) => [
      shapeOr(item, inImage(withCornerAt(spans, corner, [corner.at[0] + x, corner.at[1] + y]))),
    ],
  }));
}

/** A handle never makes an object vanish. @param {Item} item @param {Spans} spans @returns {Shape} */
const shapeOr = ({ box, mask }, spans) => (spans.rows.length ? shapeOf(spans) : { box, mask });

/** Those of the one object that is selected. */
const handles = computed(() => {
  const [item, another] = selected.value;
  if (!item || another || boxesFromPoints.value) return { frame: [], corners: [] };
  const isRoomy =
    Math.min(item.box[2] - item.box[0], item.box[3] - item.box[1]) * scale.value > ROOMY_PX;
  return { frame: frameOf(item, isRoomy), corners: item.mask && isRoomy ? outlineOf(item) : [] };
});

/** The nearest handle within reach, or else the body of a selected object. @param {Point} at @returns {Handle | undefined} */
function handleAt(at) {
  const { frame, corners } = handles.value;
  const near = [...frame, ...corners]
    .filter((handle) => distance(handle.at, at) * scale.value < REACH_PX)
    .sort((a, b) => distance(a.at, at) - distance(b.at, at));
  return near[0] ?? (shapeAt(selected.value, at) && { at, cursor: "move", shapes: shifted });
}

/**
 * The tool, but a drag that begins on the selection changes that. With Shift it is the tool's own.
 * @param {Tool} tool @param {(at: Point) => void} [grab] may select what a drag begins on
 * @returns {Tool}
 */
export function withHandles(tool, grab) {
  const preview = new Signal(/** @type {Shape[]} */ ([]));
  /** Undefined until the drag begins, and null if it is the tool's. @type {Handle | null | undefined} */
  let held;
  /** @param {Handle} handle @param {Point} at @param {Point} start */
  const shapesAt = (handle, at, start) => handle.shapes([at[0] - start[0], at[1] - start[1]]);
  return {
    ...tool,
    cursorAt: (at) => handleAt(at)?.cursor,
    drag(touch, start) {
      if (held === undefined) {
        if (!touch.shift && !handleAt(start)) grab?.(start);
        held = (!touch.shift && handleAt(start)) || null;
      }
      if (held) preview.value = shapesAt(held, touch.at, start);
      else tool.drag?.(touch, start);
    },
    drop(touch, start) {
      if (held) reshapeSelected(shapesAt(held, touch.at, start));
      else tool.drop?.(touch, start);
    },
    reset() {
      [held, preview.value] = [undefined, []];
      tool.reset?.();
    },
    draw(context, pixel, pointer) {
      tool.draw?.(context, pixel, pointer);
      for (const shape of preview.value) {
        trace(context, pathOf(shape), pixel);
        if (shape.points) drawPose(context, shape.points, pixel, "#ffffff");
      }
      if (preview.value.length) return;
      for (const { at } of handles.value.frame) square(context, at, pixel);
      for (const { at } of handles.value.corners) dot(context, at, pixel, "#ffffff", 2.5);
    },
  };
}
