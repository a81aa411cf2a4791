/** A mask's outline as a few corners that can be dragged. The rest of it keeps its exact pixels. */

import { distance } from "./boxes.js";
import { rings } from "./outline.js";
import { polygon } from "./raster.js";
import { eitherNotBoth } from "./spans.js";

/** @typedef {{at: Point, chain: Point[]}} Corner `chain` is the outline between its neighbours. */

/**
 * No point of the outline is further than `tolerance` from the polygon of these corners. A side
 * that is longer than `longest` gets one more in its middle.
 * @param {Spans} spans @param {number} tolerance @param {number} longest @returns {Corner[]}
 */
export function cornersOf(spans, tolerance, longest) {
  return rings(spans).flatMap((ring) => {
    const start = furthest(ring, (point) => distance(point, ring[0]));
    const loop = [...ring.slice(start), ...ring.slice(0, start + 1)];
    const far = furthest(loop, (point) => distance(point, loop[0]));
    const kept = [
      0,
      ...simplified(loop, 0, far, tolerance),
      far,
      ...simplified(loop, far, ring.length, tolerance),
    ];
    if (kept.length < 3) return [];
    const sides = kept.map((from, i) => loop.slice(from, (kept[i + 1] ?? ring.length) + 1));
    return sides.flatMap((side, i) => {
      const [from, to] = [side[0], side[side.length - 1]];
      const corner = { at: from, chain: [...sides[(i || sides.length) - 1], ...side] };
      const middle = /** @type {Point} */ (from.map((at, axis) => (at + to[axis]) / 2));
      return distance(from, to) > longest ? [corner, { at: middle, chain: side }] : [corner];
    });
  });
}

/** @param {Spans} spans @param {Corner} corner @param {Point} to */
export const withCornerAt = (spans, { chain }, to) => eitherNotBoth(spans, polygon([...chain, to]));

/** The position of the point that measures most. @param {Point[]} points @param {(point: Point) => number} measure */
function furthest(points, measure) {
  const lengths = points.map(measure);
  return lengths.reduce((best, length, at) => (length > lengths[best] ? at : best), 0);
}

/**
 * Douglas-Peucker: the positions between `first` and `last` that must stay.
 * @param {Point[]} points @param {number} first @param {number} last @param {number} tolerance
 * @returns {number[]}
 */
function simplified(points, first, last, tolerance) {
  const [a, b] = [points[first], points[last]];
  const offLine = (/** @type {Point} */ [x, y]) =>
    Math.abs((x - a[0]) * (b[1] - a[1]) - (y - a[1]) * (b[0] - a[0])) / (distance(a, b) || 1);
  const at = first + furthest(points.slice(first, last), offLine);
  if (offLine(points[at]) <= tolerance) return [];
  return [
    ...simplified(points, first, at, tolerance),
    at,
    ...simplified(points, at, last, tolerance),
  ];
}
