/** Marks that keep their size on screen. `pixel` is one screen pixel in the image's units. */

import { xywh } from "../geometry/boxes.js";

export const FINISHED = "#34d399";
export const REJECTED = "#f87171";

/** A line with a dark rim, to be seen on any image. */
export function trace(
  /** @type {CanvasRenderingContext2D} */ context,
  /** @type {Path2D} */ path,
  /** @type {number} */ pixel,
  colour = "#ffffff",
  width = 1.5,
) {
  context.lineJoin = "round";
  [context.strokeStyle, context.lineWidth] = ["#00000070", (width + 2) * pixel];
  context.stroke(path);
  [context.strokeStyle, context.lineWidth] = [colour, width * pixel];
  context.stroke(path);
}

/** A word on a coloured ground, above a point. */
export function tag(
  /** @type {CanvasRenderingContext2D} */ context,
  /** @type {Point} */ at,
  /** @type {number} */ pixel,
  /** @type {string} */ text,
  /** @type {string} */ colour,
) {
  context.save();
  context.transform(pixel, 0, 0, pixel, ...at);
  [context.font, context.fillStyle] = ["600 11px system-ui, sans-serif", colour];
  context.fillRect(-1, -17, context.measureText(text).width + 10, 17);
  context.fillStyle = "#000000";
  context.fillText(text, 4, -4);
  context.restore();
}

/** @param {Point[]} points */
export function linePath(points) {
  const path = new Path2D();
  for (const point of points) path.lineTo(...point);
  return path;
}

/** @param {Box} box */
export function boxPath(box) {
  const path = new Path2D();
  path.rect(...xywh(box));
  return path;
}

/** @param {Point} at @param {number} radius */
export function circlePath(at, radius) {
  const path = new Path2D();
  path.arc(...at, radius, 0, 2 * Math.PI);
  return path;
}

/** @param {CanvasRenderingContext2D} context @param {Point} at @param {number} pixel */
export function square(context, [x, y], pixel) {
  const path = boxPath([x - 3 * pixel, y - 3 * pixel, x + 3 * pixel, y + 3 * pixel]);
  trace(context, path, pixel);
  context.fillStyle = "#ffffff";
  context.fill(path);
}

/** @param {CanvasRenderingContext2D} context @param {Point} at @param {number} pixel @param {string} colour */
export function dot(context, at, pixel, colour, radius = 3.5) {
  const path = circlePath(at, radius * pixel);
  trace(context, path, pixel);
  context.fillStyle = colour;
  context.fill(path);
}
