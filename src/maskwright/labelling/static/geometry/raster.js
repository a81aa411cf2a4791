/** From what the pointer drew to pixels. A pixel is inside if its centre is. */

import { combineRows, NOTHING, trimmed, union } from "./spans.js";

/** By the even-odd rule. @param {Point[]} corners @returns {Spans} */
export function polygon(corners) {
  const heights = corners.map((corner) => corner[1]);
  const top = Math.floor(Math.min(...heights));
  /** @type {number[][]} */
  const rows = Array.from({ length: Math.ceil(Math.max(...heights)) - top }, () => []);
  corners.forEach(([xa, ya], i) => {
    const [xb, yb] = corners[(i + 1) % corners.length];
    for (let y = Math.ceil(Math.min(ya, yb) - 0.5); y + 0.5 < Math.max(ya, yb); y++) {
      rows[y - top].push(Math.round(xa + ((y + 0.5 - ya) * (xb - xa)) / (yb - ya)));
    }
  });
  const sorted = rows.map((row) => row.sort((a, b) => a - b));
  return trimmed(
    top,
    sorted.map((row) => combineRows(row, [], (inside) => inside)),
  );
}

/** All within `radius` of a line through the points. @param {Point[]} points @param {number} radius */
export function stroke(points, radius) {
  return points.reduce(
    (spans, to, i) => union(spans, capsule(points[i - 1] ?? to, to, radius)),
    NOTHING,
  );
}

/** @param {Point} from @param {Point} to @param {number} radius */
function capsule(from, to, radius) {
  const steps = Math.min(Math.max(Math.ceil(2 * radius), 8), 64);
  const across = Math.atan2(to[1] - from[1], to[0] - from[0]) + Math.PI / 2;
  const corners = [from, to].flatMap(([x, y], end) =>
    Array.from({ length: steps + 1 }, (_, step) => {
      const angle = across + Math.PI * (end + step / steps);
      return /** @type {Point} */ ([x + radius * Math.cos(angle), y + radius * Math.sin(angle)]);
    }),
  );
  return polygon(corners);
}
