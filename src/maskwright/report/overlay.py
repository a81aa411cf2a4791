"""Objects or a label map drawn over their image, with a legend beneath."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from maskwright.core.instances import NO_CLASS, Instances, Kind
from maskwright.core.masks import Bitmap
from maskwright.report.colours import GREY, INK, WHITE, Colour, class_colour
from maskwright.report.lettering import font_for, text_size, with_legend

_LEGIBLE_SIDE = 1024
_MOST_UNDER_LABELS = 0.08
_KIND_NAMES = {Kind.DIFFICULT: "difficult", Kind.CROWD: "crowd", Kind.DONT_CARE: "don't care"}


def draw_instances(
    image: NDArray[np.uint8],
    instances: Instances,
    classes: Sequence[str],
    *,
    longest_side: int = 2048,
    as_frame: bool = False,
) -> Image.Image:
    """Masks, or boxes where there are none, on a height x width x 3 image.

    Colour tells the class or, where there is only one, the object. Difficult objects are dashed,
    crowds striped and don't-care regions crosshatched. `longest_side` bounds the picture; the
    legend adds to its height. A video's frame keeps its size, has no legend, and is coloured by
    class, so that nothing flickers.
    """
    picture = Image.fromarray(image) if as_frame else _resized(image, longest_side)
    original_size, by_object = image.shape[1::-1], len(classes) == 1 and not as_frame
    zoom = picture.width / original_size[0], picture.height / original_size[1]
    line_px = max(1, round(max(picture.size) / 600))
    colours = [
        GREY if label == NO_CLASS else class_colour(row if by_object else label)
        for row, label in enumerate(instances.labels.tolist())
    ]
    extents = np.zeros((len(instances), 4), np.int64)
    # The largest go first, so that they hide no others.
    for row in np.argsort(-_areas(instances.boxes)).tolist():
        mask = instances.masks[row] if instances.masks else None
        pixels = None if mask is None else mask.bitmap().within(0, 0, *original_size)
        if pixels is not None and pixels.area:
            shape, fill = _zoomed(pixels, *zoom).within(0, 0, *picture.size).trimmed(), 80
        else:
            shape, fill = _rectangle(instances.boxes[row] * np.tile(zoom, 2), *picture.size), 0
        if shape.pixels.size:
            opacity = _opacity(shape.pixels, Kind(instances.kinds[row]), fill, line_px)
            picture.paste(colours[row], (shape.x, shape.y), Image.fromarray(opacity))
            extents[row] = shape.box
    _draw_labels(picture, instances, classes, extents, colours)
    legend = _count_objects(instances, classes, by_object)
    return picture if as_frame else with_legend(picture, legend)


def draw_label_map(
    image: NDArray[np.uint8],
    label_map: NDArray[np.integer[Any]],
    classes: Sequence[str],
    *,
    longest_side: int = 2048,
    as_frame: bool = False,
) -> Image.Image:
    """Tint each pixel by its position in `classes`. Void (-1) stays as it is."""
    picture = Image.fromarray(image) if as_frame else _resized(image, longest_side)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.intp)
        for new, old in zip(picture.size[::-1], label_map.shape, strict=True)
    )
    labels = label_map[np.ix_(rows, columns)].astype(np.intp)
    palette = [*(class_colour(label) for label in range(len(classes))), INK]
    opacity = np.full(labels.shape, 130, np.uint8)
    opacity[1:][labels[1:] != labels[:-1]] = opacity[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255
    opacity[labels == NO_CLASS] = 0
    tint = np.array(palette, np.uint8)[labels]
    picture.paste(Image.fromarray(tint), mask=Image.fromarray(opacity))
    names = [*classes, "void"]
    legend = [
        (palette[label], f"{names[label]}: {count / labels.size:.1%}")
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]
    return picture if as_frame else with_legend(picture, legend)


def _resized(image: NDArray[np.uint8], longest_side: int) -> Image.Image:
    height, width = image.shape[:2]
    zoom = min(max(height, width, _LEGIBLE_SIDE), longest_side) / max(height, width)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return Image.fromarray(image).resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def _areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _zoomed(mask: Bitmap, zoom_x: float, zoom_y: float) -> Bitmap:
    x0, y0, x1, y1 = mask.box
    left, top = math.floor(x0 * zoom_x), math.floor(y0 * zoom_y)
    right, bottom = math.ceil(x1 * zoom_x), math.ceil(y1 * zoom_y)
    margin = math.ceil(1 / min(zoom_x, zoom_y)) + 1
    padded = Image.fromarray(np.pad(mask.pixels, margin).astype(np.uint8) * 255)
    x, y = x0 - margin, y0 - margin
    window = left / zoom_x - x, top / zoom_y - y, right / zoom_x - x, bottom / zoom_y - y
    cover = np.asarray(
        padded.resize((right - left, bottom - top), Image.Resampling.BILINEAR, window)
    )
    # Half of the peak, not of 255, so that a speck or a hairline outlasts the reduction.
    return Bitmap(cover >= cover.max() / 2, left, top)


def _rectangle(box: NDArray[Any], width: int, height: int) -> Bitmap:
    corners = np.nan_to_num([*np.floor(box[:2]), *np.ceil(box[2:])])
    x0, y0, x1, y1 = corners.clip(0, [width, height] * 2).astype(int).tolist()
    return Bitmap(np.ones((max(y1 - y0, 0), max(x1 - x0, 0)), bool), x0, y0)


def _opacity(shape: NDArray[np.bool_], kind: Kind, fill: int, line_px: int) -> NDArray[np.uint8]:
    """The outline lies inside the shape, so that objects which touch both keep theirs."""
    inner = shape
    for _ in range(line_px):
        wide = np.pad(inner, 1)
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


def _draw_labels(
    picture: Image.Image,
    instances: Instances,
    classes: Sequence[str],
    extents: NDArray[np.int64],
    colours: Sequence[Colour],
) -> None:
    """Label objects, the surest first, wherever that hides no other label and no small object."""
    size_px = text_size(picture)
    room = _MOST_UNDER_LABELS * picture.width * picture.height
    names = [_name(*pair, classes) for pair in zip(instances.labels, instances.kinds, strict=True)]
    scores = np.zeros(len(names)) if instances.scores is None else instances.scores
    figures = ["" if instances.scores is None else f"{score:.2f}" for score in scores]
    texts = [f"{name} {figure}".strip() for name, figure in zip(names, figures, strict=True)]
    if sum(map(len, texts)) * 0.75 * size_px**2 > room:
        # Too many to spell out: colour and legend tell the class.
        texts, size_px = figures, round(size_px * 0.75)
    taken = np.zeros(picture.size[::-1], bool)
    for x0, y0, x1, y1 in extents[_areas(extents) < 12 * size_px**2]:
        taken[y0:y1, x0:x1] = True
    draw = ImageDraw.Draw(picture)
    for row in np.argsort(-scores, kind="stable"):
        x0, y0, x1, y1 = extents[row].tolist()
        if room <= 0 or x0 == x1 or not texts[row]:
            continue
        font = font_for(texts[row].removesuffix(figures[row]), size_px)
        width, height = round(font.getlength(texts[row]) + size_px / 2), round(size_px * 1.3)
        x = max(0, min((x0 + x1 - width) // 2, picture.width - width))
        for y in (y0 - height, y0, y1, y1 - height):
            if 0 <= y <= picture.height - height and not taken[y : y + height, x : x + width].any():
                taken[y : y + height, x : x + width] = True
                room -= width * height
                colour = colours[row]
                draw.rounded_rectangle((x, y, x + width - 1, y + height - 1), size_px // 4, colour)
                ink = INK if np.dot(colour, (0.3, 0.59, 0.11)) > 125 else WHITE
                draw.text((x + width / 2, y + height / 2), texts[row], ink, font, "mm")
                break


def _count_objects(
    instances: Instances, classes: Sequence[str], by_object: bool
) -> list[tuple[Colour, str]]:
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
