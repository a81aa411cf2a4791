"""Object validation: repairs or drops faulty boxes and masks, whatever their format."""

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Kind
from maskwright.core.labels.masks import Mask, Polygons, RunLengths
from maskwright.datasets.records.draft import ObjectTable, row_hashes
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import clipped
from maskwright.datasets.records.mask_store import PackedBitmap, extent

EDGE_SLACK_PX = 1.01
"""How far past an edge is no fault, since tools disagree about which pixel is the first."""


def check_objects(table: ObjectTable, image_sizes: NDArray[np.int64]) -> None:
    """Repair or drop objects, until each has a box with an area, in its image and on its mask."""
    limits = np.tile(image_sizes[table.images], 2).astype(np.float32)
    has_mask, extents = table.masks.present(), table.masks.extents()
    boxes = table.boxes
    derived = has_mask & ~np.isfinite(boxes).all(1)
    boxes[derived] = extents[derived]
    broken = ~np.isfinite(boxes).all(1) | (has_mask & ~np.isfinite(extents).all(1))
    table.drop(Problem.NOT_A_NUMBER, broken)
    if not table.draft.in_fractions and (boxes[table.kept] <= 1).all():
        table.report(Problem.FRACTION_COORDINATES, limits.min(1) > 2)
    _drop_foreign_run_lengths(table, limits)

    table.report(Problem.SWAPPED_CORNERS, np.any(_sides(boxes) < 0, axis=1))
    boxes[:] = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    _fit_boxes_to_masks(table, has_mask, extents, limits)
    table.drop(Problem.NO_AREA, _is_flat(boxes) | _blank_masks(table, extents, limits))
    table.drop(Problem.STRAY_CLICK, ~has_mask & (_sides(boxes) <= 1.001).all(1))
    _clip(table, extents, limits)


def _sides(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return boxes[:, 2:] - boxes[:, :2]


def _is_flat(boxes: NDArray[np.float32]) -> NDArray[np.bool_]:
    return (boxes[:, 2] <= boxes[:, 0]) | (boxes[:, 3] <= boxes[:, 1])


def _drop_foreign_run_lengths(table: ObjectTable, limits: NDArray[np.float32]) -> None:
    for row, mask in table.masks.others.items():
        width, height = limits[row, :2]
        if isinstance(mask, RunLengths) and (mask.width, mask.height) != (width, height):
            if table.kept[row]:
                detail = f"its mask is {mask.width} x {mask.height}, not {width:g} x {height:g}"
                item = table.items[row]
                table.draft.report_on(table.images[row], Problem.DAMAGED_OBJECT, detail, item)
            table.kept[row] = False


def _fit_boxes_to_masks(
    table: ObjectTable,
    has_mask: NDArray[np.bool_],
    extents: NDArray[np.float32],
    limits: NDArray[np.float32],
) -> None:
    visible = extents.clip(0, limits)
    margins = (table.boxes.clip(0, limits) - visible) * np.array([-1, -1, 1, 1], np.float32)
    slack = 2 + 0.01 * np.tile(_sides(visible), 2)
    off = (margins < -slack) if table.draft.loose_boxes else (np.abs(margins) > slack)
    off = off.any(1) | _is_flat(table.boxes)
    off &= has_mask & (_sides(extents) > 0).all(1) & (table.kinds != Kind.DONT_CARE)
    table.report(Problem.BOX_OFF_MASK, off)
    table.boxes[off] = extents[off]


def _blank_masks(
    table: ObjectTable, extents: NDArray[np.float32], limits: NDArray[np.float32]
) -> NDArray[np.bool_]:
    masks = table.masks
    blank = _is_flat(extents)
    outlined = (np.diff(masks.row_offsets) > 0) & table.kept & ~blank
    # The rule gives no area for a figure of eight either, so the few suspects are filled.
    for row in np.flatnonzero(outlined & (masks.outline_areas() < 2)).tolist():
        if isinstance(mask := masks[row], Polygons):
            inside = clipped(mask, *limits[row, :2])
            blank[row] = inside is not None and not inside.bitmap().area
    return blank


def _clip(table: ObjectTable, extents: NDArray[np.float32], limits: NDArray[np.float32]) -> None:
    boxes, masks = table.boxes, table.masks
    inside = boxes.clip(0, limits)
    mask_overshoot = np.nan_to_num(np.abs(extents - extents.clip(0, limits))).max(1)
    overshoot = np.maximum(np.abs(boxes - inside).max(1), mask_overshoot)
    outside = _is_flat(inside)
    for row in np.flatnonzero((mask_overshoot > 0) & table.kept & ~outside).tolist():
        width, height = limits[row, :2].astype(int).tolist()
        if mask_overshoot[row] <= EDGE_SLACK_PX and (rings := masks.rings(row)):
            for ring in rings:
                ring.clip(0, limits[row, :2], out=ring)
        elif (mask := masks[row]) is not None:
            part = masks.others[row] = _part_inside(mask, width, height)
            if part is None:
                outside[row] = True
            elif not table.draft.loose_boxes:
                inside[row] = extent(part)
    outside |= _is_flat(inside)

    far_out = (_sides(inside).prod(1) < 0.5 * _sides(boxes).prod(1)) & table.kept
    if far_out.sum() >= max(table.kept.sum() / 2, 5):
        table.report(Problem.MOSTLY_PAST_EDGE, far_out)
    table.drop(Problem.OUTSIDE_IMAGE, outside)
    table.report(Problem.PAST_EDGE, overshoot > EDGE_SLACK_PX)
    boxes[:] = inside


def _part_inside(mask: Mask, width: int, height: int) -> Polygons | PackedBitmap | None:
    if isinstance(mask, Polygons):
        return clipped(mask, width, height)
    bitmap = mask.bitmap().within(0, 0, width, height).trimmed()
    return PackedBitmap.of(bitmap) if bitmap.area else None


def drop_duplicates(table: ObjectTable) -> None:
    """Drop objects that repeat another's pixels and class, and warn where the class differs."""
    rows = np.flatnonzero(table.kept)
    corners = table.boxes[rows].round()
    keys = row_hashes(table.images[rows], corners)
    order = np.argsort(keys)
    repeats = keys[order[1:]] == keys[order[:-1]]
    suspects = np.union1d(order[1:][repeats], order[:-1][repeats])
    duplicate, rival = np.zeros((2, len(table.kept)), bool)
    seen: dict[tuple[object, ...], set[tuple[int, int]]] = {}
    for at, row in zip(suspects.tolist(), rows[suspects].tolist(), strict=True):
        shape = None if (mask := table.masks[row]) is None else PackedBitmap.of(mask.bitmap())
        points = table.keypoints[row].round().tobytes()
        classes = seen.setdefault((table.images[row], *corners[at], shape, points), set())
        own = table.labels[row], table.kinds[row]
        duplicate[row] = own in classes
        rival[row] = any(label != own[0] and kind == own[1] for label, kind in classes)
        classes.add(own)
    table.drop(Problem.DUPLICATE_OBJECT, duplicate)
    table.report(Problem.TWO_CLASSES, rival)
