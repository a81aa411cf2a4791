/** Drawing boxes, where boxes are the task. */

import { newItem, place } from "../state/editing.js";
import { resizingBand } from "./select.js";

/** @type {Tool} */
export const boxTool = {
  ...resizingBand((box) => place(newItem({ box }, "hand"))),
  name: "box",
  key: "B",
  title: "Box",
  icon: "M5 6h14v12H5z",
  hint: "Drag a box round an object. Drag a corner of the selected box to resize it.",
  cursor: "crosshair",
  tasks: ["boxes"],
};
