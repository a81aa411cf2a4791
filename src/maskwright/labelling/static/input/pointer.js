/** The mouse, pen and wheel, and a crosshair for the keyboard: pans, zooms, and the rest to the tool. */

import { pan, screenSize, toImage, zoom } from "../canvas/viewport.js";
import { distance } from "../geometry/boxes.js";
import { effect, Signal } from "../signal.js";
import { isPressing } from "../state/drafts.js";
import { labelsHidden } from "../state/look.js";
import { isOpening, picture } from "../state/sheet.js";
import { tool } from "../tools/toolbox.js";
import { isSecondClick } from "./clicks.js";

const DRAG_FROM_PX = 4;

/** Where it is, in the image. */
export const pointer = new Signal(/** @type {Point | null} */ (null));
/** Where the keyboard's crosshair is on screen, if it is on. */
export const crosshair = new Signal(/** @type {Point | null} */ (null));
export const isSpaceHeld = new Signal(false);

/** @type {{screen: Point, start: Point, last: Point, pans: boolean, negative: boolean, dragged: boolean} | null} */
let press = null;

/** @param {Point} screen @param {boolean} shift @returns {Touch2D} */
const touchAt = (screen, shift) => ({
  at: toImage(screen),
  shift,
  negative: press?.negative ?? false,
});

/** @param {Point} screen */
function pressAt(screen, shift = false, negative = false, pans = false) {
  if (!picture.value || isOpening.value) return;
  press = { screen, start: toImage(screen), last: screen, pans, negative, dragged: false };
  isPressing.value = !pans;
  if (pans || negative) return;
  labelsHidden.value = false;
  tool.value.down?.(touchAt(screen, shift));
}

/** @param {Point} screen */
function moveTo(screen, shift = false) {
  if (press) {
    press.dragged ||= distance(screen, press.screen) > DRAG_FROM_PX;
    // Dragging with the right button pans too.
    if (press.pans || (press.negative && press.dragged)) {
      pan(screen[0] - press.last[0], screen[1] - press.last[1]);
    } else if (press.dragged && isPressing.value)
      tool.value.drag?.(touchAt(screen, shift), press.start);
    press.last = screen;
  }
  pointer.value = toImage(screen);
}

/** @param {Point} screen */
function releaseAt(screen, shift = false, isSecond = false) {
  const [ended, touch, counts] = [press, touchAt(screen, shift), isPressing.value];
  [press, isPressing.value, pointer.value] = [null, false, touch.at];
  if (!ended || !counts) return;
  if (ended.dragged) {
    if (!ended.negative) tool.value.drop?.(touch, ended.start);
  } else if (isSecond) tool.value.secondClick?.(touch);
  else tool.value.click?.(touch);
  tool.value.reset?.();
}

export function toggleCrosshair() {
  const [width, height] = screenSize.value;
  crosshair.value = crosshair.value ? null : [width / 2, height / 2];
  [press, isPressing.value] = [null, false];
  pointer.value = crosshair.value && toImage(crosshair.value);
}

/** In screen pixels. At the edge of the screen, the image moves instead. @param {Point} shift */
export function moveCrosshair(shift) {
  const wanted = shift.map((by, i) => by + (crosshair.value?.[i] ?? 0));
  const [x, y] = wanted.map((at, i) => Math.min(Math.max(at, 0), screenSize.value[i]));
  if (x !== wanted[0] || y !== wanted[1]) pan(x - wanted[0], y - wanted[1]);
  crosshair.value = [x, y];
  moveTo([x, y]);
}

/** If the crosshair is off, this only puts it on. */
export function clickAtCrosshair(shift = false, negative = false) {
  if (!crosshair.value) return toggleCrosshair();
  if (!isPressing.value) pressAt(crosshair.value, shift, negative);
  releaseAt(crosshair.value, shift);
}

export function dragAtCrosshair() {
  if (!crosshair.value) toggleCrosshair();
  else if (isPressing.value) releaseAt(crosshair.value);
  else pressAt(crosshair.value);
}

/** @param {MouseEvent} event @returns {Point} */
const onScreen = (event) => [event.offsetX, event.offsetY];

/** @param {HTMLCanvasElement} canvas */
export function startPointer(canvas) {
  canvas.addEventListener("pointerdown", (event) => {
    if (crosshair.value) toggleCrosshair();
    if (press) return;
    canvas.setPointerCapture(event.pointerId);
    const pans = event.button === 1 || isSpaceHeld.value;
    pressAt(onScreen(event), event.shiftKey, event.button === 2 || event.altKey, pans);
  });
  canvas.addEventListener(
    "pointermove",
    (event) => crosshair.value || moveTo(onScreen(event), event.shiftKey),
  );
  canvas.addEventListener("pointerup", (event) =>
    releaseAt(onScreen(event), event.shiftKey, isSecondClick()),
  );
  canvas.addEventListener("pointercancel", () => {
    [press, isPressing.value] = [null, false];
  });
  canvas.addEventListener("pointerleave", () => crosshair.value || pointer.set(null));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      // A pinch on a trackpad comes as small steps with Ctrl.
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
      zoom(2 ** (-Math.min(Math.max(pixels, -150), 150) / 300), onScreen(event));
    },
    { passive: false },
  );
  effect(() => {
    const own = (pointer.value && tool.value.cursorAt?.(pointer.value)) ?? tool.value.cursor;
    canvas.style.cursor = isSpaceHeld.value ? "grab" : own;
  });
}
