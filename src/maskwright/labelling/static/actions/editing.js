/** What the tools and keys do to objects. */

import { around, centre, distance, touch } from "../geometry/boxes.js";
import { components, cut, holesOf } from "../geometry/parts.js";
import { boxAround, extentOf, isBoxedByPoints } from "../geometry/poses.js";
import { polygon } from "../geometry/raster.js";
import {
  areaOf,
  movedShape,
  overlap,
  shapeAt,
  shapeOf,
  spansOf,
  unclaimed,
  under,
} from "../geometry/shapes.js";
import { covers, difference, intersection, NOTHING, ofBox, union } from "../geometry/spans.js";
import { current } from "../state/classes.js";
import { corners, takeBackDraft } from "../state/drafts.js";
import { tell } from "../state/notices.js";
import { task } from "../state/project.js";
import { shown } from "../state/proposals.js";
import {
  askFor,
  hasChosenClassSince,
  inHand,
  noteDrawn,
  select,
  selected,
} from "../state/selection.js";
import { beforeLeaving, marks, wholeImage } from "../state/sheet.js";
import { newId } from "../sync/changes.js";
import { edited, place, replace, reshaped } from "./replacing.js";

/** @param {Spans} spans */
export const inImage = (spans) => intersection(spans, ofBox(wholeImage()));

/** @param {Shape} shape @param {Item["origin"]} origin @returns {Item} */
export const newItem = (shape, origin, classId = current.value.id) => ({
  ...shape,
  id: newId(),
  class: classId,
  origin,
});

/** @param {Shape} shape */
export function draw(shape) {
  const item = newItem(shape, "hand");
  place([], [item]);
  noteDrawn([item]);
}

/** In a label map, a ring that is drawn round areas of other classes leaves them be. */
export function sparingEnclosed(/** @type {Spans} */ filled, classId = current.value.id) {
  if (task.value !== "label_maps" || !filled.rows.length) return filled;
  const shape = shapeOf(filled);
  const enclosed = under(marks.value.objects, filled).filter(
    (item) => item.class !== classId && overlap(item, shape) >= 0.9 * areaOf(item),
  );
  return unclaimed(filled, enclosed);
}

/** Make an object of the polygon so far. With under three corners there is none. */
export function closePolygon() {
  const ring = corners.value;
  if (!ring.length) return;
  corners.value = [];
  const spans = sparingEnclosed(inImage(ring.length > 2 ? polygon(ring) : NOTHING));
  if (spans.rows.length) draw(shapeOf(spans));
  else tell("That polygon had no room of its own, so it made no object.");
}
beforeLeaving.unshift(closePolygon);

/** The object or proposal that a stroke of the brush goes on from. @param {Spans} stroke @param {Point} start */
function extendedBy(stroke, start) {
  const isAlike = (/** @type {Item} */ item) => item.class === current.value.id;
  const [objects, proposals] = [marks.value.objects, shown.value].map((all) =>
    all.filter((item) => item.mask && covers(spansOf(item), start)),
  );
  const held = inHand.value.filter(
    (item) => item.mask && (isAlike(item) || !hasChosenClassSince()),
  );
  /** A stroke inside a proposal of another class is a new object, as a nucleus is in a cell. */
  const isLeft = (/** @type {Item} */ item) =>
    task.value !== "label_maps" && difference(stroke, spansOf(item)).rows.length > 0;
  /** The second half of a ring need not start exactly on the first. */
  const isClosed = (/** @type {Item} */ item) =>
    !holesOf(stroke).rows.length &&
    components(intersection(stroke, spansOf(item))).length > 1 &&
    difference(holesOf(union(stroke, spansOf(item))), holesOf(spansOf(item))).rows.length > 0;
  return (
    shapeAt(held, start) ??
    shapeAt(objects.filter(isAlike), start) ??
    shapeAt(
      proposals.filter((each) => isAlike(each) || isLeft(each)),
      start,
    ) ??
    held.find(isClosed)
  );
}

/**
 * Paint a new object, or add to one. What the stroke encloses is filled; earlier holes stay.
 * @param {Spans} stroke @param {Point} start @param {boolean} isPart of the object in hand, wherever it lies
 */
export function paint(stroke, start, isPart) {
  const onto = (isPart && inHand.value.find((item) => item.mask)) || extendedBy(stroke, start);
  const before = onto ? spansOf(onto) : NOTHING;
  // A proposal in a label map stands only for the pixels that are still free.
  const others = marks.value.objects.filter((item) => item !== onto);
  const own = task.value === "label_maps" ? unclaimed(before, others) : before;
  const enclosed = difference(holesOf(union(own, stroke)), holesOf(own));
  const filled = sparingEnclosed(inImage(union(stroke, enclosed)), onto?.class);
  const spans = [own, inImage(stroke), filled].reduce(union);
  if (!spans.rows.length) return;
  if (!onto) return draw(shapeOf(spans));
  const [wasSelected, successor] = [selected.value.includes(onto), edited(onto, shapeOf(spans))];
  place([onto], [successor]);
  select([successor], wasSelected);
}

/** Of the selected objects if it touches any; else of all objects and proposals. @param {(items: Item[]) => Item[]} touched */
function aimedAt(touched) {
  const own = touched(selected.value);
  return own.length ? own : touched([...marks.value.objects, ...shown.value]);
}

