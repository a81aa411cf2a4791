/** The one table of keys. The keyboard follows it, and the help is made from it. */

import { copyPreviousFrame } from "../actions/copying.js";
import {
  closePolygon,
  merge,
  reclassify,
  remove,
  reshapeSelected,
  separate,
  shifted,
} from "../actions/editing.js";
import { accept } from "../actions/replacing.js";
import { bringIntoView, fit, pan, zoom } from "../canvas/viewport.js";
import { dialog } from "../dialogs/dialog.js";
import { showHelp } from "../dialogs/help.js";
import { isContrastOpen } from "../panels/contrast.js";
import { goOn, openSuggestion } from "../panels/dock.js";
import { attempt, toggle } from "../panels/dom.js";
import { focusSearch } from "../panels/images.js";
import { train } from "../panels/model.js";
import { computed } from "../signal.js";
import { chooseClass, current, drawable } from "../state/classes.js";
import { corners, dropDrafts } from "../state/drafts.js";
import { redo, undo } from "../state/history.js";
import { step } from "../state/listing.js";
import { labelsHidden } from "../state/look.js";
import { boxesFromPoints, hasKeypoints } from "../state/project.js";
import { rejectedShown, shown } from "../state/proposals.js";
import { inHand, select, selected } from "../state/selection.js";
import { marks, openPlane, picture } from "../state/sheet.js";
import { resizeBrush } from "../tools/strokes.js";
import { chooseTool, tools } from "../tools/toolbox.js";
import {
  clickAtCrosshair,
  crosshair,
  dragAtCrosshair,
  isSpaceHeld,
  moveCrosshair,
  toggleCrosshair,
} from "./pointer.js";

const [PAN_PX, CROSSHAIR_PX] = [120, 16];
/** @type {Record<string, Point>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {string} prefix @param {(way: Point) => unknown} action */
const arrows = (prefix, action) =>
  Object.fromEntries(
    Object.entries(ARROWS).map(([name, way]) => [prefix + name, () => action(way)]),
  );

/** From the top of the image down. @param {1 | -1} way */
function selectNext(way) {
  const all = marks.value.objects.toSorted((a, b) => a.box[1] - b.box[1] || a.box[0] - b.box[0]);
  const at = all.indexOf(inHand.value[0]);
  const next = all.at(
    at < 0 ? Math.min(way, 0) : (at + (selected.value.length ? way : 0)) % all.length,
  );
  if (!next) return;
  select([next]);
  bringIntoView(next.box);
}

/** @type {KeyRow[]} */
const SHAPE_ROWS = [
  { does: "Brush size", keys: { "[": () => resizeBrush(0.8), "]": () => resizeBrush(1.25) } },
  { does: "Add a part, or select more", label: "Shift-click" },
  { does: "Remove a part, or reject", label: "Right-click" },
  { does: "Close the polygon", label: "Enter" },
];
/** @type {KeyRow[]} */
const POINT_ROWS = [
  { does: "A hidden keypoint", label: "Shift-click" },
  { does: "Skip or remove one", label: "Right-click" },
  { does: "End the object early", label: "Escape" },
];

