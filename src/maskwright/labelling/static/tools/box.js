/** Drawing boxes, where boxes are the task. */

import { draw } from "../actions/editing.js";
import { band } from "./band.js";
import { withHandles } from "./handles.js";
import { pick } from "./select.js";

export const boxTool = withHandles({
  ...band((box) => draw({ box })),
  name: "box",
  key: "B",
  title: "Box",
  icon: "M5 6h14v12H5z",
  hint: "Drag a box round an object. Click a box to select it; then drag it, or its handles.",
  cursor: "crosshair",
  tasks: ["boxes"],
  click: pick,
});
