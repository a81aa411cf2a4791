/** An object's shape, whether it has a mask or only a box. Shapes never change, so much is kept. */

import { area, holds, iou, moved, touch, xywh } from "./boxes.js";
import { outline } from "./outline.js";
import { rounded } from "./poses.js";
import {
  covers,
  decode,
  difference,
  encode,
  extent,
  intersection,
  ofBox,
  pixelCount,
} from "./spans.js";

/** @template T @param {(shape: Shape) => T} make @returns {(shape: Shape) => T} */
function remembering(make) {
  const known = new WeakMap();
  return (shape) => {
    const key = shape.mask ?? shape.box;
    if (!known.has(key)) known.set(key, make(shape));
    return known.get(key);
  };
}

export const spansOf = remembering(({ mask, box }) => (mask ? decode(mask) : ofBox(box)));
export const areaOf = remembering((shape) =>
  shape.mask ? pixelCount(spansOf(shape)) : area(shape.box),
);
export const pathOf = remembering((shape) => {
  if (shape.mask) return outline(spansOf(shape));
  const path = new Path2D();
  path.rect(...xywh(shape.box));
  return path;
});

/** @param {Spans} spans not empty @returns {Shape} */
export function shapeOf(spans) {
  const mask = encode(spans);
  return { box: mask.box, mask };
}

/** @param {Shape} shape @param {Point} shift in whole pixels @returns {Shape} */
export const movedShape = ({ box, mask, points }, shift) => ({
  box: moved(box, shift),
  points: points?.map((each) => ({
    ...each,
    at: [rounded(each.at[0] + shift[0]), rounded(each.at[1] + shift[1])],
  })),
  mask: mask && { ...mask, box: moved(mask.box, shift) },
});

/** The masks that have pixels among these. @template {Shape} T @param {T[]} shapes @param {Spans} spans */
export function under(shapes, spans) {
  const box = extent(spans);
  return shapes.filter(
    (each) => each.mask && touch(each.box, box) && intersection(spansOf(each), spans).rows.length,
  );
}

/** Pixels that none of the others has. @param {Spans} spans @param {Shape[]} others */
export const unclaimed = (spans, others) =>
  under(others, spans).reduce((left, other) => difference(left, spansOf(other)), spans);

/** How many pixels both have. @param {Shape} a @param {Shape} b */
export const overlap = (a, b) =>
  touch(a.box, b.box) ? pixelCount(intersection(spansOf(a), spansOf(b))) : 0;

/** Their IoU. @param {Shape} a @param {Shape} b */
export function shapeIou(a, b) {
  if (!a.mask || !b.mask) return iou(a.box, b.box);
  const both = overlap(a, b);
  return both && both / (areaOf(a) + areaOf(b) - both);
}

/** The smallest of the shapes under a point. @template {Shape} T @param {T[]} shapes @param {Point} at */
export const shapeAt = (shapes, at) =>
  shapes
    .filter((shape) => holds(shape.box, at) && (!shape.mask || covers(spansOf(shape), at)))
    .sort((a, b) => areaOf(a) - areaOf(b))
    .at(0);
