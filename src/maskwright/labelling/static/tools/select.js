/** Selecting objects, and what a click means under every pointing tool. */

import { accept, reject, takeBack } from "../actions/replacing.js";
import { centre, holds } from "../geometry/boxes.js";
import { shapeAt } from "../geometry/shapes.js";
import { task } from "../state/project.js";
import { rejectedShown, rejections, shown } from "../state/proposals.js";
import { select, selected } from "../state/selection.js";
import { marks } from "../state/sheet.js";
import { band } from "./band.js";
import { withHandles } from "./handles.js";

/** The smallest thing under a point: an object, a proposal, or a rejection on show. @param {Point} at */
export const thingAt = (at) =>
  shapeAt(
    [...marks.value.objects, ...shown.value, ...(rejectedShown.value ? rejections.value : [])],
    at,
  );

/** @param {Point} at */
export const rejectionAt = (at) =>
  rejectedShown.value ? shapeAt(rejections.value, at) : undefined;

/** @param {Point} at */
export function objectAt(at) {
  const thing = thingAt(at);
  return marks.value.objects.find((item) => item === thing);
}

/** Select an object, decide on a proposal, or take a rejection back. @param {Touch2D} touch */
export function pick({ at, shift, negative }) {
  const thing = thingAt(at);
  const [item, proposal] = [marks.value.objects, shown.value].map((all) =>
    all.find((each) => each === thing),
  );
  if (proposal) return void (negative ? reject : accept)([proposal]);
  if (thing && !item) return void (negative || takeBack([thing]));
  const others = shift ? selected.value.filter((other) => other !== item) : [];
  select(!item || (shift && selected.value.includes(item)) ? others : [...others, item]);
}

export const selectTool = withHandles(
  {
    ...band((box, { shift }) => {
      const inside = marks.value.objects.filter((item) => holds(box, centre(item.box)));
      select([...(shift ? selected.value : []), ...inside]);
    }),
    name: "select",
    key: "V",
    title: "Select and move",
    icon: "M6 4l12 7.5-5.5 1.5-2.5 5.5z",
    hint: "Click an object, or drag round several. Drag an object to move it.",
    cursor: "default",
    click: pick,
  },
  (at) => {
    // A label map may have no bare ground to begin a selection on, so an area is clicked first.
    const item = task.value !== "label_maps" && shapeAt(marks.value.objects, at);
    if (item) select([item]);
  },
);
