/** Marking a rectangle as finished. */

import { finishRectangle } from "../actions/finishing.js";
import { FINISHED } from "../canvas/pen.js";
import { shapeAt } from "../geometry/shapes.js";
import { commit } from "../state/history.js";
import { marks } from "../state/sheet.js";
import { band } from "./band.js";

/** @type {Tool} */
export const regionTool = {
  ...band(finishRectangle, FINISHED),
  name: "region",
  key: "R",
  title: "Finish a rectangle",
  icon: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M8.5 12l2.5 2.5 4.5-5",
  hint: "Drag round a part in which every object is labelled. Right-click takes the mark away.",
  cursor: "crosshair",

  click({ at, negative }) {
    const region = shapeAt(marks.value.regions, at);
    if (negative && region) commit({}, [region]);
  },
};
