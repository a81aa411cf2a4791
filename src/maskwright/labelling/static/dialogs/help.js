/** How the app works, and the list of keys. */

import { element, ICONS, icon, key, row } from "../panels/dom.js";
import { hasKeypoints } from "../state/project.js";
import { outlineTool } from "../tools/outline.js";
import { pointsTool } from "../tools/points.js";
import { regionTool } from "../tools/region.js";
import { section, showDialog } from "./dialog.js";

const STEPS = [
  [
    outlineTool.icon,
    "1. Click",
    "Click an object, and it is outlined. Mend it with more clicks or a brush.",
  ],
  [
    regionTool.icon,
    "2. Finish",
    "When an image, or a rectangle of it, is all labelled, mark it as finished.",
  ],
  [
    ICONS.chart,
    "3. Train",
    "After a few images, train. The model proposes the rest, and you correct it.",
  ],
];

const POINTS_STEP = [
  pointsTool.icon,
  "1. Click",
  "Click an object's keypoints, one after another. Drag a point to mend it.",
];

export const steps = (ofPoints = hasKeypoints.value) =>
  element(
    "div",
    "columns",
    ...STEPS.with(0, ofPoints ? POINTS_STEP : STEPS[0]).map(([outline, title, text]) => {
      const made = section(title, element("p", "soft", text));
      made.prepend(element("span", "step-icon", icon(outline)));
      return made;
    }),
  );

/** @param {Record<string, KeyRow[]>} table */
export function showHelp(table) {
  /** @param {KeyRow} entry */
  const line = ({ does, keys = {}, label }) =>
    row(element("span", "grow soft", does), ...(label ? [label] : Object.keys(keys)).map(key));
  const groups = Object.entries(table).map(([title, rows]) => section(title, ...rows.map(line)));
  showDialog("How it works", [steps(), element("div", "columns keys", ...groups)]);
}
