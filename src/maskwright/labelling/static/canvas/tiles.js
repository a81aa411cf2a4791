/** The image, drawn from tiles at the level nearest the zoom. Level n has one pixel for 2^n. */

import { Signal } from "../signal.js";
import { lookFor } from "../state/look.js";
import { ask } from "../sync/server.js";
import { framing } from "./viewport.js";

const SIDE = 512;
const MOST_KEPT = 240;
const MOST_AT_ONCE = 4;

/** @typedef {{box: Box, level: number, path: string}} Place */
/** @typedef {{image?: HTMLImageElement, look?: string, isLoading?: boolean}} Tile */

/** @type {Map<string, Tile>} the least recently used first */
const tiles = new Map();
let loading = 0;
export const arrivals = new Signal(0);

/** @param {Picture} picture */
const topLevel = ({ size }) => Math.max(Math.ceil(Math.log2(Math.max(...size) / SIDE)), 0);

/** @param {Picture} picture @param {number} scale */
const levelFor = (picture, scale) =>
  Math.min(Math.max(Math.floor(0.2 - Math.log2(scale * devicePixelRatio)), 0), topLevel(picture));

/** @param {Picture} picture @param {number} level @param {Box} part @returns {Place[]} */
function placesIn({ key, size }, level, [x0, y0, x1, y1]) {
  const [span, places] = [SIDE * 2 ** level, /** @type {Place[]} */ ([])];
  for (let y = Math.floor(y0 / span) * span; y < y1; y += span) {
    for (let x = Math.floor(x0 / span) * span; x < x1; x += span) {
      const path = `api/images/${key}/tile?level=${level}&column=${x / span}&row=${y / span}`;
      places.push({
        box: [x, y, Math.min(x + span, size[0]), Math.min(y + span, size[1])],
        level,
        path,
      });
    }
  }
  return places;
}

/** A tile keeps its old look until the new one is there. @param {Place} place @param {string} look */
function request({ path }, look, mostAtOnce = MOST_AT_ONCE) {
  const tile = tiles.get(path) ?? {};
  tiles.delete(path);
  tiles.set(path, tile);
  if (tiles.size > MOST_KEPT) tiles.delete(tiles.keys().next().value ?? "");
  if (tile.look === look || tile.isLoading || loading >= mostAtOnce) return tile;
  const image = new Image();
  image.src = `${path}&look=${encodeURIComponent(look)}`;
  [tile.isLoading, loading] = [true, loading + 1];
  const settle = () => {
    [tile.isLoading, loading] = [false, loading - 1];
    arrivals.value++;
  };
  image.decode().then(
    () => {
      Object.assign(tile, { image, look });
      settle();
    },
    () => setTimeout(settle, 2000),
  );
  return tile;
}

/**
 * Draw on a context in device pixels, and say whether all that can be seen was there.
 * @param {CanvasRenderingContext2D} context @param {Picture} picture @param {Box} part
 * @param {{scale: number, x: number, y: number}} view
 */
export function drawTiles(context, picture, part, { scale, x, y }) {
  const [level, look] = [levelFor(picture, scale), JSON.stringify(lookFor(picture))];
  const sharp = placesIn(picture, level, part);
  const wanted = sharp.map((place) => request(place, look));
  const places = [...sharp];
  for (let coarser = level + 1; coarser <= topLevel(picture); coarser++) {
    if (wanted.some((tile) => !tile.image)) places.unshift(...placesIn(picture, coarser, part));
  }
  context.imageSmoothingEnabled = scale < 4;
  for (const { box, path } of places) {
    const image = tiles.get(path)?.image;
    // Whole device pixels, or seams would show.
    const [x0, y0, x1, y1] = box.map((edge, i) =>
      Math.round((edge * scale + (i % 2 ? y : x)) * devicePixelRatio),
    );
    if (image) context.drawImage(image, x0, y0, x1 - x0, y1 - y0);
  }
  return wanted.every((tile) => tile.look === look);
}

/** Fetch what an image will show first. @param {string} key */
export async function prefetch(key) {
  /** @type {Picture} */
  const picture = await ask(`images/${key}`);
  const whole = /** @type {Box} */ ([0, 0, ...picture.size]);
  for (const place of placesIn(picture, levelFor(picture, framing(whole).scale), whole)) {
    request(place, JSON.stringify(lookFor(picture)), 3 * MOST_AT_ONCE);
  }
}
