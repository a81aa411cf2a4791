/** Boxes and points. */

/** @param {Point} a @param {Point} b @returns {Box} */
export const between = (a, b) => [
  Math.min(a[0], b[0]),
  Math.min(a[1], b[1]),
  Math.max(a[0], b[0]),
  Math.max(a[1], b[1]),
];

/** @param {Box} box */
export const area = ([x0, y0, x1, y1]) => Math.max(x1 - x0, 0) * Math.max(y1 - y0, 0);

/** @param {Box} box @returns {Point} */
export const centre = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

/** @param {Box} box @param {Point} point */
export const holds = ([x0, y0, x1, y1], [x, y]) => x >= x0 && x < x1 && y >= y0 && y < y1;

/** @param {Box} a @param {Box} b */
export const touch = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

/** @param {Box} a @param {Box} b @returns {Box} */
export const shared = (a, b) => [
  Math.max(a[0], b[0]),
  Math.max(a[1], b[1]),
  Math.min(a[2], b[2]),
  Math.min(a[3], b[3]),
];

/** @param {Box} a @param {Box} b @returns {Box} */
export const around = (a, b) => [
  Math.min(a[0], b[0]),
  Math.min(a[1], b[1]),
  Math.max(a[2], b[2]),
  Math.max(a[3], b[3]),
];

/** @param {Box} a @param {Box} b */
export function iou(a, b) {
  if (!touch(a, b)) return 0;
  const both = area(shared(a, b));
  return both / (area(a) + area(b) - both);
}

/** @param {Box} box @param {Point} shift @returns {Box} */
export const moved = ([x0, y0, x1, y1], [x, y]) => [x0 + x, y0 + y, x1 + x, y1 + y];

/** In whole pixels, within an image of this size. @param {Box} box @param {Point} size */
export const snapped = (box, size) =>
  /** @type {Box} */ (shared(box, [0, 0, ...size]).map(Math.round));

/** @param {Point} a @param {Point} b */
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** As a canvas takes a rectangle. @param {Box} box @returns {Box} */
export const xywh = ([x0, y0, x1, y1]) => [x0, y0, x1 - x0, y1 - y0];
