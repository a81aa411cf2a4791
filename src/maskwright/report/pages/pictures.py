"""Thumbnails for a page: a photo and a tinted layer, over which the browser draws boxes and text.

They are plain lists and dicts, so that a run can keep them as JSON.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, resample
from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.tasks import background_of
from maskwright.core.preprocessing import for_display
from maskwright.report.drawing.colours import (
    IGNORED,
    Colour,
    class_colour,
    css,
    label_map_colours,
    point_colour,
)
from maskwright.report.drawing.overlay import nearest_indices
from maskwright.report.pages.page import inline

WIDE, CLOSE = 512, 256
"""The longer side of a picture that shows a scene, and of one that shows a single object."""
_SAMPLE_SIDE = 384
_MAX_ENLARGEMENT = 4
_MAX_COLOURS = 127
_NAMES_IN_A_PICTURE = 12


@dataclass(frozen=True)
class Viewport:
    """A rectangle of an image, as x0, y0, x1, y1, and the size at which it is drawn."""

    window: tuple[int, int, int, int]
    size: Size
    is_whole: bool

    @classmethod
    def on(cls, image: Size, side: int, centre: ArrayLike = (0, 0), span: float = math.inf) -> Self:
        """Make a viewport on `span` pixels square around `centre`, drawn up to `side` pixels wide.

        It is cut to fit the image, and a span of most of the image shows all of it.
        """
        extent = np.minimum(image, math.inf if span > 0.7 * max(image) else span).astype(int)
        corner = np.clip(np.round(centre - extent / 2), 0, image - extent).astype(int)
        zoom = min(side / extent.max(), _MAX_ENLARGEMENT)
        width, height = np.maximum(extent * zoom, 1).round().astype(int).tolist()
        x0, y0, x1, y1 = np.r_[corner, corner + extent].tolist()
        return cls((x0, y0, x1, y1), (width, height), tuple(extent) == image)

    def picture(self, pixels: Pixels, name: str) -> dict[str, Any]:
        """Crop and shrink an image to the viewport; return it inlined, with its name and size."""
        x0, y0, x1, y1 = self.window
        step = max((x1 - x0) // (2 * self.size[0]), 1)
        part = pixels[y0:y1:step, x0:x1:step, :3]
        if part.shape[1] > self.size[0]:
            part = resample(part, self.size)
        return {
            "name": name,
            "window": None if self.is_whole else self.window,
            "size": self.size,
            "photo": inline(Image.fromarray(for_display(part))),
        }

    def label_map(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Sample a label map at the viewport's pixels."""
        return labels[np.ix_(*self._sampled())]

    def objects(self, instances: Instances) -> "Shapes":
        """Project objects' boxes and masks into the viewport. Earlier masks lie on top."""
        x0, y0, x1, y1 = self.window
        zoom = np.divide(self.size, (x1 - x0, y1 - y0))
        boxes = (instances.boxes - (x0, y0, x0, y0)) * np.tile(zoom, 2)
        shown = np.flatnonzero((boxes[:, 2:] > 0).all(1) & (boxes[:, :2] < self.size).all(1))
        owners = np.full(self.size[::-1], -1, np.min_scalar_type(-len(shown) - 1))
        masked = np.zeros(len(shown), bool)
        rows, columns = self._sampled()
        for place, mask in reversed(list(enumerate(instances[shown].masks or ()))):
            if mask is not None:
                bitmap = mask.bitmap()
                left, right = columns.searchsorted(bitmap.box[::2])
                top, bottom = rows.searchsorted(bitmap.box[1::2])
                pixels = bitmap.pixels[rows[top:bottom] - bitmap.y]
                pixels = pixels[:, columns[left:right] - bitmap.x]
                owners[top:bottom, left:right][pixels] = place
                masked[place] = pixels.any()
        return Shapes(shown, boxes[shown], masked, owners)

    def dots(
        self, places: NDArray[Any], colours: Sequence[Colour], texts: Sequence[str]
    ) -> list[dict[str, Any]]:
        """Project (N, 2) points into the viewport, as a panel's dots."""
        low, high = np.reshape(self.window, (2, 2))
        moved = ((places - low) * self.size / (high - low)).round(1).tolist()
        return [
            {"place": place, "colour": css(colour), "text": text}
            for place, colour, text in zip(moved, colours, texts, strict=True)
        ]

    def _sampled(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the image's row for each row of the picture, and the same for columns."""
        x0, y0, x1, y1 = self.window
        width, height = self.size
        return y0 + nearest_indices(height, y1 - y0), x0 + nearest_indices(width, x1 - x0)


@dataclass(frozen=True)
class Style:
    """How an object is drawn. `text` shows under the pointer, and `label` beside a mistake."""

    colour: Colour
    text: str
    label: str = ""
    is_mistake: bool = False


@dataclass(frozen=True)
class Shapes:
    """The objects that a viewport shows, with their boxes and masks in the picture's pixels.

    `rows` are their indices among the image's objects. `owners` gives each pixel's position in
    `rows`, or -1.
    """

    rows: NDArray[np.intp]
    boxes: NDArray[Any]
    masked: NDArray[np.bool_]
    owners: NDArray[Any]

    def panel(self, title: str, styles: Sequence[Style | None]) -> dict[str, Any]:
        """Build a titled panel of the objects' boxes and tinted masks, each in its style.

        An object whose style is None is left out. A mask gets a box only if it is a mistake.
        """
        labelled = sum(bool(style and style.label) for style in styles) <= _NAMES_IN_A_PICTURE
        marks = [
            {
                "box": box,
                "colour": css(style.colour),
                "text": style.text,
                "label": style.label * labelled,
                "look": "mistake" if style.is_mistake else "masked" if masked else "plain",
            }
            for box, masked, style in zip(
                self.boxes.round(1).tolist(), self.masked, styles, strict=True
            )
            if style
        ]
        colours = [style.colour if style else None for style in styles]
        layer = tinted(self.owners, colours, 45) if self.masked.any() else None
        return {"title": title, "layer": layer, "marks": marks}


def tinted(owners: NDArray[Any], colours: Sequence[Colour | None], opacity: int) -> str:
    """Render a map of object indices as a translucent PNG with outlines, as a data URL.

    Pixels of -1, or whose colour is None, stay clear.
    """
    palette = list(dict.fromkeys(filter(None, colours)))[:_MAX_COLOURS]
    places = {colour: 2 * n + 2 for n, colour in enumerate(palette)}
    entries = np.array([*(places.get(c, 0) if c else 0 for c in colours), 0], np.uint8)
    edges = np.zeros(owners.shape, bool)
    for own, edge in ((owners, edges), (owners.T, edges.T)):
        steps = own[1:] != own[:-1]
        edge[1:] |= steps
        edge[:-1] |= steps
    layer = Image.fromarray(entries[owners] + edges)
    shades = (value for c in palette for value in (*c, opacity, *c, 230))
    layer.putpalette([*[0] * 8, *shades], "RGBA")
    return inline(layer)


def label_map_panel(title: str, labels: NDArray[Any], classes: Sequence[str]) -> dict[str, Any]:
    """Build a titled panel that tints a label map by class, with a legend."""
    present, owners = np.unique(labels, return_inverse=True)
    # The background stays clear. Void is -1, and so comes last.
    names, palette = [*classes, "not counted"], [*label_map_colours(classes), IGNORED]
    shown = {label: palette[label] for label in present.tolist() if label != background_of(classes)}
    colours = [shown.get(label) for label in present.tolist()]
    layer = tinted(owners.reshape(labels.shape), colours, 110)
    key = {names[label]: css(colour) for label, colour in shown.items()}
    return {"title": title, "layer": layer, "marks": [], "key": key}


def _legend_of(labels: NDArray[Any], classes: Sequence[str]) -> dict[str, str]:
    """Map the names of the classes among `labels` to their CSS colours, for a legend."""
    return {classes[n]: css(class_colour(n)) for n in np.unique(labels[labels >= 0]).tolist()}


def ignored_style(label: int, kind: int, classes: Sequence[str]) -> Style:
    """Return the grey style of a crowd, a difficult object or a don't-care region."""
    is_named = kind in (Kind.CROWD, Kind.DIFFICULT) and label >= 0
    what = f"{classes[label]}, {Kind(kind).name.lower()}" if is_named else "don't care"
    return Style(IGNORED, f"{what}: not counted")


def labelled_picture(
    pixels: Pixels,
    labels: Instances | NDArray[Any],
    name: str,
    classes: Sequence[str],
    skeleton: Skeleton | None = None,
) -> dict[str, Any]:
    """Make a thumbnail of a whole image with its objects or label map, coloured by class."""
    viewport = Viewport.on((pixels.shape[1], pixels.shape[0]), _SAMPLE_SIDE)
    if isinstance(labels, Instances):
        shapes = viewport.objects(labels)
        shown = labels[shapes.rows]
        styles = [
            ignored_style(label, kind, classes)
            if kind != Kind.NORMAL
            else Style(class_colour(label), classes[label])
            for label, kind in zip(shown.labels.tolist(), shown.kinds.tolist(), strict=True)
        ]
        panel = shapes.panel("", styles) | {"key": _legend_of(shown.labels, classes)}
        if skeleton and shown.keypoints is not None:
            rows, points = np.nonzero(shown.keypoints[..., 2])
            colours, names = (
                [*map(point_colour, points.tolist())],
                [skeleton.names[n] for n in points],
            )
            panel["dots"] = viewport.dots(shown.keypoints[rows, points, :2], colours, names)
    else:
        panel = label_map_panel("", viewport.label_map(labels), classes)
    return viewport.picture(pixels, name) | {"panels": [panel]}
