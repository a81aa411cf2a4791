"""Keypoints and the edges between them, drawn on a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import HIDDEN, UNLABELLED, Skeleton, as_labels
from maskwright.report.drawing.colours import INK, Colour, point_colour

_SUPERSAMPLING = 3
"""Pillow draws without antialiasing, so each object is drawn this much larger and then reduced."""
_MOST_NAMES = 40


def draw_skeletons(
    picture: Image.Image,
    instances: Instances,
    skeleton: Skeleton | None,
    colours: Sequence[Colour],
    zoom: tuple[float, float],
) -> None:
    """Draw each object's points as dots, and its edges in the object's own colour.

    A hidden point is a ring. Unlabelled points, and predicted ones of a low score, are left out.

    Args:
        zoom: the picture's pixels to one of the image's, across and down.
    """
    keypoints = _shown(instances) * (*zoom, 1)
    sides = np.sqrt(np.nan_to_num(instances.boxes[:, 2:] - instances.boxes[:, :2]).prod(1).clip(0))
    radii = (sides * zoom[0] / 25).clip(2, max(max(picture.size) / 200, 3))
    edges = skeleton.edges if skeleton else ()
    for points, radius, colour in zip(keypoints, radii.tolist(), colours, strict=True):
        points[~np.isfinite(points).all(1)] = UNLABELLED
        if points[:, 2].any():
            _draw_object(picture, points, edges, radius, colour)


def point_legend(instances: Instances, skeleton: Skeleton | None) -> list[tuple[Colour, str]]:
    """List the colour and name of each point that is drawn, unless there are too many to tell."""
    drawn = np.flatnonzero(_shown(instances)[..., 2].any(0)).tolist()
    if skeleton is None or len(drawn) > _MOST_NAMES:
        return []
    return [(point_colour(at), " ".join(skeleton.names[at].split())) for at in drawn]


def _shown(instances: Instances) -> NDArray[np.float32]:
    """(N, K, 3) the objects' points with their visibility, also if they are predictions."""
    if instances.keypoints is None:
        return np.zeros((len(instances), 0, 3), np.float32)
    return instances.keypoints if instances.scores is None else as_labels(instances.keypoints)


def _draw_object(
    picture: Image.Image,
    points: NDArray[Any],
    edges: Sequence[tuple[int, int]],
    radius: float,
    colour: Colour,
) -> None:
    is_shown = points[:, 2] != UNLABELLED
    low = np.floor(points[is_shown, :2].min(0) - radius - 2).clip(0, picture.size).astype(int)
    high = np.ceil(points[is_shown, :2].max(0) + radius + 2).clip(0, picture.size).astype(int)
    if (high <= low).any():
        return
    layer = Image.new("RGBA", tuple(((high - low) * _SUPERSAMPLING).tolist()))
    draw, radius = ImageDraw.Draw(layer), radius * _SUPERSAMPLING
    places = ((points[:, :2] - low) * _SUPERSAMPLING - 0.5).tolist()  # Pillow's 0 is a centre.
    for first, second in edges:
        if is_shown[first] and is_shown[second]:
            draw.line([*places[first], *places[second]], colour, round(radius / 2))
    for at in np.flatnonzero(is_shown).tolist():
        (x, y), own = places[at], point_colour(at)
        middle = (INK, radius * 0.55) if points[at, 2] == HIDDEN else (own, 0)
        for fill, reach in ((INK, radius + _SUPERSAMPLING), (own, radius), middle):
            draw.ellipse((x - reach, y - reach, x + reach, y + reach), fill)
    layer = layer.reduce(_SUPERSAMPLING)
    picture.paste(layer, tuple(low.tolist()), layer)