/** @type {{value: Record<string, KeyRow[]>}} */
const table = computed(() => ({
  Tools: [
    ...tools.value.map((tool) => ({
      does: tool.title,
      keys: { [tool.key]: () => chooseTool(tool) },
    })),
    ...(hasKeypoints.value ? POINT_ROWS : []),
    ...(boxesFromPoints.value ? [] : SHAPE_ROWS),
    { does: "Train", keys: { T: train, "Ctrl+T": train } },
    { does: "These keys", keys: { "?": showKeys } },
  ],
  Objects: [
    {
      does: "Class of the next object",
      label: "1 … 0",
      keys: Object.fromEntries(
        [..."1234567890"].map((digit, at) => [digit, () => chooseClass(drawable.value[at])]),
      ),
    },
    { does: "Give the selected that class", keys: { K: () => reclassify(current.value.id) } },
    { does: "Select previous, next", keys: { Q: () => selectNext(-1), W: () => selectNext(1) } },
    { does: "Select all", keys: { "Ctrl+A": () => select(marks.value.objects) } },
    { does: "Cancel, or deselect", keys: { Escape: () => dropDrafts() || select([]) } },
    {
      does: "Move the selected a pixel",
      label: "Shift+Arrows",
      keys: arrows("Shift+", (way) =>
        crosshair.value ? moveCrosshair(way) : reshapeSelected(shifted(way)),
      ),
    },
    { does: "Merge the selected", keys: { M: merge } },
    { does: "Separate their parts", keys: { "Shift+M": separate } },
    { does: "Delete", keys: { Delete: remove, Backspace: remove } },
    { does: "Copy the last frame's objects", keys: { L: copyPreviousFrame } },
    { does: "Accept all proposals", keys: { Y: () => accept(shown.value) } },
    { does: "Show the rejected", keys: { J: toggle(rejectedShown) } },
    { does: "Undo", keys: { "Ctrl+Z": undo } },
    { does: "Redo", keys: { "Ctrl+Shift+Z": redo, "Ctrl+Y": redo } },
  ],
  Images: [
    {
      does: "Finish, then go on",
      keys: { Enter: () => (corners.value.length ? closePolygon() : goOn()) },
    },
    { does: "Previous, next", keys: { A: () => step(-1), D: () => step(1) } },
    { does: "The suggested image", keys: { N: openSuggestion } },
    {
      does: "Planes of a stack",
      keys: {
        ",": () => openPlane((picture.value?.plane ?? 0) - 1),
        ".": () => openPlane((picture.value?.plane ?? 0) + 1),
      },
    },
    { does: "Search the list", keys: { "/": focusSearch } },
    {
      does: "Zoom; or the wheel",
      keys: { "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5) },
    },
    {
      does: "Pan",
      label: "Arrows",
      keys: arrows("", ([x, y]) =>
        crosshair.value
          ? moveCrosshair([x * CROSSHAIR_PX, y * CROSSHAIR_PX])
          : pan(-x * PAN_PX, -y * PAN_PX),
      ),
    },
    { does: "Pan; or right-drag", label: "Space-drag", keys: { " ": () => isSpaceHeld.set(true) } },
    { does: "Fit the image", keys: { F: fit } },
    { does: "Contrast and channels", keys: { C: toggle(isContrastOpen) } },
    { does: "Hide the labels", keys: { H: toggle(labelsHidden) } },
  ],
  "With no mouse": [
    { does: "Crosshair on, off", keys: { G: toggleCrosshair } },
    { does: "Move it; finely with Shift", label: "Arrows" },
    { does: "Click there", keys: { I: () => clickAtCrosshair() } },
    { does: "Shift-click there", keys: { "Shift+I": () => clickAtCrosshair(true) } },
    { does: "Right-click there", keys: { O: () => clickAtCrosshair(false, true) } },
    { does: "Begin or end a drag", keys: { U: dragAtCrosshair } },
  ],
}));

/** @type {{value: Record<string, () => unknown>}} */
const actions = computed(() =>
  Object.assign(
    {},
    ...Object.values(table.value)
      .flat()
      .map((row) => row.keys),
  ),
);

export function showKeys() {
  showHelp(table.value);
}

/** @param {KeyboardEvent} event @returns {(() => unknown) | undefined} */
function actionOf({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  // AltGr, which some keyboards need for brackets, comes as Ctrl and Alt.
  const control = (ctrlKey || metaKey) && !altKey ? "Ctrl+" : "";
  const name = key.length === 1 ? key.toUpperCase() : key;
  return (
    (shiftKey ? actions.value[`${control}Shift+${name}`] : undefined) ??
    actions.value[control + name]
  );
}

export function startKeys() {
  /** The control that was last pressed with the pointer. Keys after that are meant for the image. */
  let clicked = /** @type {EventTarget | null} */ (null);
  addEventListener("pointerdown", ({ target }) => {
    const pressed = /** @type {Element} */ (target);
    clicked = pressed.closest("label")?.control ?? pressed.closest("select") ?? pressed;
  });
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.key === "Tab") clicked = null;
    if (dialog.open || (event.repeat && event.key === "Enter")) return;
    if (target.matches("[type=text], [type=number], [type=search]")) {
      if (["Enter", "Escape"].includes(event.key)) target.blur();
      return;
    }
    const isControl = target.matches("button, a, input, select");
    if (isControl && target !== clicked && /^(Enter| |Arrow\w+)$/.test(event.key)) return;
    const action = actionOf(event);
    // A menu would take a letter for the start of a choice.
    if (action || (target.matches("select") && event.key.length === 1)) event.preventDefault();
    if (!action) return;
    if (isControl) target.blur();
    attempt(action)();
  });
  for (const type of ["keyup", "blur"]) addEventListener(type, () => isSpaceHeld.set(false));
}
