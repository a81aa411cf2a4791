/** Masks as spans along rows: their cost follows the outline, so a region of a slide is cheap. */

/** @type {Spans} */
export const NOTHING = { top: 0, rows: [] };

/** @param {Spans} spans @param {number} y */
export const rowOf = (spans, y) => spans.rows[y - spans.top] ?? [];

/** Without its blank first and last rows. @param {number} top @param {number[][]} rows */
export function trimmed(top, rows) {
  const first = rows.findIndex((row) => row.length);
  if (first < 0) return NOTHING;
  return { top: top + first, rows: rows.slice(first, rows.findLastIndex((row) => row.length) + 1) };
}

/** @param {number[]} a @param {number[]} b @param {(inA: boolean, inB: boolean) => boolean} keeps */
export function combineRows(a, b, keeps) {
  const edges = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const x = Math.min(a[i] ?? Infinity, b[j] ?? Infinity);
    while (a[i] === x) i++;
    while (b[j] === x) j++;
    if (keeps(i % 2 === 1, j % 2 === 1) !== (edges.length % 2 === 1)) edges.push(x);
  }
  return edges;
}

/** @param {(inA: boolean, inB: boolean) => boolean} keeps */
const combining = (keeps) => (/** @type {Spans} */ a, /** @type {Spans} */ b) => {
  const parts = (keeps(false, true) ? [a, b] : [a]).filter((part) => part.rows.length);
  const top = Math.min(...parts.map((part) => part.top));
  const end = Math.max(...parts.map((part) => part.top + part.rows.length));
  const rows = [];
  for (let y = top; y < end; y++) rows.push(combineRows(rowOf(a, y), rowOf(b, y), keeps));
  return trimmed(top, rows);
};

export const union = combining((a, b) => a || b);
export const intersection = combining((a, b) => a && b);
export const difference = combining((a, b) => a && !b);
export const eitherNotBoth = combining((a, b) => a !== b);

/** What lies in one box, stretched to fill another. @param {Spans} spans @param {Box} from @param {Box} to */
export function stretched(spans, from, to) {
  const [across, down] = [0, 1].map((i) => (to[i + 2] - to[i]) / (from[i + 2] - from[i]));
  const rows = Array.from({ length: to[3] - to[1] }, (_, y) => {
    const row = rowOf(spans, from[1] + Math.floor((y + 0.5) / down));
    const edges = row.map((x) => to[0] + Math.round((x - from[0]) * across));
    return combineRows(edges, [], (inside) => inside);
  });
  return trimmed(to[1], rows);
}

/** @param {Spans} spans */
export function pixelCount(spans) {
  let count = 0;
  for (const row of spans.rows)
    for (let i = 0; i < row.length; i += 2) count += row[i + 1] - row[i];
  return count;
}

/** @param {Spans} spans @param {Point} point */
export const covers = (spans, [x, y]) =>
  rowOf(spans, Math.floor(y)).filter((edge) => edge <= x).length % 2 === 1;

/** @param {Spans} spans @returns {Box} */
export function extent({ top, rows }) {
  let [left, right] = [Infinity, -Infinity];
  for (const row of rows.filter((each) => each.length)) {
    left = Math.min(left, row[0]);
    right = Math.max(right, row[row.length - 1]);
  }
  return [left, top, right, top + rows.length];
}

/** @param {Box} box @returns {Spans} */
export function ofBox(box) {
  const [x0, y0, x1, y1] = box.map(Math.round);
  return x1 > x0 && y1 > y0 ? { top: y0, rows: Array(y1 - y0).fill([x0, x1]) } : NOTHING;
}

/** @param {Spans} spans not empty @returns {Mask} */
export function encode(spans) {
  const box = extent(spans);
  const width = box[2] - box[0];
  /** @type {number[]} */
  const edges = [];
  spans.rows.forEach((row, y) => {
    for (const x of row) {
      const edge = y * width + x - box[0];
      if (edges.at(-1) === edge) edges.pop();
      else edges.push(edge);
    }
  });
  if (edges.at(-1) !== width * spans.rows.length) edges.push(width * spans.rows.length);
  return { box, runs: edges.map((edge, i) => edge - (edges[i - 1] ?? 0)) };
}

/** @param {Mask} mask @returns {Spans} */
export function decode({ box: [x0, y0, x1, y1], runs }) {
  const width = x1 - x0;
  /** @type {number[][]} */
  const rows = Array.from({ length: y1 - y0 }, () => []);
  let place = 0;
  runs.forEach((run, i) => {
    const end = place + run;
    while (i % 2 === 1 && place < end) {
      const [y, x] = [Math.floor(place / width), place % width];
      const length = Math.min(end - place, width - x);
      rows[y].push(x0 + x, x0 + x + length);
      place += length;
    }
    place = end;
  });
  return { top: y0, rows };
}
