/** The tools that suit the task, and the one in hand. */

import { computed, effect, Signal, untracked } from "../signal.js";
import { isPressing } from "../state/drafts.js";
import { closePolygon } from "../state/editing.js";
import { task } from "../state/project.js";
import { beforeLeaving } from "../state/sheet.js";
import { boxTool } from "./box.js";
import { outlineTool } from "./outline.js";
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

const chosenTool = new Signal(outlineTool);
export const tools = computed(() => ALL.filter((each) => each.tasks?.includes(task.value) ?? true));
export const tool = computed(() =>
  tools.value.includes(chosenTool.value) ? chosenTool.value : outlineTool,
);

/** A polygon that was begun is kept, and a drag is called off. @param {Tool} wanted */
export function chooseTool(wanted) {
  if (wanted === tool.value) return;
  isPressing.value = false;
  closePolygon();
  chosenTool.value = wanted;
}

beforeLeaving.push(() => isPressing.set(false));
effect(() => isPressing.value || untracked(() => ALL.forEach((each) => void each.reset?.())));
