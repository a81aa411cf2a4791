/** The tools that suit the task, and the one in hand. */

import { task } from "../state/project.js";
import { picture } from "../state/sheet.js";
import { computed, effect, Signal, untracked } from "../state/signal.js";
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

export const chosenTool = new Signal(outlineTool);
export const tools = computed(() => ALL.filter((each) => each.tasks?.includes(task.value) ?? true));
export const tool = computed(() =>
  tools.value.includes(chosenTool.value) ? chosenTool.value : outlineTool,
);

effect(() => {
  void [tool.value, picture.value];
  untracked(() => ALL.forEach((each) => void each.reset?.()));
});
