"""Objects or a label map drawn over their image, with a legend beneath."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.tasks import background_of
from maskwright.report.drawing.colours import (
    GREY,
    INK,
    WHITE,
    Colour,
    class_colour,
    label_map_colours,
)
from maskwright.report.drawing.lettering import Caption, draw_captions, with_legend
from maskwright.report.drawing.skeletons import draw_skeletons, point_legend

_LEGIBLE_SIDE, _USUAL_SIDE, _CROWDED_SIDE = 1024, 2048, 4096
_CROWD, _NUMBERED_SIDE = 50, 40
"""Among more objects than this, the picture grows until a typical one is this many pixels wide."""
_OBJECT_TINT, _CLASS_TINT = 24, 44
"""The opacity of fills, of 255: enough to see the inside, without hiding the image."""
_KIND_NAMES = {Kind.DIFFICULT: "difficult", Kind.CROWD: "crowd", Kind.DONT_CARE: "don't care"}


class Numbering(NamedTuple):
    """The (N,) numbers to write at (N, 2) points x, y of the image, as the tables have them."""

    numbers: NDArray[np.int64]
    points: NDArray[Any]
    are_tracks: bool = False


def draw_instances(
    image: NDArray[np.uint8],
    instances: Instances,
    classes: Sequence[str],
    *,
    longest_side: int | None = None,
    frame_size: Size | None = None,
    numbering: Numbering | None = None,
    skeleton: Skeleton | None = None,
) -> Image.Image:
    """Draw objects on an (H, W, 3) image: masks as outlines, or boxes where there are none.

    Predictions are numbered from 1, unless `numbering` says otherwise; a few also show class and
    score. Colour tells the track, or else the class or, where there is only one, the object.
    Difficult objects are dashed, crowds striped and don't-care regions crosshatched.

    Args:
        longest_side: bounds the picture; the legend adds to its height.
        frame_size: for a frame of a film, which has exactly this size and no legend.
        skeleton: joins and names the objects' keypoints, which are bare dots without it.
    """
    size = frame_size or _picture_size(image, instances.boxes, longest_side)
    picture, original_size = _resized(image, size), image.shape[1::-1]
    zoom = size[0] / original_size[0], size[1] / original_size[1]
    numbers = numbering.numbers if numbering else np.arange(len(instances)) + 1
    by_object = bool(numbering and numbering.are_tracks) or (len(classes) == 1 and not frame_size)
    colours = [
        GREY if label == NO_CLASS else class_colour(number - 1 if by_object else label)
        for number, label in zip(numbers.tolist(), instances.labels.tolist(), strict=True)
    ]
    sides = np.sqrt(_areas(np.nan_to_num(instances.boxes)).clip(0)) * zoom[0]
    line_px = _line_width(size, float(np.median(sides)) if len(sides) else 0)
    captions = {}
    # The largest go first, so that they hide no others.
    for row in np.argsort(-sides).tolist():
        mask = instances.masks[row] if instances.masks else None
        pixels = None if mask is None else mask.bitmap().within(0, 0, *original_size)
        if pixels is not None and pixels.area:
            shape, fill = _zoomed(pixels, *zoom).within(0, 0, *size).trimmed(), _OBJECT_TINT
        else:
            shape, fill = _rectangle(instances.boxes[row] * np.tile(zoom, 2), *size), 0
        if shape.pixels.size:
            opacity = _opacity(shape.pixels, Kind(instances.kinds[row]), fill, line_px)
            picture.paste(colours[row], (shape.x, shape.y), Image.fromarray(opacity))
            brief, full = "", _name(instances.labels[row], instances.kinds[row], classes)
            if instances.scores is not None:
                brief, full = (
                    f"{numbers[row]}",
                    f"{numbers[row]}: {full} {instances.scores[row]:.2f}",
                )
            captions[row] = Caption(brief, full, shape.box, _middle(shape), colours[row])
    draw_skeletons(picture, instances, skeleton, colours, zoom)
    draw_captions(picture, [captions[row] for row in sorted(captions)])
    if frame_size:
        return picture
    counts = _count_objects(instances, classes, by_object)
    return with_legend(picture, counts + point_legend(instances, skeleton))


def draw_label_map(
    image: NDArray[np.uint8],
    label_map: NDArray[np.integer[Any]],
    classes: Sequence[str],
    *,
    longest_side: int | None = None,
    frame_size: Size | None = None,
    numbering: Numbering | None = None,
    legend: Sequence[tuple[Colour, str]] | None = None,
) -> Image.Image:
    """Draw a label map on an image, with each class outlined and faintly tinted.

    The background and void (-1) stay as they are.

    The arguments are those of `draw_instances`. `legend` replaces the shares of the classes.
    """
    size = frame_size or _picture_size(image, np.zeros((0, 4)), longest_side)
    picture, background = _resized(image, size), background_of(classes)
    rows, columns = map(nearest_indices, size[::-1], label_map.shape)
    labels = label_map[np.ix_(rows, columns)].astype(np.int16)
    palette = [*label_map_colours(classes), INK]
    opacity = np.full(labels.shape, _CLASS_TINT, np.uint8)
    for own, shown in ((labels, opacity), (labels.T, opacity.T)):
        for step in range(1, max(round(max(size) / 1000), 1) + 1):
            differs = own[step:] != own[:-step]
            shown[step:][differs] = shown[:-step][differs] = 255
    opacity[(labels == NO_CLASS) | (labels == background)] = 0
    tint = np.array(palette, np.uint8)[labels]
    picture.paste(Image.fromarray(tint), mask=Image.fromarray(opacity))
    if numbering:
        points = numbering.points * np.divide(size, image.shape[1::-1])
        draw_captions(picture, list(_point_captions(numbering, points.round().astype(int))))
    if frame_size:
        return picture
    names = [*classes, "void"]
    shares = [
        (palette[label], f"{names[label]}: {count / labels.size:.1%}")
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]
    return with_legend(picture, legend or shares)


def nearest_indices(count: int, length: int) -> NDArray[np.intp]:
    """Return the indices that resize an axis of `length` to `count` by nearest neighbour."""
    return ((np.arange(count) + 0.5) * length / count).astype(np.intp)


def _point_captions(numbering: Numbering, points: NDArray[Any]) -> Iterator[Caption]:
    for number, (x, y) in zip(numbering.numbers.tolist(), points.tolist(), strict=True):
        colour = class_colour(number - 1) if numbering.are_tracks else WHITE
        yield Caption(str(number), "", None, (x, y), colour)


def _picture_size(image: NDArray[np.uint8], boxes: NDArray[Any], longest_side: int | None) -> Size:
    """Choose an overlay's size: large enough to read, and larger for crowds of objects."""
    height, width = image.shape[:2]
    side = min(max(height, width, _LEGIBLE_SIDE), longest_side or _USUAL_SIDE)
    if longest_side is None and len(boxes) > _CROWD:
        typical = max(float(np.nanmedian(_areas(boxes))), 1) ** 0.5
        side = max(side, min(round(max(height, width) * _NUMBERED_SIDE / typical), _CROWDED_SIDE))
    zoom = side / max(height, width)
    return max(1, round(width * zoom)), max(1, round(height * zoom))


