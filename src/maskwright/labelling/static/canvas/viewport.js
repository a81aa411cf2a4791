/** Which part of the image is on screen. */

import { area, centre, shared } from "../geometry/boxes.js";
import { computed, Signal } from "../signal.js";
import { picture } from "../state/sheet.js";

const MOST_ZOOM = 48;
/** Screen pixels that the floating controls take at the left, top, right and bottom. */
const MARGINS = [68, 48, 16, 68];

export const screenSize = new Signal(/** @type {Point} */ ([1, 1]));
/** An image point p is at `p * scale + (x, y)` on screen. */
export const view = new Signal({ scale: 1, x: 0, y: 0, isFitted: true });

/** @param {Point} screen @returns {Point} */
export function toImage([across, down]) {
  const { scale, x, y } = view.value;
  return [(across - x) / scale, (down - y) / scale];
}

/** The part of the image that can be seen. */
export const visible = computed(() =>
  shared([...toImage([0, 0]), ...toImage(screenSize.value)], [0, 0, ...imageSize()]),
);

/** @returns {Point} */
const imageSize = () => picture.value?.size ?? [1, 1];

/** The view that shows all of a box. @param {Box} box */
export function framing([x0, y0, x1, y1]) {
  const [left, top, right, bottom] = MARGINS;
  const width = Math.max(screenSize.value[0] - left - right, 50);
  const height = Math.max(screenSize.value[1] - top - bottom, 50);
  const scale = Math.min(width / (x1 - x0), height / (y1 - y0), MOST_ZOOM);
  const [x, y] = [left + (width - (x0 + x1) * scale) / 2, top + (height - (y0 + y1) * scale) / 2];
  return { scale, x, y, isFitted: false };
}

export function fit() {
  view.value = { ...framing([0, 0, ...imageSize()]), isFitted: true };
}

/** Pan to a box, unless all of it is in view. @param {Box} box */
export function bringIntoView(box) {
  if (area(shared(box, visible.value)) >= area(box)) return;
  const [{ scale }, [x, y], [width, height]] = [view.value, centre(box), screenSize.value];
  moveTo(scale, width / 2 - x * scale, height / 2 - y * scale);
}

/** The middle of the screen stays on the image. @param {number} scale @param {number} x @param {number} y */
function moveTo(scale, x, y) {
  const [left, top] = [x, y].map((shift, axis) => {
    const middle = screenSize.value[axis] / 2;
    return Math.min(Math.max(shift, middle + 1 - imageSize()[axis] * scale), middle - 1);
  });
  view.value = { scale, x: left, y: top, isFitted: false };
}

/** In screen pixels. @param {number} across @param {number} down */
export function pan(across, down) {
  moveTo(view.value.scale, view.value.x + across, view.value.y + down);
}

/** @param {number} factor @param {Point} [screen] the point that stays where it is */
export function zoom(factor, screen = [screenSize.value[0] / 2, screenSize.value[1] / 2]) {
  const least = Math.min(framing([0, 0, ...imageSize()]).scale / 2, 1);
  const scale = Math.min(Math.max(view.value.scale * factor, least), MOST_ZOOM);
  const [x, y] = toImage(screen);
  moveTo(scale, screen[0] - x * scale, screen[1] - y * scale);
}
