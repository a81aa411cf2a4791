/** The keyboard. `panels/help.js` lists these for the person. */

import { isSpaceHeld } from "./canvas/pointer.js";
import { labelsHidden } from "./canvas/stage.js";
import { fit, pan, zoom } from "./canvas/viewport.js";
import { chooseClass } from "./panels/classes.js";
import { isContrastOpen } from "./panels/contrast.js";
import { goOn, openSuggestion } from "./panels/dock.js";
import { attempt, dialog } from "./panels/dom.js";
import { step } from "./panels/header.js";
import { showHelp } from "./panels/help.js";
import { train } from "./panels/model.js";
import { toggle } from "./panels/toolbar.js";
import { drawable } from "./state/classes.js";
import { merge, remove, select, selected } from "./state/editing.js";
import { redo, undo } from "./state/history.js";
import { accept, shown } from "./state/proposals.js";
import { marks, openPlane, picture } from "./state/sheet.js";
import { resizeBrush } from "./tools/strokes.js";
import { chosenTool, tool, tools } from "./tools/toolbox.js";

const PAN_PX = 120;

/** @type {Record<string, () => unknown>} */
const PLAIN = {
  a: () => step(-1),
  d: () => step(1),
  n: openSuggestion,
  enter: goOn,
  ",": () => openPlane((picture.value?.plane ?? 0) - 1),
  ".": () => openPlane((picture.value?.plane ?? 0) + 1),
  t: train,
  y: () => accept(shown.value),
  m: merge,
  delete: () => remove(selected.value),
  backspace: () => remove(selected.value),
  escape: () => select([]),
  "[": () => resizeBrush(0.8),
  "]": () => resizeBrush(1.25),
  f: fit,
  "+": () => zoom(1.5),
  "=": () => zoom(1.5),
  "-": () => zoom(1 / 1.5),
  arrowleft: () => pan(PAN_PX, 0),
  arrowright: () => pan(-PAN_PX, 0),
  arrowup: () => pan(0, PAN_PX),
  arrowdown: () => pan(0, -PAN_PX),
  c: toggle(isContrastOpen),
  h: toggle(labelsHidden),
  "?": showHelp,
  " ": () => isSpaceHeld.set(true),
};

/** @param {KeyboardEvent} event @returns {(() => unknown) | undefined} */
function actionOf({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const name = key.toLowerCase();
  // AltGr, which some keyboards need for brackets, comes as Ctrl and Alt.
  if ((ctrlKey || metaKey) && !altKey) {
    const all = () => select(marks.value.objects);
    return { z: shiftKey ? redo : undo, y: redo, t: train, a: all }[name];
  }
  if (/^\d$/.test(name)) return () => chooseClass(drawable.value[(Number(name) + 9) % 10]);
  if (["Enter", "Escape", "Backspace"].includes(key) && tool.value.press?.(key)) return () => {};
  const wanted = tools.value.find((each) => each.key === key.toUpperCase());
  return wanted ? () => chosenTool.set(wanted) : PLAIN[name];
}

export function startKeys() {
  addEventListener("keydown", (event) => {
    const target = /** @type {Element} */ (event.target);
    const isTyping = target.matches("select, [type=text], [type=number]");
    const isOwnKey = target.matches("button, a, input") && /^(Enter| |Arrow\w+)$/.test(event.key);
    const isRepeated = event.repeat && event.key === "Enter";
    const action = dialog.open || isTyping || isOwnKey || isRepeated ? undefined : actionOf(event);
    if (!action) return;
    event.preventDefault();
    attempt(action)();
  });
  for (const type of ["keyup", "blur"]) addEventListener(type, () => isSpaceHeld.set(false));
  // A button that was clicked must not keep the focus, or Enter and Space would press it again.
  addEventListener("mousedown", (event) => {
    const control = /** @type {Element} */ (event.target).closest("button");
    if (!control) return;
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.activeElement)?.blur();
  });
}
