/** The rectangle that several tools drag out. */

import { boxPath, trace } from "../canvas/pen.js";
import { area, between, snapped } from "../geometry/boxes.js";
import { Signal } from "../signal.js";
import { picture } from "../state/sheet.js";

/**
 * The parts of a tool that draw it, and hand it over in whole pixels of the image.
 * @param {(box: Box, touch: Touch2D) => void} use
 * @returns {Required<Pick<Tool, "drag" | "drop" | "reset" | "draw">>}
 */
export function band(use, colour = "#ffffff") {
  const dragged = new Signal(/** @type {Box | null} */ (null));
  return {
    drag({ at }, start) {
      dragged.value = between(start, at);
    },
    drop(touch, start) {
      const box = snapped(between(start, touch.at), picture.value?.size ?? [0, 0]);
      if (area(box) > 1) use(box, touch);
    },
    reset() {
      dragged.value = null;
    },
    draw(context, pixel) {
      if (dragged.value) trace(context, boxPath(dragged.value), pixel, colour);
    },
  };
}
