/** The mouse, pen and wheel: panning and zooming, and the rest to the tool. */

import { distance } from "../geometry/boxes.js";
import { picture } from "../state/sheet.js";
import { effect, Signal } from "../state/signal.js";
import { tool } from "../tools/toolbox.js";
import { pan, toImage, zoom } from "./viewport.js";

const DRAG_FROM_PX = 4;

/** Where it is, in the image. */
export const pointer = new Signal(/** @type {Point | null} */ (null));
export const isSpaceHeld = new Signal(false);

/** @param {MouseEvent} event @returns {Point} */
const onScreen = (event) => [event.offsetX, event.offsetY];

/** @param {HTMLCanvasElement} canvas */
export function startPointer(canvas) {
  /** @type {{screen: Point, start: Point, last: Point, pans: boolean, negative: boolean, dragged: boolean} | null} */
  let press = null;
  /** @param {PointerEvent} event @returns {Touch2D} */
  const touchOf = (event) => ({
    at: toImage(onScreen(event)),
    shift: event.shiftKey,
    negative: press?.negative ?? false,
  });

  canvas.addEventListener("pointerdown", (event) => {
    if (!picture.value || press) return;
    canvas.setPointerCapture(event.pointerId);
    const screen = onScreen(event);
    const pans = event.button === 1 || isSpaceHeld.value;
    const negative = event.button === 2 || event.altKey;
    press = { screen, start: toImage(screen), last: screen, pans, negative, dragged: false };
    if (!pans && !negative) tool.value.down?.(touchOf(event));
  });
  canvas.addEventListener("pointermove", (event) => {
    const screen = onScreen(event);
    if (press) {
      press.dragged ||= distance(screen, press.screen) > DRAG_FROM_PX;
      // Dragging with the right button pans too.
      if (press.pans || (press.negative && press.dragged)) {
        pan(screen[0] - press.last[0], screen[1] - press.last[1]);
      } else if (press.dragged) tool.value.drag?.(touchOf(event), press.start);
      press.last = screen;
    }
    pointer.value = toImage(screen);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.pans) {
      if (!press.dragged) tool.value.click?.(touchOf(event));
      else if (!press.negative) tool.value.drop?.(touchOf(event), press.start);
    }
    press = null;
    pointer.value = toImage(onScreen(event));
  });
  canvas.addEventListener("pointercancel", () => {
    press = null;
    tool.value.reset?.();
  });
  canvas.addEventListener("pointerleave", () => {
    pointer.value = null;
  });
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
    canvas.style.cursor = isSpaceHeld.value ? "grab" : tool.value.cursor;
  });
}
