/** An object's keypoints: the box round them, and whether two objects have the same pose. */

import { around, distance, shared } from "./boxes.js";

/** As in `core/labels/keypoints.py`: a share of the points' longer extent, and its lower limit. */
const [BOX_MARGIN, LEAST_MARGIN] = [0.1, 8];
/** Two poses are one if most of their points are nearer than this share of the larger's size. */
const NEAR_SHARE = 0.1;

/** The tightest box. @param {Keypoint[]} points not empty */
export const extentOf = (points) =>
  points.map(({ at }) => /** @type {Box} */ ([...at, ...at])).reduce(around);

/** Their extent with a margin, within the image. @param {Keypoint[]} points not empty @param {Box} image */
export function boxAround(points, image) {
  const [x0, y0, x1, y1] = extentOf(points);
  const margin = Math.max(BOX_MARGIN * Math.max(x1 - x0, y1 - y0), LEAST_MARGIN);
  const box = shared([x0 - margin, y0 - margin, x1 + margin, y1 + margin], image);
  return /** @type {Box} */ (box.map(rounded));
}

/** Whether its box is just the one round its points, and so follows them. @param {Shape} shape @param {Box} image */
export const isBoxedByPoints = ({ box, mask, points }, image) =>
  !mask &&
  !!points?.length &&
  boxAround(points, image).every((at, i) => Math.abs(at - box[i]) < 0.05);

/** The shape with these points in place of its own. @param {Shape} shape @param {Keypoint[]} points @param {Box} image @returns {Shape} */
export function withPoints(shape, points, image) {
  const follows = points.length > 0 && isBoxedByPoints(shape, image);
  return { box: follows ? boxAround(points, image) : shape.box, mask: shape.mask, points };
}

/** To a hundredth of a pixel. @param {number} value */
export const rounded = (value) => Math.round(value * 100) / 100;

/** Whether both are of one animal. Undefined if they have no point in common. @param {Shape} a @param {Shape} b */
export function isSamePose(a, b) {
  const gaps = (a.points ?? []).flatMap(({ id, at }) => {
    const twin = b.points?.find((other) => other.id === id);
    return twin ? [distance(at, twin.at)] : [];
  });
  const size = Math.max(...[a, b].flatMap(({ box }) => [box[2] - box[0], box[3] - box[1]]));
  const near = gaps.filter((gap) => gap < NEAR_SHARE * size);
  return gaps.length ? 2 * near.length > gaps.length : undefined;
}