def _resized(image: NDArray[np.uint8], size: Size) -> Image.Image:
    return Image.fromarray(image).resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def _line_width(size: Size, typical_side: float) -> int:
    return max(1, round(min(max(size) / 600, typical_side / 16)))


def _middle(shape: Bitmap) -> tuple[int, int]:
    """Return the x and y of a central pixel of the shape: the median one of its middle row."""
    rows = np.flatnonzero(shape.pixels.any(1))
    columns = np.flatnonzero(shape.pixels[row := int(rows[len(rows) // 2])])
    return shape.x + int(columns[len(columns) // 2]), shape.y + row


def _areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _zoomed(mask: Bitmap, zoom_x: float, zoom_y: float) -> Bitmap:
    """Resize a mask from the image's scale to the picture's."""
    x0, y0, x1, y1 = mask.box
    left, top = math.floor(x0 * zoom_x), math.floor(y0 * zoom_y)
    right, bottom = math.ceil(x1 * zoom_x), math.ceil(y1 * zoom_y)
    margin = math.ceil(1 / min(zoom_x, zoom_y)) + 1
    padded = Image.fromarray(_padded(mask.pixels, margin) * np.uint8(255))
    x, y = x0 - margin, y0 - margin
    window = left / zoom_x - x, top / zoom_y - y, right / zoom_x - x, bottom / zoom_y - y
    cover = np.asarray(
        padded.resize((right - left, bottom - top), Image.Resampling.BILINEAR, window)
    )
    # Half of the peak, not of 255, so that a speck or a hairline outlasts the reduction.
    return Bitmap(cover >= cover.max() / 2, left, top)


def _padded(pixels: NDArray[np.bool_], margin: int) -> NDArray[np.bool_]:
    """Add a blank margin. `np.pad` takes ten times as long on a small mask."""
    wide = np.zeros((pixels.shape[0] + 2 * margin, pixels.shape[1] + 2 * margin), bool)
    wide[margin:-margin, margin:-margin] = pixels
    return wide


def _rectangle(box: NDArray[Any], width: int, height: int) -> Bitmap:
    corners = np.nan_to_num([*np.floor(box[:2]), *np.ceil(box[2:])])
    x0, y0, x1, y1 = corners.clip(0, [width, height] * 2).astype(int).tolist()
    return Bitmap(np.ones((max(y1 - y0, 0), max(x1 - x0, 0)), bool), x0, y0)


def _opacity(shape: NDArray[np.bool_], kind: Kind, fill: int, line_px: int) -> NDArray[np.uint8]:
    """Return an object's alpha mask: an opaque outline, a faint fill, and any hatching.

    The outline lies inside the shape, so that objects which touch both keep theirs.
    """
    inner = shape
    for _ in range(line_px):
        wide = _padded(inner, 1)
        inner = inner & wide[:-2, 1:-1] & wide[2:, 1:-1] & wide[1:-1, :-2] & wide[1:-1, 2:]
    outline = shape & ~inner
    opacity = shape * np.uint8(fill if kind == Kind.NORMAL else fill // 3)
    if kind != Kind.NORMAL:
        y, x = np.arange(len(shape))[:, None], np.arange(shape.shape[1])
        period = 8 * line_px
        if kind == Kind.DIFFICULT:
            outline &= (x + y) % period < period // 2
        else:
            opacity[shape & ((x + y) % period < line_px)] = 200
        if kind == Kind.DONT_CARE:
            opacity[shape & ((x - y) % period < line_px)] = 200
    opacity[outline] = 255
    return opacity


def _name(label: int, kind: int, classes: Sequence[str]) -> str:
    if label == NO_CLASS:
        return _KIND_NAMES[Kind.DONT_CARE]
    name = " ".join(classes[label].split())
    return name if kind == Kind.NORMAL else f"{name} ({_KIND_NAMES[Kind(kind)]})"


def _count_objects(
    instances: Instances, classes: Sequence[str], by_object: bool
) -> list[tuple[Colour, str]]:
    """Return the legend's entries: each class's colour, count and range of scores."""
    entries = []
    for label, kind in np.unique(np.column_stack([instances.labels, instances.kinds]), axis=0):
        group = instances[(instances.labels == label) & (instances.kinds == kind)]
        text = f"{_name(label, kind, classes)}: {len(group):,}"
        if group.scores is not None:
            ends = sorted({f"{group.scores.min():.2f}", f"{group.scores.max():.2f}"})
            text += f" (score {' to '.join(ends)})"
        colour = GREY if label == NO_CLASS else WHITE if by_object else class_colour(int(label))
        entries.append((colour, text))
    return entries or [(INK, "no objects")]
