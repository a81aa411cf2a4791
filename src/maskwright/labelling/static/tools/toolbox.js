/** The tools that suit the task, and the one in hand. */

import { closePolygon } from "../actions/editing.js";
import { computed, effect, Signal, untracked } from "../signal.js";
import { isPressing } from "../state/drafts.js";
import { boxesFromPoints, hasKeypoints, task } from "../state/project.js";
import { askFor } from "../state/selection.js";
import { beforeLeaving } from "../state/sheet.js";
import { boxTool } from "./box.js";
import { outlineTool } from "./outline.js";
import { pointsTool } from "./points.js";
import { polygonTool } from "./polygon.js";
import { regionTool } from "./region.js";
import { selectTool } from "./select.js";
import { brushTool, eraserTool, knifeTool } from "./strokes.js";

const ALL = [
  outlineTool,
  selectTool,
  boxTool,
  brushTool,
  eraserTool,
  polygonTool,
  knifeTool,
  regionTool,
];

const chosenTool = new Signal(/** @type {Tool | null} */ (null));
/** The first is the one in hand at the start. */
export const tools = computed(() => {
  if (boxesFromPoints.value) return [pointsTool, selectTool, regionTool];
  const forShapes = ALL.filter((each) => each.tasks?.includes(task.value) ?? true);
  return hasKeypoints.value ? [pointsTool, ...forShapes] : forShapes;
});
export const tool = computed(
  () => tools.value.find((each) => each === chosenTool.value) ?? tools.value[0],
);

/** A polygon that was begun is kept, and a drag is called off. @param {Tool} wanted */
export function chooseTool(wanted) {
  if (wanted === tool.value) return;
  isPressing.value = false;
  closePolygon();
  askFor([]);
  chosenTool.value = wanted;
}

beforeLeaving.push(() => isPressing.set(false));
effect(
  () =>
    isPressing.value ||
    untracked(() => [pointsTool, ...ALL].forEach((each) => void each.reset?.())),
);
