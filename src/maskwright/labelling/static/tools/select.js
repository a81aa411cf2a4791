/** Selecting objects, and moving the corners of a box. */

import { dot } from "../canvas/pen.js";
import { view } from "../canvas/viewport.js";
import { centre, distance, holds } from "../geometry/boxes.js";
import { shapeAt } from "../geometry/shapes.js";
import { edited, place, select, selected } from "../state/editing.js";
import { accept, reject, shown } from "../state/proposals.js";
import { marks } from "../state/sheet.js";
import { band } from "./band.js";

const REACH_PX = 9;

/** The box being resized, and the corner of it that stays. @type {{item: Item, anchor: Point} | null} */
let held = null;

/** Each is opposite the one two places on. @returns {Point[]} */
function handles() {
  const [item, another] = selected.value;
  if (!item || another || item.mask) return [];
  const [x0, y0, x1, y1] = item.box;
  return [
    [x0, y0],
    [x1, y0],
    [x1, y1],
    [x0, y1],
  ];
}

/** A band that resizes the selected box if it starts on a corner. @param {Parameters<typeof band>[0]} use */
export function resizingBand(use) {
  const dragging = band((box, touch) =>
    held ? void place(edited(held.item, { box }), [held.item]) : use(box, touch),
  );
  return /** @satisfies {Partial<Tool>} */ ({
    reset: dragging.reset,
    down({ at }) {
      const corners = handles();
      const near = corners.findIndex((each) => distance(each, at) * view.value.scale < REACH_PX);
      held = near < 0 ? null : { item: selected.value[0], anchor: corners[(near + 2) % 4] };
    },
    drag: (touch, start) => dragging.drag(touch, held?.anchor ?? start),
    drop: (touch, start) => dragging.drop(touch, held?.anchor ?? start),
    draw(context, pixel, pointer) {
      dragging.draw(context, pixel, pointer);
      for (const corner of handles()) dot(context, corner, pixel, "#ffffff");
    },
    click({ at, shift, negative }) {
      const [item, proposal] = [shapeAt(marks.value.objects, at), shapeAt(shown.value, at)];
      const others = shift ? selected.value.filter((other) => other !== item) : [];
      if (proposal && !item?.mask) return void (negative ? reject : accept)([proposal]);
      const deselects = !item || (shift && selected.value.includes(item));
      select(deselects ? others : [...others, item]);
    },
  });
}

/** @type {Tool} */
export const selectTool = {
  ...resizingBand((box, { shift }) => {
    const inside = marks.value.objects.filter((item) => holds(box, centre(item.box)));
    select([...(shift ? selected.value : []), ...inside]);
  }),
  name: "select",
  key: "V",
  title: "Select",
  icon: "M6 4l12 7.5-5.5 1.5-2.5 5.5z",
  hint: "Click an object, or drag round several. A digit changes their class, M merges them.",
  cursor: "default",
};
