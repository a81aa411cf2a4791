/** The connected parts of a mask: for cutting it, and for filling its holes. */

import { centre } from "./boxes.js";
import { stroke } from "./raster.js";
import {
  covers,
  difference,
  extent,
  intersection,
  NOTHING,
  ofBox,
  pixelCount,
  trimmed,
  union,
} from "./spans.js";

/** Pixels that share a side belong together. @param {Spans} spans @returns {Spans[]} */
export function components({ top, rows }) {
  /** @typedef {{y: number, from: number, to: number, parent?: Run}} Run */
  /** @type {Run[][]} */
  const runs = rows.map((row, y) =>
    row.flatMap((from, i) => (i % 2 ? [] : [{ y, from, to: row[i + 1] }])),
  );
  /** @param {Run} run */
  const rootOf = (run) => {
    let root = run;
    while (root.parent) root = root.parent;
    if (root !== run) run.parent = root;
    return root;
  };
  runs.forEach((row, y) => {
    for (const run of row) {
      for (const above of runs[y - 1] ?? []) {
        if (run.from >= above.to || above.from >= run.to) continue;
        const [own, other] = [rootOf(run), rootOf(above)];
        if (own !== other) own.parent = other;
      }
    }
  });
  /** @type {Map<Run, Spans>} */
  const parts = new Map();
  for (const run of runs.flat()) {
    const part = parts.get(rootOf(run)) ?? { top: top + run.y, rows: [] };
    parts.set(rootOf(run), part);
    part.rows[top + run.y - part.top] ??= [];
    part.rows[top + run.y - part.top].push(run.from, run.to);
  }
  return [...parts.values()];
}

/** @param {Spans} spans not empty */
export function withoutHoles(spans) {
  const [x0, y0, x1, y1] = extent(spans);
  const frame = ofBox([x0 - 1, y0 - 1, x1 + 1, y1 + 1]);
  return difference(frame, components(difference(frame, spans))[0]);
}

/** @param {Spans} spans */
export const holesOf = (spans) =>
  spans.rows.length ? difference(withoutHoles(spans), spans) : NOTHING;

/** The part under a point, without the threads that lead off from it. @param {Spans} spans @param {Point} at */
export function partAt(spans, at) {
  const cores = components(shifts(spans).reduce(intersection, spans));
  const parts = cores.map((core) => intersection(spans, grown(grown(core))));
  return [...parts, ...components(spans)].find((part) => covers(part, at)) ?? NOTHING;
}

/**
 * The pieces that a line cuts a mask into, largest first. Together they are the whole mask.
 * @param {Spans} spans @param {Point[]} line
 */
export function cut(spans, line) {
  const blade = intersection(spans, stroke(line, 0.75));
  const pieces = components(difference(spans, blade));
  if (pieces.length <= components(spans).length) return sidesOf(spans, line);
  pieces.sort((a, b) => pixelCount(b) - pixelCount(a));
  // Crumbs and the pixels under the blade go to the pieces beside them.
  const kept = pieces.filter((piece) => pixelCount(piece) >= pixelCount(pieces[0]) / 50);
  let left = difference(spans, kept.reduce(union, NOTHING));
  for (let round = 0; round < 3; round++) {
    kept.forEach((piece, i) => {
      kept[i] = union(piece, intersection(left, grown(piece)));
      left = difference(left, kept[i]);
    });
  }
  return [union(kept[0], left), ...kept.slice(1)];
}

/** A mask that is in parts already, divided by a line that runs between them. @param {Spans} spans @param {Point[]} line */
function sidesOf(spans, line) {
  /** @param {Point} a @param {Point} b @param {Point} c */
  const isLeftTurn = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) < (b[1] - a[1]) * (c[0] - a[0]);
  const parts = components(spans).sort((a, b) => pixelCount(b) - pixelCount(a));
  const middles = parts.map((part) => centre(extent(part)));
  const isBeyond = (/** @type {Point} */ to) => {
    const crossings = line
      .slice(1)
      .filter(
        (end, i) =>
          isLeftTurn(line[i], end, middles[0]) !== isLeftTurn(line[i], end, to) &&
          isLeftTurn(middles[0], to, line[i]) !== isLeftTurn(middles[0], to, end),
      );
    return crossings.length % 2 === 1;
  };
  const beyond = parts.filter((_, at) => isBeyond(middles[at])).reduce(union, NOTHING);
  return beyond.rows.length ? [difference(spans, beyond), beyond] : [spans];
}

/** By one pixel on each side. @param {Spans} spans */
const grown = (spans) => shifts(spans).reduce(union, spans);

/** A copy one pixel away, in each of the four directions. @param {Spans} spans */
function shifts({ top, rows }) {
  return [-1, 1].flatMap((step) => [
    { top: top + step, rows },
    trimmed(
      top,
      rows.map((row) => row.map((x) => x + step)),
    ),
  ]);
}