/** @param {Item} item an object, or a proposal as it would be accepted */
const pixelsOf = (item) =>
  task.value === "label_maps" && shown.value.includes(item)
    ? unclaimed(spansOf(item), marks.value.objects)
    : spansOf(item);

/** @param {Spans} spans */
export function erase(spans) {
  const touched = aimedAt((items) => under(items, spans));
  const wereSelected = touched.some((item) => selected.value.includes(item));
  const left = touched.flatMap((item) => reshaped(item, difference(pixelsOf(item), spans)));
  replace(touched, left);
  select(wereSelected || left.length === 1 ? left : [], wereSelected);
}

/** @param {Point[]} line */
export function split(line) {
  const box = line.reduce(
    (all, at) => around(all, [...at, ...at]),
    /** @type {Box} */ ([...line[0], ...line[0]]),
  );
  const piecesOf = (/** @type {Item} */ item) => cut(pixelsOf(item), line);
  const crossed = aimedAt((items) =>
    items.filter((item) => item.mask && touch(item.box, box) && piecesOf(item).length > 1),
  );
  if (!crossed.length)
    return tell("Draw the line right across an object, from outside to outside.");
  divide(crossed, piecesOf);
}

/** Make an object of each part of the selected ones. */
export const separate = () =>
  divide(selected.value.filter(hasParts), (item) => components(spansOf(item)));

/** @param {Item} item */
export const hasParts = (item) => !!item.mask && components(spansOf(item)).length > 1;

/** @param {Item[]} items @param {(item: Item) => Spans[]} piecesOf */
function divide(items, piecesOf) {
  replace(
    items,
    items.flatMap((item) =>
      sharingPoints(piecesOf(item).flatMap((piece) => reshaped(item, piece))),
    ),
  );
  select([]);
}

/** Leave each keypoint of an object on one of its pieces: that under it, or the nearest. @param {Item[]} pieces */
function sharingPoints(pieces) {
  /** @param {Point} at */
  const ownerOf = (at) =>
    shapeAt(pieces, at) ??
    pieces.toSorted((a, b) => distance(centre(a.box), at) - distance(centre(b.box), at))[0];
  for (const piece of pieces)
    piece.points &&= piece.points.filter(({ at }) => ownerOf(at) === piece);
  return pieces;
}

/** The whole takes the class of the largest, and each keypoint from the largest that has it. */
export function merge() {
  const items = selected.value.toSorted((a, b) => areaOf(b) - areaOf(a));
  if (items.length < 2) return tell("Select two objects or more: press V, and drag round them.");
  const shape = items.every((item) => item.mask)
    ? shapeOf(items.map(spansOf).reduce(union))
    : { box: items.map((item) => item.box).reduce(around), mask: undefined };
  const all = items.flatMap((item) => item.points ?? []);
  const points = all.filter((each) => each === all.find(({ id }) => id === each.id));
  if (items.every((item) => isBoxedByPoints(item, wholeImage())))
    shape.box = boxAround(points, wholeImage());
  const whole = edited(items[0], { ...shape, points: points.length ? points : undefined });
  replace(items, [whole]);
  select([whole]);
}

export function remove() {
  if (takeBackDraft()) return;
  replace(inHand.value, []);
  askFor([]);
}

/** Give the selected objects this class. @param {number} id */
export function reclassify(id) {
  if (!selected.value.length)
    return tell("Select the objects first: click one, or press V and drag.");
  const isChanged = (/** @type {Item} */ item) => item.class !== id || item.kind === "dont_care";
  const [items, others] = [
    selected.value.filter(isChanged),
    selected.value.filter((item) => !isChanged(item)),
  ];
  const made = items.map((item) =>
    edited(item, { class: id, kind: item.kind === "dont_care" ? "normal" : item.kind }),
  );
  replace(items, made);
  select([...others, ...made]);
}

/** Give the selected objects these shapes. @param {Shape[]} shapes */
export function reshapeSelected(shapes) {
  const items = selected.value;
  const sketchOf = (/** @type {Shape} */ { box, mask, points }) =>
    JSON.stringify([box, mask, points]);
  if (items.every((item, at) => sketchOf(item) === sketchOf({ ...item, ...shapes[at] }))) return;
  const made = items.map((item, at) => edited(item, shapes[at]));
  place(items, made);
  select(made);
}

/** The selected objects' shapes, moved together by whole pixels within the image. @param {Point} shift */
export function shifted(shift) {
  const items = selected.value;
  if (!items.length) return [];
  const image = wholeImage();
  /** A box that follows its points may be cut by the image's edge. @param {Item} item */
  const limitsOf = (item) => [
    ...(isBoxedByPoints(item, image) ? [] : [item.box, item.mask?.box ?? item.box]),
    ...(item.points?.length ? [extentOf(item.points)] : []),
  ];
  const all = items.flatMap(limitsOf).reduce(around);
  const room = image.map((edge, i) => Math.trunc(edge - all[i]));
  const [x, y] = shift.map((by, i) => Math.min(Math.max(Math.round(by), room[i]), room[i + 2]));
  return items.map((item) => {
    const shape = movedShape(item, [x, y]);
    const follows = isBoxedByPoints(item, image);
    return follows && shape.points ? { ...shape, box: boxAround(shape.points, image) } : shape;
  });
}
