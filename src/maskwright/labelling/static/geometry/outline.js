/** The outline of a mask, to draw. */

import { combineRows } from "./spans.js";

/** Closed rings along the pixels' sides; holes run the other way round. @param {Spans} spans */
export function rings({ top, rows }) {
  /** @type {Map<number, Point[]>} the corners that can follow each corner */
  const next = new Map();
  const keyOf = (/** @type {Point} */ [x, y]) => x * (rows.length + 1) + y - top;
  /** @param {Point} from @param {Point} to */
  const link = (from, to) => next.set(keyOf(from), [...(next.get(keyOf(from)) ?? []), to]);
  /** @type {Point[]} */
  const starts = [];
  for (let i = 0; i <= rows.length; i++) {
    const [above, row, y] = [rows[i - 1] ?? [], rows[i] ?? [], top + i];
    const tops = combineRows(row, above, (a, b) => a && !b);
    const bottoms = combineRows(above, row, (a, b) => a && !b);
    for (let k = 0; k < tops.length; k += 2) {
      link([tops[k], y], [tops[k + 1], y]);
      starts.push([tops[k], y]);
    }
    for (let k = 0; k < bottoms.length; k += 2) link([bottoms[k + 1], y], [bottoms[k], y]);
    for (let k = 0; k < row.length; k += 2) {
      link([row[k], y + 1], [row[k], y]);
      link([row[k + 1], y], [row[k + 1], y + 1]);
    }
  }
  return starts.flatMap((start) => {
    const ring = [];
    for (let at = next.get(keyOf(start))?.pop(); at; at = next.get(keyOf(at))?.pop()) ring.push(at);
    return ring.length ? [ring] : [];
  });
}

/** With each corner cut by half a pixel, which turns staircases into slopes. @param {Spans} spans */
export function outline(spans) {
  const path = new Path2D();
  for (const ring of rings(spans)) {
    const points = withoutStraights(
      ring.flatMap((corner, i) => {
        const neighbours = [ring[(i || ring.length) - 1], ring[(i + 1) % ring.length]];
        return neighbours.map(([x, y]) => [
          corner[0] + Math.sign(x - corner[0]) / 2,
          corner[1] + Math.sign(y - corner[1]) / 2,
        ]);
      }),
    );
    points.forEach(([x, y], i) => void (i ? path.lineTo(x, y) : path.moveTo(x, y)));
    path.closePath();
  }
  return path;
}

/** @param {number[][]} points */
function withoutStraights(points) {
  const distinct = points.filter(([x, y], i) => {
    const before = points[(i || points.length) - 1];
    return x !== before[0] || y !== before[1];
  });
  return distinct.filter(([x, y], i) => {
    const [a, b] = [distinct[(i || distinct.length) - 1], distinct[(i + 1) % distinct.length]];
    return (x - a[0]) * (b[1] - y) !== (y - a[1]) * (b[0] - x);
  });
}
